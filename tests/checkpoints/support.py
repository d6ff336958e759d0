"""Small checkpoints, and the command line as a user runs it."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import safetensors
from click.testing import CliRunner
from safetensors.numpy import save_file

from fastops._cli import main
from tests.support import ROOT, python_path

BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
INDEX = "model.safetensors.index.json"
_TYPES = {"BF16": BF16, "F8_E4M3": FP8, "F16": "f2", "F32": "f4", "F64": "f8", "U8": "u1"}
_TYPES |= {"I8": "i1", "I32": "i4", "I64": "i8", "F8_E8M0": ml_dtypes.float8_e8m0fnu}


def run(line):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(line, *words):
    """One line names the cause, and no file has changed."""
    before = contents()
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 1, result.output
    (message,) = result.output.splitlines()
    assert all(word in message for word in ("Error: ", *words)), message
    assert contents() == before


def run_in_a_process(prelude, line):
    script = f"from fastops._cli import main\n{prelude}\nmain()"
    done = subprocess.run(
        [sys.executable, "-c", script, *shlex.split(line)],
        env=os.environ | {"PYTHONPATH": python_path(ROOT)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def weights(*shape, seed=0, dtype=BF16):
    return (0.02 * np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def relative_error(found, x):
    x = x.astype(np.float64)
    return np.linalg.norm(found.astype(np.float64) - x) / np.linalg.norm(x)


def llama(hidden=192, inner=256):
    """The tensors of one layer of such a model."""
    shapes = {"self_attn.q_proj": (hidden, hidden), "self_attn.k_proj": (64, hidden)}
    shapes |= {"self_attn.v_proj": (64, hidden), "self_attn.o_proj": (hidden, hidden)}
    shapes |= {"mlp.gate_proj": (inner, hidden), "mlp.up_proj": (inner, hidden)}
    shapes |= {"mlp.down_proj": (hidden, inner), "input_layernorm": (hidden,)}
    shapes = {f"model.layers.0.{name}": shape for name, shape in shapes.items()}
    shapes |= {"model.embed_tokens": (50, hidden), "lm_head": (50, hidden)}
    return {f"{name}.weight": weights(*shapes[name], seed=i) for i, name in enumerate(shapes)}


def write_json(path, value):
    Path(path).write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def write_folder(path, tensors, shards=1, **config):
    """Tensors are dealt out to the shards in turn, which parts a layer's codes from its scales."""
    path = Path(path)
    path.mkdir()
    write_json(path / "config.json", {"model_type": "llama", "dtype": "bfloat16"} | config)
    files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
    files = ["model.safetensors"] if shards == 1 else files
    places = {name: files[i % shards] for i, name in enumerate(tensors)}
    for file in files:
        inside = {
            name: np.array(tensors[name], order="C") for name in tensors if places[name] == file
        }
        save_file(inside, path / file, {"format": "pt"})
    if shards > 1:
        write_json(path / INDEX, {"metadata": {"total_size": 0}, "weight_map": places})


def load(path):
    """By the safetensors package alone."""
    files = [Path(path)] if Path(path).is_file() else sorted(Path(path).glob("*.safetensors"))
    return {
        name: np.frombuffer(tensor["data"], _TYPES[tensor["dtype"]]).reshape(tensor["shape"])
        for file in files
        for name, tensor in safetensors.deserialize(file.read_bytes())
    }


def write_gguf(path, tensors, numbers=(), **options):
    """A tensor is an array, or a pair of bytes and their type."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_token_list(["a", "", "größe", "語"])
    writer.add_token_scores([0.5, 1.0, 1.5, 2.0])
    for key, value in dict(numbers).items():
        writer.add_uint32(key, value)
    writer.data_alignment = dict(numbers).get("general.alignment", 32)
    for name, x in tensors.items():
        x, type = x if isinstance(x, tuple) else (x, None)
        if x.dtype == BF16:
            x, type = x.view(np.uint16), gguf.GGMLQuantizationType.BF16
        writer.add_tensor(name, x, raw_dtype=type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def load_gguf(path):
    """By the gguf package alone: each tensor's type, its values, and the metadata."""
    reader = gguf.GGUFReader(path)
    types = {t.name: t.tensor_type.name for t in reader.tensors}
    values = {t.name: gguf.quants.dequantize(t.data, t.tensor_type) for t in reader.tensors}
    return types, values, {key: field.contents() for key, field in reader.fields.items()}


FP4 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


Q, K, V = (f"model.layers.0.self_attn.{letter}_proj.weight" for letter in "qkv")


def decoded(tensors, name, scheme):
    """By the formats' descriptions, in float64."""
    scale = tensors[f"{name}_scale"].astype(np.float64)
    scale = np.exp2(scale - 127) if scheme.startswith("mx") else scale
    if name in tensors:
        values = tensors[name].astype(np.float64)
    else:
        data = tensors[f"{name}_packed"].view(np.uint8)
        nibbles = np.stack([data & 15, data >> 4], -1).reshape(*data.shape[:-1], -1)
        values = {"int4": nibbles - 8.0, "int8": data - 128.0}.get(scheme, FP4[nibbles])
    tile = (128, 128) if scheme == "fp8_block" else (1, values.shape[-1] // scale.shape[-1])
    scale = scale.repeat(tile[0], -2).repeat(tile[1], -1)[tuple(map(slice, values.shape))]
    return values * scale / tensors.get(f"{name}_global_scale", 1)


UP, EXPERTS = "blk.0.ffn_up.weight", "blk.0.ffn_up_exps.weight"


def write_imatrix(path, vectors):
    counts = {f"{name}.counts": np.ones((len(x), 1), np.float32) for name, x in vectors.items()}
    write_gguf(path, {f"{name}.in_sum2": x for name, x in vectors.items()} | counts)


def config_of(folder):
    return read_json(f"{folder}/config.json")["quantization_config"]


def is_matched(layer, targets):
    return any(re.match(t[3:], layer) if t.startswith("re:") else t == layer for t in targets)


def schemes_in(report):
    return {tensor.name.removesuffix(".weight"): tensor.after for tensor in report.tensors}
