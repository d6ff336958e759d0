"""`fastops convert`."""

import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from safetensors.numpy import load_file, save_file

from fastops import checkpoints
from fastops.checkpoints import _steps
from tests.checkpoints import support
from tests.checkpoints.support import (
    BF16,
    FP8,
    INDEX,
    load,
    load_gguf,
    read_json,
    weights,
    write_folder,
    write_gguf,
)
from tests.support import assert_matches, assert_same_bits

X = np.random.default_rng(0).normal(size=(7, 11, 13)).astype(np.float32)


@pytest.fixture(autouse=True)
def with_tiny_tasks(in_a_folder_with_small_tasks, monkeypatch):
    monkeypatch.setattr(_steps, "CHUNK", 256)


def convert(line):
    return support.run(f"convert {line}").output


def assert_refused(line, *words):
    support.assert_refused(f"convert {line}", *words)


def safetensors_bytes(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype, shape, start, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def raw(path):
    return dict(safetensors.deserialize(Path(path).read_bytes()))


@pytest.mark.parametrize("to", ["bfloat16", "float16", "float32", "float8_e4m3fn", "float8_e5m2"])
def test_a_checkpoint_equals_pytorchs_conversion(to):
    x = torch.from_numpy(X)
    tensors = {
        "f32": x,
        "bf16 ünï/code": x.bfloat16(),
        "f16": x.half(),
        "scalar": torch.tensor(1.7),
        "empty": torch.zeros(0, 3),
        "steps": torch.arange(5),
        "mask": torch.tensor([True, False, True]),
        "complex": torch.ones(3, dtype=torch.complex64),
    }
    metadata = {"format": "pt", "note": 'é "quoted"\n'}
    safetensors.torch.save_file(tensors, "in.safetensors", metadata)
    assert "Values clamped: 0" in convert(f"in.safetensors out.safetensors --to {to}")
    cast = {k: t.to(getattr(torch, to)) if t.is_floating_point() else t for k, t in tensors.items()}
    loaded = safetensors.torch.load_file("out.safetensors")
    assert safetensors.torch.save(loaded) == safetensors.torch.save(cast)
    with safetensors.safe_open("out.safetensors", "pt") as file:
        assert file.metadata() == metadata
    assert sorted(os.listdir()) == ["in.safetensors", "out.safetensors"]


def test_keep_leaves_tensors_alone_and_aligned():
    save_file({"a.w": X, "b.norm": X, "c[0]": X, "d.bias": X}, "in.safetensors")
    output = convert(
        "in.safetensors out.safetensors --to float16 --keep *.norm --keep c[0] --keep typo*"
    )
    assert "2 cast to float16, 2 copied" in output
    assert output.count("matches no tensor") == 1 and "typo*" in output
    for name, x in load_file("out.safetensors").items():
        assert_same_bits(x, X if name in ("b.norm", "c[0]") else X.astype(np.float16))
    data = Path("out.safetensors").read_bytes()
    size = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + size])
    assert size % 8 == header["b.norm"]["data_offsets"][0] % 4 == 0


def test_packed_tensors_are_copied():
    header = {"q": entry("F4", [6], 0, 3), "r": entry("F6_E2M3", [4], 3, 6)}
    header["w"] = entry("F32", [1], 6, 10)
    data = b"abcdef" + np.float32(1.5).tobytes()
    Path("in.safetensors").write_bytes(safetensors_bytes(header, data))
    convert("in.safetensors out.safetensors --to float16")
    half = {"dtype": "F16", "shape": [1], "data": np.float16(1.5).tobytes()}
    assert raw("out.safetensors") == raw("in.safetensors") | {"w": half}


@pytest.mark.parametrize(
    ("options", "expected", "report"),
    [
        ("", [65504, 65504, -65504, np.inf, np.nan, 1], "clamped: 200"),
        ("--no-saturate", [65504, np.inf, -np.inf, np.inf, np.nan, 1], "inf or NaN: 200"),
        ("--rounding ceil", [65504, 65504, -65504, np.inf, np.nan, 1 + 2**-10], "clamped: 300"),
    ],
)
def test_values_out_of_range_are_counted(options, expected, report):
    np.save("in.npy", np.float32([65519, 65520, -1e9, np.inf, np.nan, 1.0001] * 100))
    assert report in convert(f"in.npy out.npy --to float16 {options}")
    assert_matches(np.load("out.npy"), np.float16(expected * 100))


