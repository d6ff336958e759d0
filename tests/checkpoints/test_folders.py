"""Folders as publishers ship them: with variants, with subfolders, and on the hub."""

import os
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest
from safetensors.numpy import save_file

from fastops import checkpoints
from tests.checkpoints.support import (
    BF16,
    FP8,
    assert_refused,
    llama,
    load,
    read_json,
    run,
    weights,
    write_folder,
    write_json,
)
from tests.support import assert_same_bits

X = weights(8, 64, dtype=np.float32)
PLAIN = "diffusion_pytorch_model.safetensors"


def write_component(folder, files, **config):
    os.makedirs(folder, exist_ok=True)
    write_json(f"{folder}/config.json", config)
    for name, tensors in files.items():
        save_file(tensors, f"{folder}/{name}")


@pytest.mark.parametrize(
    "variant",
    [
        "diffusion_pytorch_model.fp16.safetensors",
        "diffusion_pytorch_model.non_ema.safetensors",
        "diffusion_pytorch_model.fp16-00001-of-00001.safetensors",
        "diffusion_pytorch_model-00001-of-00001.fp16.safetensors",
    ],
)
@pytest.mark.parametrize("index", [None, "index.fp16.json", "fp16.index.json"])
def test_a_variant_beside_the_plain_weights_is_left_out(variant, index):
    write_component("in", {PLAIN: {"w": X}, variant: {"w": X + 1}})
    if index:
        write_json(f"in/{PLAIN}.{index}", {"weight_map": {"w": variant}})
    assert variant in run("convert in out --to bfloat16").stderr
    assert sorted(os.listdir("out")) == ["config.json", PLAIN]
    assert_same_bits(load("out")["w"], X.astype(BF16))


def test_a_lone_variant_is_read_but_one_of_two_is_not_guessed():
    write_component("in", {"model.fp16.safetensors": {"w": X}})
    assert list(checkpoints.open("in")) == ["w"]
    save_file({"w": X}, "in/model.ema.safetensors")
    assert_refused("convert in out --to bfloat16", "variants", "(ema, fp16)")


def write_pipeline():
    variant = "diffusion_pytorch_model.fp16.safetensors"
    write_component("in/unet", {PLAIN: {"w": X}, variant: {"w": X}}, dtype="float32")
    write_component("in/vae", {PLAIN: {"w": X + 1}})
    write_component("in/scheduler", {})
    write_json("in/model_index.json", {})


def test_every_component_of_a_pipeline_is_cast():
    write_pipeline()
    run("convert in out --to float16")
    report = checkpoints.convert("in", "out", "bfloat16", keep=["vae/*"], force=True)
    assert [(t.name, t.after) for t in report.tensors] == [
        ("unet/w", "bfloat16"),
        ("vae/w", "float32"),
    ]
    assert_same_bits(load("out/unet")["w"], X.astype(BF16))
    assert_same_bits(load("out/vae")["w"], X + 1)
    assert sorted(os.listdir("out/unet")) == ["config.json", PLAIN]
    assert read_json("out/unet/config.json") == {"dtype": "bfloat16"}
    assert sorted(os.listdir("out")) == ["model_index.json", "scheduler", "unet", "vae"]


def test_a_quantized_component_is_dequantized():
    write_pipeline()
    layer = {"a.weight": X.astype(FP8), "a.weight_scale": np.array(2, np.float32)}
    write_component("in/unet", {PLAIN: layer}, quantization_config={"quant_method": "fp8"})
    run("dequantize in out --to float32")
    assert_same_bits(load("out/unet")["a.weight"], 2 * X.astype(FP8).astype(np.float32))
    assert_same_bits(load("out/vae")["w"], X + 1)
    assert read_json("out/unet/config.json") == {}


def test_weights_that_are_only_copied_are_named():
    write_folder("in", llama(32, 64))
    write_component("in/2_Dense", {"model.safetensors": {"linear.weight": X}})
    save_file({"w": X}, "in/adapter_model.safetensors")
    warnings = run("convert in out --to float16").stderr
    assert "adapter_model.safetensors" in warnings and "2_Dense" not in warnings
    assert load("out/2_Dense")["linear.weight"].dtype == np.float16


def test_a_subfolder_that_is_no_single_model_is_copied():
    write_folder("in", llama(32, 64))
    write_component("in/loras", {"a.safetensors": {"w": X}, "b.safetensors": {"w": X}})
    assert "loras/a.safetensors" in run("convert in out --to float16").stderr
    assert_same_bits(load("out/loras/b.safetensors")["w"], X)
    assert "loras were not read" in run("inspect in").stderr


def test_a_folder_of_unrelated_models_is_refused():
    write_component("in/a", {"model.safetensors": {"w": X}})
    assert_refused("convert in out --to float16", "name one of its folders (a)")


SCALE = np.full((8, 1), 3.3e-4, np.float16)
OTHER_QUANTIZERS = {
    "quanto": {"l.weight._data": np.ones((8, 64), np.int8), "l.weight._scale": SCALE},
    "hqq": {"l.W_q": np.ones((4, 64), np.uint8), "l.scale": SCALE, "l.zero": SCALE + 7.3},
    "torchao": {"l._weight_qdata": np.ones((8, 64), np.int8), "l._weight_scale": SCALE},
    "aqlm": {"l.codes": np.ones((8, 8, 1), np.int8), "l.codebooks": SCALE, "l.scales": SCALE},
    "exl3": {"l.trellis": np.ones((4, 1, 64), np.int8), "l.suh": SCALE, "l.svh": SCALE},
}


@pytest.mark.parametrize("method", OTHER_QUANTIZERS)
def test_the_scales_of_other_quantizers_are_left(method):
    layer = OTHER_QUANTIZERS[method]
    config = {} if method == "quanto" else {"quantization_config": {"quant_method": method}}
    write_folder("in", layer | {"fc.weight": X}, **config)
    run("convert in out --to bfloat16")
    result = load("out")
    assert result.pop("fc.weight").dtype == BF16
    for name, x in layer.items():
        assert_same_bits(result[name], x)
    assert_refused("quantize in again --scheme fp8", "already quantized")
    assert_refused("dequantize in floats", "unknown layout")


@pytest.fixture
def hub(monkeypatch):
    """huggingface_hub's cache with one model in it, and no network."""
    root = Path("cache/models--owner--name").absolute()
    (root / "snapshots").mkdir(parents=True)
    (root / "refs").mkdir()
    (root / "refs/main").write_text("a" * 40)
    write_folder(root / "snapshots" / ("a" * 40), llama(32, 64))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(root.parent))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


@pytest.mark.usefixtures("hub")
def test_a_source_on_the_hub():
    assert "hf://owner/name" in run("convert hf://owner/name out --to float32").stdout
    assert checkpoints.compare("hf://owner/name@main/model.safetensors", "out").equal
    assert_refused("inspect hf://owner/other", "hf://owner/other cannot be downloaded")
    assert_refused("inspect hf://owner/name/model.gguf", "model.gguf")
    for address in ("hf://owner", "hf://owner/name/../x"):
        assert_refused(f"inspect {address}", "hf://OWNER/NAME")
