"""Prints the error of each block format on real weights, beside ggml's.

    GGML_LIBRARY=.../libggml-base.so python -m tools.measure_formats [FORMAT ...]

It takes rows of each model's linear layers. An input's importance is its mean square over this
project's documentation. Each layer's error is relative to its own weights, and layers count alike.
"""

import sys
from pathlib import Path

import gguf
import numpy as np

import fastops
from bench import ggml
from fastops._formats.blocks import BLOCK_FORMATS

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilbert-base-uncased"]
ELEMENTS = 24_000  # of each layer
TOKENS = 512


def layers_of(name):
    """Evenly spaced rows of each linear layer, with the importance of its inputs."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    model, layers = AutoModel.from_pretrained(name, dtype=torch.float32), []

    def record(module, inputs):
        weight = module.weight.numpy()
        rows = np.ascontiguousarray(weight[:: max(weight.size // ELEMENTS, 1)])
        layers.append((rows, inputs[0][0].square().mean(0).numpy()))

    for module in model.requires_grad_(False).modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(record)
    text = (Path(__file__).parents[1] / "docs" / "numerics.md").read_text(encoding="utf-8")
    tokens = AutoTokenizer.from_pretrained(name)(text, truncation=True, max_length=TOKENS)
    model(torch.tensor([tokens.input_ids]))
    return layers


def heavy_tailed():
    rng = np.random.default_rng(0)
    x = rng.standard_t(3, (128, 2048)).astype(np.float32) / 64
    return [(x, rng.lognormal(0, 1.5, 2048).astype(np.float32))]


def percent(layers, block, restore, weighted):
    """The relative RMS error of `restore(x, importance)`."""
    shares = []
    for x, importance in layers:
        if x.shape[1] % block == 0:
            y, weights = restore(x, importance if weighted else None), importance if weighted else 1
            exact = x.astype(np.float64)
            shares.append((weights * (y - exact) ** 2).sum() / (weights * exact**2).sum())
    return 100 * np.mean(shares) ** 0.5


def row_of(name, layers):
    def ours(rule):
        return lambda x, importance: fastops.dequantize_blocks(
            fastops.quantize_blocks(x, name, scale_rule=rule, importance=importance)
        )

    def theirs(x, importance):
        if importance is None and name in ("iq2_xs", "iq2_xxs"):  # ggml aborts without any
            importance = np.ones(x.shape[1], np.float32)
        return gguf.dequantize(ggml.quantize(x, name, importance), ggml.type_of(name))

    columns = [(ours("floor"), False), (ours("search"), False), (ours("search"), True)]
    if name.startswith(("q", "iq", "gguf")):
        columns += [(theirs, False), (theirs, True)]
    return [percent(layers, BLOCK_FORMATS[name].block, *column) for column in columns]


def main():
    for title, layers in [*((name, layers_of(name)) for name in MODELS), ("t(3)", heavy_tailed())]:
        print(f"\n{title}\n{'':12}standard   search weighted     ggml ggml, weighted")
        for name in sys.argv[1:] or BLOCK_FORMATS:
            print(f"{name:11}", *(f"{error:8.3f}" for error in row_of(name, layers)), flush=True)


if __name__ == "__main__":
    main()