@pytest.mark.parametrize("option", ["", "--no-saturate", "--rounding toward_zero"])
@pytest.mark.parametrize("to", ["bfloat16", "float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz"])
def test_inf_is_never_lost(to, option):
    mask = np.zeros(9000, np.float32)
    mask[-2:] = np.inf, -np.inf
    save_file({"a": X, "mask": mask, "other_mask": -mask}, "in.safetensors")
    output = convert(f"in.safetensors out.safetensors --to {to} {option}")
    result, has_inf = checkpoints.open("out.safetensors"), "fn" not in to
    assert result["a"].dtype == to
    assert result["mask"].dtype == result["other_mask"].dtype == (to if has_inf else "float32")
    assert np.array_equal(result["mask"].astype(np.float32), mask)
    assert ("it holds inf" not in output) == has_inf and "out of range" not in output


def test_stochastic_rounding_is_reproducible_and_never_repeats():
    x = np.full(4096, 1 + 2**-12, np.float32)
    save_file({"a": x, "b": x}, "in.safetensors")
    results = []
    for seed in ("--seed 1", "--seed 1", "--seed 2", "", ""):
        convert(f"in.safetensors out.safetensors --to float16 --rounding stochastic --force {seed}")
        loaded = load_file("out.safetensors")
        results.append(np.concatenate([loaded["a"], loaded["b"]]) > 1)
    assert_same_bits(results[0], results[1])
    assert len({x.tobytes() for x in results}) == 4
    assert len({chunk.tobytes() for chunk in results[0].reshape(-1, 256)}) == 32
    assert results[0].mean() == pytest.approx(0.25, abs=0.02)


ARRAYS = {
    "plain": X,
    "Fortran": np.asfortranarray(X),
    "big-endian": X.astype(">f4"),
    "both": np.asfortranarray(X).astype(">f8"),
    "already the type": X.astype(">f2"),
    "integers": np.asfortranarray(X * 100).astype(">i4"),
    "0-d": np.array(1.5, np.float32),
    "empty": np.zeros((3, 0), np.float32),
}


@pytest.mark.parametrize("x", ARRAYS.values(), ids=ARRAYS)
def test_npy_files(x):
    np.save("in.npy", x)
    expected = x.astype(np.float16 if x.dtype.kind == "f" else np.int32)
    convert("in.npy out.npy --to float16")
    result = np.load("out.npy")
    assert result.flags.f_contiguous == x.flags.f_contiguous
    assert_same_bits(result.astype(result.dtype.newbyteorder("=")), expected)
    convert("in.npy out.safetensors --to float16")
    assert_same_bits(load_file("out.safetensors")["in"], expected)


def test_npy_to_bfloat16_and_back():
    np.save("in.npy", X)
    convert("in.npy half.SAFETENSORS --to bfloat16")
    convert("half.SAFETENSORS out.npy --to float32")
    assert_same_bits(np.load("out.npy"), X.astype(ml_dtypes.bfloat16).astype(np.float32))


def test_what_the_output_cannot_hold_is_refused():
    np.save("in.npy", X)
    save_file({"a": X, "b": X}, "in.safetensors")
    assert_refused("in.npy out.npy --to bfloat16", "bfloat16", "float16", ".safetensors")
    assert_refused("in.safetensors out.safetensors --to float8_e3m4", "e3m4", "float8_e4m3fn")
    assert_refused("in.safetensors out.npy --to float16", "2 tensors")
    assert_refused("in.npy out.pt --to float16", "out.pt", ".npy")
    assert_refused("in.npy missing/out.npy --to float16", "missing/out.npy", "No such")


