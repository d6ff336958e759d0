"""Loads the checkpoint that the other examples work on."""

import argparse
from pathlib import Path

import numpy as np
import safetensors

import fastops

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FLOATS = {"BF16": fastops.bfloat16, "F16": np.float16, "F32": np.float32, "F64": np.float64}


def load_weights(description):
    """The float tensors, by name, of the file on the command line or else of the model."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("path", nargs="?", help=f"a .safetensors file; by default, get {MODEL}")
    path = parser.parse_args().path
    if path is None:
        from huggingface_hub import hf_hub_download

        path = hf_hub_download(MODEL, "model.safetensors")
    try:
        tensors = safetensors.deserialize(Path(path).read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        parser.error(f"cannot read {path}: {error}")
    weights = {
        name: np.frombuffer(tensor["data"], FLOATS[tensor["dtype"]]).reshape(tensor["shape"])
        for name, tensor in tensors
        if tensor["dtype"] in FLOATS
    }
    if not weights:
        parser.error(f"{path} has no float tensors of 16 bits or more")
    return weights
