"""llama.cpp runs what `quantize` writes."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

from fastops import checkpoints
from tests.checkpoints import smollm
from tests.checkpoints.smollm import llama
from tests.checkpoints.support import run

pytestmark = pytest.mark.loaders
# The most KL divergence from the original. A misread tensor gives several.
SCHEMES = {"q8_0": 0.01, "q6_k": 0.02, "q5_k_m": 0.06, "q5_k": 0.06, "q5_1": 0.1, "q5_0": 0.1}
SCHEMES |= {"q4_k_m": 0.1, "q4_k": 0.12, "q4_1": 0.35, "q4_0": 0.4, "iq4_nl": 0.3, "iq4_xs": 0.3}
SCHEMES |= {"gguf_mxfp4": 0.7, "q3_k": 0.5, "q2_k": 1.5}
SCHEMES |= {"iq3_xs": 0.6}
# It prints no statistics for under 100 tokens, and scores half of a chunk.
SHORT = ("-c", 256, "-b", 256, "--chunks", 1, "--fit", "off", "-t", 1)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smollm")
    model, text, logits = folder / "bf16.gguf", folder / "text.txt", folder / "logits"
    smollm.write_gguf(model)
    text.write_text(smollm.TEXT, encoding="utf-8")
    llama("llama-perplexity", "-m", model, "-f", text, "--kl-divergence-base", logits, *SHORT)
    return folder


def divergence(path, files):
    base = "--kl-divergence-base", files / "logits"
    output = llama("llama-perplexity", "-m", path, *base, "--kl-divergence", *SHORT)
    return float(re.search(r"Mean +KLD: +([\d.]+)", output)[1])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_smollm(scheme, files):
    run(f"quantize {files}/bf16.gguf out.gguf --scheme {scheme}")
    assert 0 < divergence("out.gguf", files) < SCHEMES[scheme]
    os.remove("out.gguf")


@pytest.mark.parametrize("format", ["gguf", "dat"])
def test_an_imatrix(format, files):
    model, options = files / "bf16.gguf", ("--output-format", format, "--no-ppl", *SHORT)
    llama("llama-imatrix", "-m", model, "-f", files / "text.txt", "-o", "imatrix", *options)
    report = checkpoints.quantize(model, "out.gguf", "q4_k_m", importance="imatrix")
    assert not report.warnings
    assert divergence("out.gguf", files) < 0.05


def test_calibration_on_a_short_sample(files):
    Path("sample.txt").write_text(smollm.IMPORTANCE_TEXT, encoding="utf-8")
    source, options = files / "bf16.gguf", "--calibrate --text sample.txt --tokens 2048"
    run(f"quantize {source} out.gguf --scheme q4_0 {options}")
    run(f"quantize {source} plain.gguf --scheme q4_0")
    assert divergence("out.gguf", files) < 0.6 * divergence("plain.gguf", files)


def test_the_mix_of_llama_quantize_and_back(files):
    import gguf

    llama("llama-quantize", files / "bf16.gguf", "theirs.gguf", "q4_k_m")
    run(f"quantize {files}/bf16.gguf ours.gguf --scheme q4_k_m")
    ours, theirs = (
        {n: x.shape for n, x in checkpoints.open(f"{who}.gguf").items()}
        for who in ("ours", "theirs")
    )
    assert ours == theirs
    assert os.path.getsize("ours.gguf") <= os.path.getsize("theirs.gguf")

    run("dequantize theirs.gguf back.gguf --to float32")
    back = checkpoints.open("back.gguf")
    for tensor in gguf.GGUFReader("theirs.gguf").tensors:
        assert np.array_equal(back[tensor.name], gguf.dequantize(tensor.data, tensor.tensor_type))
    assert divergence("back.gguf", files) < SCHEMES["q4_k_m"]