def test_only_force_overwrites_and_never_the_input():
    np.save("in.npy", X)
    Path("out.npy").write_text("precious")
    assert_refused("in.npy out.npy --to float16", "--force")
    convert("in.npy out.npy --to float16 --force")
    assert np.load("out.npy").dtype == np.float16
    assert os.stat("out.npy").st_mode == os.stat("in.npy").st_mode
    os.symlink("in.npy", "soft.npy")
    os.link("in.npy", "hard.npy")
    for name in ("in.npy", "./in.npy", "soft.npy", "hard.npy"):
        assert_refused(f"in.npy {name} --to float16 --force", "same file")


@pytest.mark.parametrize("name", ["in.npy", "in.safetensors"])
def test_a_file_of_the_wrong_length_is_refused(name):
    np.save("in.npy", X[0, 0])
    save_file({"a": X[0, 0]}, "in.safetensors")
    whole = Path(name).read_bytes()
    for data in (*(whole[:n] for n in range(len(whole))), whole + b"\0"):
        Path(name).write_bytes(data)
        assert_refused(f"{name} out.safetensors --to float16", name)


@pytest.mark.parametrize(
    "header",
    [
        {"a": entry("F32", [3], 0, 8)},
        {"a": entry("F32", [2**40], 0, 2**42)},
        {"a": entry("F32", [2**62, 2**62], 0, 8)},
        {"a": entry("F32", [-2], 0, 8)},
        {"a": entry("F31", [2], 0, 8)},
        {"a": entry("F32", [2], 0, 8), "b": entry("F32", [1], 4, 8)},
        [],
    ],
)
def test_a_lying_safetensors_header_is_refused(header):
    Path("in.safetensors").write_bytes(safetensors_bytes(header, bytes(8)))
    assert_refused("in.safetensors out.safetensors --to float16", "in.safetensors")


