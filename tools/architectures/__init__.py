"""Derives what fastops knows of each model type from transformers and vLLM, and checks it."""

from importlib.metadata import version
from importlib.util import find_spec

# vLLM's vision models import torchvision. PyPI's build of it cannot load its operators beside
# PyTorch's CPU build, and then fails on import for want of these two, which no model calls.
if find_spec("torchvision") and "+cpu" in version("torch") and "+cpu" not in version("torchvision"):
    import torch

    for _name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{_name}", "(Tensor a, Tensor b, float c) -> Tensor")
