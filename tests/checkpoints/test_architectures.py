"""A folder is written as its loaders need it, or is refused. The real loaders run in loaders/."""

import json

import numpy as np
import pytest

from fastops import checkpoints
from tests.checkpoints.support import (
    BF16,
    Q,
    assert_refused,
    config_of,
    contents,
    decoded,
    is_matched,
    llama,
    load,
    read_json,
    relative_error,
    run,
    schemes_in,
    weights,
    write_folder,
)

LAYER = "model.layers.0"


def matrices(*names, shape=(128, 128)):
    return {f"{name}.weight": weights(*shape, seed=i) for i, name in enumerate(names)}


def mixtral():
    experts = (f"{LAYER}.block_sparse_moe.experts.{i}.w{j}" for i in (0, 1) for j in (1, 2, 3))
    return matrices(f"{LAYER}.self_attn.o_proj", f"{LAYER}.block_sparse_moe.gate", *experts)


def group_of(folder, layer):
    """By the rule that the loaders share: a name comes before `Linear`."""
    config = config_of(folder)
    if is_matched(layer, config["ignore"]):
        return None
    groups = config["config_groups"].values()
    named = [group for group in groups if is_matched(layer, group["targets"])]
    return (named or [group for group in groups if "Linear" in group["targets"]] or [None])[0]


def statuses(report):
    return {name: verdict.status for name, verdict in report.loaders.items()}


def test_the_report_names_the_loaders():
    write_folder("in", llama())
    result = run("quantize in out --scheme int4")
    assert result.stdout.endswith("transformers opens the result\nvLLM opens the result\n")
    assert not result.stderr


@pytest.mark.parametrize("scheme", ["int4", "nvfp4"])
def test_a_dry_run_writes_nothing_and_foretells_the_size(scheme):
    write_folder("in", llama(), shards=3)
    before = contents()
    plan = json.loads(run(f"quantize in out --scheme {scheme} --dry-run --json").stdout)
    assert contents() == before and plan["dry_run"]
    report = json.loads(run(f"quantize in out --scheme {scheme} --json").stdout)
    for key in ("target_bytes", "source_bytes", "bits_per_weight", "loaders"):
        assert plan[key] == report[key]


def test_a_tied_head_that_the_file_lacks_is_ignored():
    write_folder("in", matrices("distilbert.transformer.layer.0.ffn.lin1"), model_type="distilbert")
    run("quantize in out --scheme fp8")
    assert group_of("out", "vocab_projector") is None
    assert group_of("out", "distilbert.transformer.layer.0.ffn.lin1")


def test_a_tied_layer_whose_name_ends_in_a_number_is_ignored():
    names = ("bbox_predictor.layers.0", "model.decoder.query_scale.layers.0")
    write_folder("in", matrices(*names), model_type="dab-detr")
    run("quantize in out --scheme fp8")
    assert group_of("out", "model.decoder.bbox_embed.layers.0") is None
    assert group_of("out", names[1])


def test_a_tied_head_stays_floats_even_if_asked_for():
    write_folder("in", llama(), tie_word_embeddings=True)
    report = checkpoints.quantize("in", "out", "fp8", overrides={"lm_head": "fp8"})
    assert schemes_in(report)["lm_head"] == "bfloat16"


@pytest.mark.parametrize("prefix", ["", "vit."])
def test_a_kept_layer_is_ignored_under_its_name_in_memory(prefix):
    names = (f"{prefix}encoder.layer.{i}.intermediate.dense" for i in (0, 10))
    write_folder("in", matrices(*names), model_type="vit")
    run("quantize in out --scheme fp8 --keep *.layer.0.*")
    for start in ("", "vit."):
        assert group_of("out", f"{start}layers.0.mlp.fc1") is None
        assert group_of("out", f"{start}layers.10.mlp.fc1")


def test_a_matrix_that_is_no_linear_layer_stays_floats():
    names = ("encoder.layer.0.attention.attn.q", "encoder.layer.0.attention.table")
    write_folder("in", matrices(*names), model_type="mpnet")
    schemes = schemes_in(checkpoints.quantize("in", "out", "fp8"))
    assert [schemes[name] for name in names] == ["fp8", "bfloat16"]


def test_an_unknown_architecture_has_only_its_usual_layers_quantized():
    write_folder("in", matrices(Q[:-7], f"{LAYER}.mixer.table"), model_type="novel")
    report = checkpoints.quantize("in", "out", "int4")
    assert list(schemes_in(report).values()).count("int4") == 1
    assert set(statuses(report).values()) == {"unverified"} and "novel" in report.warnings[0]
    assert group_of("out", Q[:-7]) and group_of("out", f"{LAYER}.self_attn.qkv_proj")
    assert group_of("out", "a_tied_head") is None


@pytest.mark.parametrize(
    ("config", "library"),
    [({"_diffusers_version": "0.43.0"}, "diffusers"), ({"pretrained_cfg": {}}, "timm")],
)
def test_a_library_without_a_loader_is_refused(config, library):
    write_folder("in", llama(), **config)
    assert_refused("quantize in out --scheme fp8", library, "fastops convert")


@pytest.mark.parametrize("scheme", ["nvfp4", "mxfp4", "mxfp8"])
def test_a_model_runs_in_the_type_that_transformers_decodes_to(scheme):
    write_folder("in", llama(), dtype="float16")
    assert "bfloat16" in run(f"quantize in out --scheme {scheme}").stderr
    assert read_json("out/config.json")["dtype"] == "bfloat16"
    run(f"quantize in vllm --scheme {scheme} --for vllm")
    assert read_json("vllm/config.json")["dtype"] == "float16"