@pytest.mark.parametrize("shape", [(1,), (3,), (-2,), (2**40,), (2**62, 2**62), (2**70,)])
def test_a_lying_npy_header_is_refused(shape):
    with open("in.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(bytes(8))
    assert_refused("in.npy out.npy --to float16", "in.npy")


def test_pickles_and_nameless_types_are_refused():
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    np.save("in.npy", np.array([MakesAFolder()]))
    assert_refused("in.npy out.npy --to float16", "pickle")
    np.save("in.npy", X.astype(ml_dtypes.bfloat16))
    assert_refused("in.npy out.npy --to float16", "bfloat16")


FP8_ONES, INT8_ONES = np.full((4, 8), 448, FP8), np.ones((4, 8), np.int8)
SMALL = np.full((1, 1), 5e-4, np.float32)
QUANTIZED = {
    "DeepSeek": {"a.weight": FP8_ONES, "a.weight_scale_inv": SMALL},
    "ComfyUI": {"a.weight": FP8_ONES, "a.scale_weight": SMALL, "a.scale_input": SMALL},
    "int8": {"a.weight": INT8_ONES, "a.weight_scale": SMALL},
    "NVFP4": {
        "a.weight_packed": INT8_ONES,
        "a.weight_scale": FP8_ONES,
        "a.weight_global_scale": SMALL,
    },
    "GPTQ": {"a.qweight": INT8_ONES, "a.scales": SMALL},
    "NF4": {"a.weight": X, "a.weight.absmax": SMALL, "a.weight.quant_map": SMALL},
    "of an unknown maker": {"a.weight": INT8_ONES, "a.scales": SMALL, "a.biases": SMALL},
    "stacked": {"experts.down_proj": FP8_ONES[None], "experts.down_proj_scale": SMALL},
    "with its codes in another file": {"a.weight_scale": SMALL},
}


@pytest.mark.parametrize("layer", QUANTIZED.values(), ids=QUANTIZED)
@pytest.mark.parametrize("to", ["bfloat16", "float8_e4m3fn"])
def test_a_quantized_layer_is_left_alone(layer, to):
    save_file(layer | {"a.bias": X, "norm.scale": X}, "in.safetensors")
    assert "dequantize" in convert(f"in.safetensors out.safetensors --to {to}")
    result = load("out.safetensors")
    assert result.pop("a.bias").dtype == result.pop("norm.scale").dtype == to
    for name, x in layer.items():
        assert_same_bits(result[name], x)


def test_codes_that_convert_cannot_count_give_no_bits_per_weight():
    save_file(QUANTIZED["DeepSeek"] | {"a.bias": X}, "in.safetensors")
    save_file({"a.bias": X}, "plain.safetensors")
    assert checkpoints.convert("in.safetensors", "a.safetensors", BF16).bits_per_weight is None
    assert checkpoints.convert("plain.safetensors", "b.safetensors", BF16).bits_per_weight == 16


def test_fp8_is_cast_only_if_nothing_says_that_it_has_scales():
    write_folder("in", {"a.weight": FP8_ONES})
    convert("in/model.safetensors plain.safetensors --to bfloat16")
    assert load("plain.safetensors")["a.weight"].dtype == BF16
    support.write_json("in/config.json", {"quantization_config": {"quant_method": "fp8"}})
    convert("in/model.safetensors shard.safetensors --to bfloat16")
    assert load("shard.safetensors")["a.weight"].dtype == FP8


def test_a_tensor_that_becomes_zero_is_named():
    save_file(
        {"tiny": np.full(300, 4e-4, "f4"), "fine": np.float32([1, 0, 4e-4])}, "in.safetensors"
    )
    result = support.run("convert in.safetensors out.safetensors --to float8_e4m3fn")
    assert "tiny became zero" in result.stderr and "fine" not in result.stderr
    assert "turned into zero: 301" in result.stdout


@pytest.mark.parametrize("rounding", ["toward_zero", "floor", "ceil", "stochastic"])
def test_clamping_is_counted_under_every_rounding(rounding):
    save_file({"a": np.float32([1e6, -1e6, 448, 1])}, "in.safetensors")
    output = convert(f"in.safetensors out.safetensors --to float8_e4m3fn --rounding {rounding}")
    assert "clamped: 2" in output and "out of range in a" in output


def test_the_error_is_measured_over_finite_values():
    x = np.append(X, -np.inf).astype(np.float32)
    save_file({"a": x}, "in.safetensors")
    (tensor,) = checkpoints.convert("in.safetensors", "out.safetensors", BF16).tensors
    assert tensor.error == pytest.approx(support.relative_error(X.astype(BF16), X), rel=1e-4)


def test_metadata_that_became_false_is_dropped():
    true = {"format": "pt", "ss_sd_model_hash": "1", "base_model_sha256": "2"}
    false = {"modelspec.hash_sha256": "3", "sshs_model_hash": "4"}
    save_file({"a": X}, "in.safetensors", true | false)
    assert "sshs_model_hash" in convert("in.safetensors half.safetensors --to float16")
    convert("in.safetensors same.safetensors --to float32")
    for name, expected in (("half", true), ("same", true | false)):
        with safetensors.safe_open(f"{name}.safetensors", "numpy") as file:
            assert file.metadata() == expected


def test_a_folder():
    tensors = {name: x.astype(np.float32) for name, x in support.llama(8, 16).items()}
    write_folder("in", tensors, shards=2, dtype="float32", text_config={"torch_dtype": "float32"})
    convert("in out --to bfloat16")
    assert sorted(os.listdir("out")) == sorted(os.listdir("in"))
    result = load("out")
    for name, x in tensors.items():
        assert_same_bits(result[name], x.astype(BF16))
    config, index = read_json("out/config.json"), read_json(f"out/{INDEX}")
    assert config["dtype"] == config["text_config"]["torch_dtype"] == "bfloat16"
    assert index["metadata"]["total_size"] == sum(x.nbytes for x in result.values())
    assert index["weight_map"] == read_json(f"in/{INDEX}")["weight_map"]


def test_a_gguf_file_keeps_the_types_that_llama_cpp_needs():
    x = weights(5, 40, dtype=np.float32)
    write_gguf("in.gguf", {"output.weight": x, "output_norm.weight": x[0]})
    convert("in.gguf out.gguf --to float16")
    types, values, metadata = load_gguf("out.gguf")
    assert types == {"output.weight": "F16", "output_norm.weight": "F32"}
    assert np.array_equal(values["output.weight"], x.astype(np.float16))
    assert metadata["general.file_type"] == 1
    assert_refused("in.gguf other.gguf --to float8_e4m3fn", "cannot name")
    assert_refused("in.gguf other.safetensors --to float16", ".gguf")
