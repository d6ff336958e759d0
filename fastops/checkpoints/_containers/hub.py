"""Sources on the Hugging Face hub, as `hf://OWNER/NAME[@REVISION][/PATH]`."""

import glob
import re
from pathlib import Path

from fastops._errors import FastopsOSError, FastopsValueError, MissingFileError

PREFIX = "hf://"
_ADDRESS = re.compile(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.*?))?/?")
# Weights in formats that fastops does not read. In these patterns `*` also matches `/`.
_UNREAD = (
    *("pytorch_model*", "*diffusion_pytorch_model*.bin", "*text_encoder*/pytorch_model*"),
    *("consolidated*", "*.gguf", "*.onnx*", "*.tflite", "*.h5", "*.msgpack", "*.ot", "*.ckpt"),
    *("onnx/*", "openvino/*", "coreml/*", "original/*", "metal/*"),
)


def download(address: str) -> Path:
    """The folder or file in huggingface_hub's cache. Only what the cache lacks is fetched."""
    match = _ADDRESS.fullmatch(address)
    if not match or {"", ".", ".."} & set((match[3] or "x").split("/")):
        raise FastopsValueError(f"{address} is not hf://OWNER/NAME, with an optional /PATH")
    repository, revision, inner = match[1], match[2], Path(match[3] or "")
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise FastopsOSError(f"{address} needs `pip install huggingface_hub`") from None
    wanted, unwanted = None, list(_UNREAD)
    if inner.suffix in (".gguf", ".safetensors", ".npy"):
        parts = re.sub(r"-\d{5}-of-", "-*-of-", glob.escape(inner.as_posix()))
        wanted, unwanted = [parts, glob.escape((inner.parent / "config.json").as_posix())], []
    elif inner.parts:
        wanted = [f"{glob.escape(inner.as_posix())}/*"]
    try:
        root = snapshot_download(
            repository, revision=revision, allow_patterns=wanted, ignore_patterns=unwanted
        )
    except Exception as error:  # the hub's errors and its HTTP library's share no base class
        raise FastopsOSError(f"{address} cannot be downloaded: {error}") from error
    if not (path := Path(root, inner)).exists():
        raise MissingFileError(
            f"{address} has no files that fastops reads; name a .gguf file in it"
        )
    return path