def test_layers_that_transformers_cannot_load_packed_take_8_bits():
    names = [f"backbone.layers.0.mixer.{leaf}" for leaf in ("in_proj", "out_proj")]
    write_folder("in", matrices(*names), model_type="mamba")
    report = checkpoints.quantize("in", "out", "int4")
    assert [schemes_in(report)[name] for name in names] == ["int4", "fp8"]
    assert statuses(report)["transformers"] == "opens" and "fp8" in report.warnings[0]
    assert config_of("out")["format"] == "mixed-precision"


def test_a_model_that_only_vllm_loads_packed_is_warned_of():
    write_folder("in", matrices("transformer.h.0.mlp.dense_h_to_4h"), model_type="falcon")
    assert "transformers will raise" in run("quantize in out --scheme int4").stderr
    assert "vLLM will raise" in run("quantize in unpacked --scheme int8").stderr


def test_what_transformers_would_misread_is_written_only_for_vllm():
    write_folder("in", mixtral(), model_type="mixtral")
    assert_refused("quantize in out --scheme nvfp4", "transformers", "global scales", "--for vllm")
    assert_refused("quantize in out --scheme nvfp4 --for transformers", "global scales")
    assert_refused("quantize in out --scheme int4 --keep *.experts.1.*", "experts.1")
    assert "only packed" in run("quantize in int8 --scheme int8 --dynamic-activations").stderr
    assert "transformers" in run("quantize in out --scheme nvfp4 --for vllm").stderr


def test_the_experts_of_an_unknown_architecture_are_taken_to_be_stacked():
    write_folder("in", mixtral(), model_type="novel")
    assert_refused("quantize in out --scheme nvfp4", "global scales", "--for vllm")


def test_what_vllm_would_misread_is_written_only_for_transformers():
    write_folder("in", llama())
    line = "quantize in out --scheme int8 --set *.up_proj=fp8"
    assert_refused(line, "vLLM", "gate_proj", "up_proj", "--for transformers")
    assert "vLLM" in run(f"{line} --for transformers").stderr
    assert group_of("out", f"{LAYER}.mlp.up_proj")["weights"]["type"] == "float"


def test_for_needs_a_target_that_the_loader_takes():
    write_folder("in", llama())
    assert_refused("quantize in out --scheme fp8 --for llama.cpp", ".gguf")
    assert_refused("quantize in/model.safetensors a.safetensors --scheme fp8 --for vllm", "folder")


def test_w1_and_w3_of_each_expert_share_a_global_scale():
    x, experts = np.linspace(-1, 1, 64 * 64).reshape(64, 64), f"{LAYER}.block_sparse_moe.experts"
    amaxes = {"0.w1": 6, "0.w2": 1.5, "0.w3": 3, "1.w1": 0.75, "1.w2": 6, "1.w3": 3}
    tensors = {f"{experts}.{name}.weight": (a * x).astype(BF16) for name, a in amaxes.items()}
    write_folder("in", tensors, model_type="mixtral")
    run("quantize in out --scheme nvfp4 --for vllm")
    scales = [load("out")[f"{name}_global_scale"].item() for name in tensors]
    assert scales == [448, 1792, 448, 896, 448, 896]


def test_experts_in_fp8_alone_have_dynamic_activations():
    tensors = matrices(f"{LAYER}.mlp.experts.0.down_proj", f"{LAYER}.mlp.shared_expert.down_proj")
    write_folder("in", tensors, model_type="qwen2_moe")
    assert not run("quantize in out --scheme fp8").stderr
    expert, shared = (group_of("out", name.removesuffix(".weight")) for name in tensors)
    assert "input_activations" in expert and "input_activations" not in shared


def test_experts_that_stay_floats_are_ignored_under_vllms_name():
    tensors = matrices(f"{LAYER}.block_sparse_moe.input_linear", shape=(2, 64, 32))
    write_folder("in", tensors | matrices(Q[:-7]), model_type="granitemoe")
    assert "stacked experts" in run("quantize in out --scheme int4").stdout
    assert group_of("out", f"{LAYER}.block_sparse_moe.experts.0.gate_proj") is None


@pytest.mark.parametrize("model_type", ["qwen3_moe", "llama4_text"])
def test_stacked_experts_are_taken_apart(model_type):
    up, down, parent = weights(2, 128, 32), weights(2, 32, 64), f"{LAYER}.mlp.experts"
    stacks = {"gate_up_proj": up, "down_proj": down}
    if model_type == "llama4_text":
        parent = f"{LAYER}.feed_forward.experts"
        stacks = {leaf: x.swapaxes(1, 2) for leaf, x in stacks.items()}
    write_folder("in", {f"{parent}.{leaf}": x for leaf, x in stacks.items()}, model_type=model_type)
    run("quantize in out --scheme int8")
    for name, x in {"0.gate": up[0, :64], "1.up": up[1, 64:], "1.down": down[1]}.items():
        assert (
            relative_error(decoded(load("out"), f"{parent}.{name}_proj.weight", "int8"), x) < 0.01
        )


def test_fused_parts_without_whole_tiles_are_scaled_by_row():
    write_folder("in", llama(hidden=256))  # k and v have 64 rows
    schemes = schemes_in(checkpoints.quantize("in", "out", "fp8_block"))
    assert [schemes[f"{LAYER}.self_attn.{x}_proj"] for x in "qkvo"] == [*["fp8"] * 3, "fp8_block"]
    assert group_of("out", f"{LAYER}.self_attn.qkv_proj")["weights"]["strategy"] == "channel"
