"""Calibrated quantization beside llm-compressor's GPTQ: one layer, and the whole command.

Run these in the environment of `.ci/steps/loaders`, which has transformers and llm-compressor.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

import fastops
from bench.model import Array, Case, Contender, Target, UnavailableError, Work, speed

_GROUP = 128
# Unlike ru_maxrss, VmHWM does not inherit the parent's peak.
_PEAK = 'print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])'
_FASTOPS = """
import sys, fastops
source, target, text = sys.argv[1:]
fastops.checkpoints.quantize(source, target, "int4", calibrate=True, text=text)
"""
_PEER = """
import sys, torch, transformers
from bench import llm_compressor
source, target, text = sys.argv[1:]
tokens = transformers.AutoTokenizer.from_pretrained(source)(open(text).read()).input_ids
llm_compressor.quantize(source, target, "int4", "gptq", torch.tensor(tokens).view(-1, 256))
"""


def _need_the_peer() -> None:
    if not find_spec("llmcompressor"):
        raise UnavailableError("llm-compressor is not installed")


def _gptq(weight: Array, moments: Array) -> Contender:
    _need_the_peer()
    import torch
    from compressed_tensors.quantization import preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams
    from llmcompressor.modifiers.gptq.gptq_quantize import quantize_weight

    settings = preset_name_to_scheme("W4A16", ["Linear"]).weights
    settings.actorder = "weight"  # its default in a recipe

    def run() -> Any:
        w, h = (torch.from_numpy(x)[None].clone() for x in (weight, moments))  # it overwrites both
        scale, zero = calculate_qparams(*w.unflatten(-1, (-1, _GROUP)).aminmax(dim=-1), settings)
        return quantize_weight(w, h, scale, zero, None, settings)

    return Contender(run)


def _layer(size: int) -> Work:
    width, random = max(1 << (size.bit_length() // 2), _GROUP), np.random.default_rng(0)
    weight = random.standard_normal((width, width), np.float32)
    inputs = random.standard_normal((width // 2, width), np.float32)
    inputs *= random.lognormal(0, 0.5, width).astype(np.float32)
    moments = inputs.T @ inputs

    def ours(**options: Any) -> Contender:
        options |= {"block_size": _GROUP, "backend": "cpu"}
        return Contender(
            partial(fastops.quantize_with_feedback, weight, moments, "int4", **options)
        )

    contenders = {"fastops": ours, "fastops:sweeps": partial(ours, sweeps=12)}
    return Work(contenders | {"llm-compressor": partial(_gptq, weight, moments)})


def _write_model(path: Path, size: int) -> None:
    """Blocks like those of SmolLM2-135M, with about `size` weights in all, and bytes for tokens."""
    import torch
    from tokenizers import Tokenizer, models
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    torch.manual_seed(0)
    widths = {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 256}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    config = LlamaConfig(num_hidden_layers=max(size // 3_540_000, 1), **widths, **heads)
    LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained(path)
    tokenizer = Tokenizer(models.BPE({chr(code): code for code in range(256)}, []))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(path)


def _command(size: int) -> Work:
    """One run of each, on the same 16,384 tokens."""
    _need_the_peer()
    if sys.platform != "linux":
        raise UnavailableError("the peak of memory is read from Linux's /proc")
    seconds, peaks = {}, {}
    with tempfile.TemporaryDirectory(prefix="fastops-bench-") as folder:
        source, text = Path(folder, "source"), Path(folder, "text.txt")
        _write_model(source, size)
        text.write_bytes(" ".join(topics["types"].split()).encode("ascii", "ignore")[:16384])
        for name, script in (("fastops", _FASTOPS), ("llm-compressor", _PEER)):
            command = [sys.executable, "-c", script + _PEAK, source, Path(folder, name), text]
            start = time.perf_counter()
            done = subprocess.run(command, check=True, capture_output=True)
            seconds[name] = [time.perf_counter() - start]
            peaks[name] = int(done.stdout.split()[-1])
    share = peaks["fastops"] / peaks["llm-compressor"]
    return Work({}, figures={"memory": lambda: share}, timed_apart=seconds)


_WHOLE = speed(1, "llm-compressor"), Target("memory", 0.5)
CASES = [
    Case("calibration", "layer", 24, _layer, (speed(5, "llm-compressor"),)),
    Case("calibration", "command", 27, _command, _WHOLE),
]
