"""`--calibrate` and `compare --run`. transformers' own loader and llama.cpp judge the results."""

import json
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from fastops import checkpoints
from fastops._errors import FastopsValueError
from tests.checkpoints.loaders import tiny
from tests.checkpoints.support import assert_refused, read_json, run, write_json

pytestmark = pytest.mark.loaders
SHORT = {"calibrate": True, "text": "sample.txt", "tokens": 2048}


@pytest.fixture(autouse=True)
def texts():
    tiny.save_text("sample.txt")
    tiny.save_text("other.txt", "types", 1024)


def loaded(path, **options):
    from transformers import AutoModelForCausalLM, CompressedTensorsConfig

    if "quantization_config" in read_json(f"{path}/config.json"):
        options["quantization_config"] = CompressedTensorsConfig(dequantize=True)
    return AutoModelForCausalLM.from_pretrained(path, **options).float()


def other_tokens(path):
    from transformers import AutoTokenizer

    text = Path("other.txt").read_text()
    return AutoTokenizer.from_pretrained(path)(text, return_tensors="pt").input_ids.view(-1, 64)


def divergence(original, quantized):
    """On other text, with both models as transformers loads them."""
    with torch.no_grad():
        p, q = (
            loaded(x)(other_tokens(original)).logits.log_softmax(-1) for x in (original, quantized)
        )
    return (p.exp() * (p - q)).sum(-1).mean().item()


@pytest.mark.parametrize("scheme", ["int4", "nvfp4", "mxfp4", "mxfp8", "fp8", "fp8_block", "int8"])
def test_each_scheme_gains_in_the_same_bytes(scheme):
    tiny.save_model("in", intermediate_size=384)
    plain = checkpoints.quantize("in", "plain", scheme, loader="transformers")
    report = checkpoints.quantize("in", "out", scheme, loader="transformers", **SHORT)
    assert report.target_bytes == plain.target_bytes
    assert not report.calibration.fallbacks
    assert divergence("in", "out") < (0.9 if scheme == "int8" else 0.3) * divergence("in", "plain")


def test_the_correction_of_earlier_layers_errors_gains(monkeypatch):
    tiny.save_model("in", num_hidden_layers=4)
    checkpoints.quantize("in", "out", "int4", **SHORT)
    monkeypatch.setattr("fastops.checkpoints._calibration.layers._STEP", 0)
    checkpoints.quantize("in", "uncorrected", "int4", **SHORT)
    assert divergence("in", "out") < 0.8 * divergence("in", "uncorrected")


def test_layers_that_add_to_no_residual_are_corrected_too(monkeypatch):
    from fastops.checkpoints._calibration.stages import DenseStage

    def observe(self, known, quantized, original, held_out, usual=DenseStage.observe):
        return usual(self, known, quantized, original if self.has_residual else None, held_out)

    def gate_outputs(path):
        model, outputs = loaded(path), []
        gate = model.model.layers[0].mlp.gate_proj
        gate.register_forward_hook(lambda module, inputs, output: outputs.append(output))
        with torch.no_grad():
            model(other_tokens("in"))
        return outputs[0]

    # The MLP gets 8 bits, so that its gate's error comes almost wholly from the 4-bit attention
    # before it. That inherited error is what the correction removes.
    options = SHORT | {"overrides": {"*.mlp.*": "int8"}}
    tiny.save_model("in", num_hidden_layers=1)
    checkpoints.quantize("in", "out", "int4", **options)
    monkeypatch.setattr(DenseStage, "observe", observe)
    checkpoints.quantize("in", "uncorrected", "int4", **options)
    exact, corrected, uncorrected = map(gate_outputs, ["in", "out", "uncorrected"])
    assert (corrected - exact).square().sum() < 0.8 * (uncorrected - exact).square().sum()


def test_sweeps_gain(monkeypatch):
    tiny.save_model("in")
    checkpoints.quantize("in", "out", "int4", **SHORT)
    monkeypatch.setattr("fastops.checkpoints._calibration.layers.sweeps_for", lambda *_: 0)
    checkpoints.quantize("in", "unswept", "int4", **SHORT)
    assert divergence("in", "out") < 0.97 * divergence("in", "unswept")


def test_matrices_with_the_same_inputs_share_one_factorization():
    from fastops._feedback import factors

    tiny.save_model("in", num_hidden_layers=1)
    with mock.patch.object(factors, "upper_factor", wraps=factors.upper_factor) as factoring:
        checkpoints.quantize("in", "out", "int4", **SHORT)
    assert factoring.call_count == 4  # for q, k and v; o; gate and up; and down


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize("shape", [(3, 7), (301, 333), (2, 150, 333)])
def test_a_running_model_s_linear_layers_are_right(shape, by_columns, has_bias):
    from fastops.checkpoints._calibration.model import running

    random = np.random.default_rng(0)
    x, weight, bias = (
        random.standard_normal(size, np.float32) for size in (shape, (257, shape[-1]), 257)
    )
    if by_columns:
        x, weight = np.asfortranarray(x), np.asfortranarray(weight)
    expected = x.astype(np.float64) @ weight.T + (bias if has_bias else 0)
    x, weight, bias = map(torch.from_numpy, (x, weight, bias))
    with running():
        found = torch.nn.functional.linear(x, weight, bias if has_bias else None)
        with torch.enable_grad():
            torch.nn.functional.linear(x.requires_grad_(), weight).sum().backward()
    np.testing.assert_allclose(found, expected, atol=2e-4)
    np.testing.assert_allclose(x.grad, weight.sum(0).expand(shape), atol=2e-4)


@pytest.mark.parametrize("model_type", ["mixtral", "qwen2_moe", "gemma2", "gpt_neox", "phi3"])
def test_other_families_gain_on_a_sample_of_their_own(model_type):
    tiny.save_model("in", model_type)
    checkpoints.quantize("in", "plain", "int4", loader="transformers")
    options = {"loader": "transformers", "calibrate": True, "tokens": 4096}
    report = checkpoints.quantize("in", "out", "int4", **options)
    assert not report.calibration.fallbacks
    assert divergence("in", "out") < 0.6 * divergence("in", "plain")


def test_the_blocks_are_those_that_read_text_though_a_tower_is_larger():
    tower = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4}
    tower |= {"num_hidden_layers": 3, "image_size": 32}
    tiny.save_model("in", "git", vision_config=tower)
    checkpoints.quantize("in", "plain", "int4", loader="transformers")
    report = checkpoints.quantize("in", "out", "int4", loader="transformers", **SHORT)
    assert all("image_encoder" in x or "visual" in x for x in report.calibration.fallbacks)
    assert divergence("in", "out") < 0.6 * divergence("in", "plain")


GPT2 = {"n_embd": 256, "n_inner": 256}  # rows of 256 suit every GGUF format


@pytest.mark.parametrize(
    "model_type, settings, scheme",
    [
        ("llama", {}, "q4_0"),
        ("mixtral", {"sliding_window": None}, "iq4_nl"),
        ("qwen3_moe", {"norm_topk_prob": True}, "q5_1"),
        ("gpt2", GPT2, "q4_k_m"),
        ("gpt2", GPT2, "iq2_xs"),
    ],
)
def test_gguf_from_a_folder_and_from_a_file(model_type, settings, scheme):
    tiny.save_model("in", model_type, **settings)
    checkpoints.convert("in", "in.gguf", "float32")
    checkpoints.quantize("in", "plain.gguf", scheme)
    report = checkpoints.quantize("in", "out.gguf", scheme, **SHORT)
    assert not report.calibration.fallbacks and not report.warnings
    checkpoints.quantize("in.gguf", "again.gguf", scheme, **SHORT)
    assert checkpoints.compare("out.gguf", "again.gguf").equal
    kl = [
        checkpoints.compare("in", x, run=True, text="other.txt").run.kl
        for x in ("out.gguf", "plain.gguf")
    ]
    assert kl[0] < 0.6 * kl[1]


@pytest.mark.parametrize("model_type", ["llama", "qwen3_moe"])
def test_a_gguf_file_that_only_transformers_reads(model_type, monkeypatch):
    def refuse(file):
        raise FastopsValueError("an unknown family")

    # transformers does not read the size of the experts from the file.
    experts = {"norm_topk_prob": True, "moe_intermediate_size": 768}
    tiny.save_model("in", model_type, **experts if model_type == "qwen3_moe" else {})
    checkpoints.convert("in", "in.gguf", "float32")
    monkeypatch.setattr("fastops.checkpoints._calibration.model.as_folder", refuse)
    assert checkpoints.compare("in", "in.gguf", run=True, text="other.txt").run.kl < 1e-6
    assert not checkpoints.quantize("in.gguf", "out.gguf", "q4_0", **SHORT).calibration.fallbacks


def test_compare_measures_what_transformers_computes():
    tiny.save_model("in", "mixtral")
    checkpoints.quantize("in", "out", "mxfp4", loader="transformers")
    found = json.loads(run("compare in out --run --text other.txt --json").stdout)["run"]
    assert found["kl"] == pytest.approx(divergence("in", "out"), rel=0.01)
    with torch.no_grad():
        a, b = (loaded(x)(other_tokens("in")).logits.argmax(-1) for x in ("in", "out"))
    assert found["agreement"] == pytest.approx((a == b).float().mean().item(), abs=0.01)
    assert (
        "KL divergence 0, the same likeliest token at 100.0%" in run("compare in in --run").stdout
    )
    tiny.save_model("other", vocab_size=320)
    assert_refused("compare in other --run", "vocabulary")


def test_experts_gain_by_themselves():
    tiny.save_model("in", "qwen3_moe")
    options = {"keep": ["*self_attn*"], "loader": "transformers"}
    checkpoints.quantize("in", "plain", "int4", **options)
    checkpoints.quantize("in", "out", "int4", **options, **SHORT)
    assert divergence("in", "out") < 0.5 * divergence("in", "plain")


@pytest.mark.parametrize("model_type", ["llama", "gemma2", "mamba2"])
def test_the_sample_is_what_the_whole_model_writes(model_type):
    """Its weights and its cache come from the disk at each step. Gemma's windows slide."""
    from fastops.checkpoints._calibration import model, options, sample
    from fastops.checkpoints._containers.checkpoint import read_checkpoint

    def sharpen(network):  # so that every draw gives the likeliest token
        network.get_output_embeddings().weight *= 1e4

    settings = {"gemma2": {"final_logit_softcapping": None, "tie_word_embeddings": False}}
    settings["mamba2"] = {"num_heads": 8, "n_groups": 1, "state_size": 16, "chunk_size": 16}
    tiny.save_model("in", model_type, sharpen, **settings.get(model_type, {}))
    with model.running():
        runner = model.Model(read_checkpoint("in"))
        tokens = sample.sample_of(runner, options.SampleOptions(None, 1024, 0), None, False)
        likeliest = loaded("in", dtype=torch.float32)(tokens).logits.argmax(-1)
    assert tokens.numel() == 1024
    assert (likeliest[:, 12:-1] == tokens[:, 13:]).float().mean() > 0.99


def test_a_seed_repeats_and_the_report_tells_of_the_run():
    tiny.save_model("in")
    line = "quantize in {} --scheme int4 --calibrate --tokens 1024 --seed {}"
    assert re.search(
        r"1,024 tokens that the model wrote.*\nHeld out: KL", run(line.format("a", 1)).stdout
    )
    found = json.loads(run(line.format("b", 1) + " --json").stdout)["calibration"]
    assert (found["tokens"], found["seed"], found["held_out"]["tokens"]) == (1024, 1, 64)
    run(line.format("c", 2))
    a, b, c = (Path(x, "model.safetensors").read_bytes() for x in "abc")
    assert a == b != c


def _random_biases(network):
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(0, 0.05)


# These add a layer's outputs to the residual in different places, or scale or norm them first.
@pytest.mark.parametrize("model_type", ["llama", "opt", "bloom", "gpt_neox", "gemma2", "granite"])
def test_the_reported_divergence_is_that_of_the_written_model(model_type):
    settings = {"bloom": {"max_position_embeddings": 64}, "granite": {"residual_multiplier": 0.5}}
    tiny.save_model("in", model_type, _random_biases, **settings.get(model_type, {}))
    Path("sample.txt").write_text(Path("other.txt").read_text()[:64] * 16)
    Path("other.txt").write_text(Path("sample.txt").read_text())
    report = checkpoints.quantize("in", "out", "mxfp4", loader="transformers", **SHORT)
    assert report.calibration.held_out.kl == pytest.approx(divergence("in", "out"), rel=0.02)


@pytest.mark.parametrize(
    "model_type, expected",
    [
        ("llama", ["self_attn.o_proj", "mlp.down_proj"]),
        ("gpt2", ["attn.c_proj", "mlp.c_proj"]),  # its GELU adds to the outputs of c_fc too
        ("gemma2", []),
    ],
)
def test_only_a_branch_of_the_residual_counts_as_one(model_type, expected, monkeypatch):
    from fastops.checkpoints._calibration import rounder

    tiny.save_model("in", model_type, num_hidden_layers=1)
    stages, stages_of = [], rounder.stages_of
    monkeypatch.setattr(rounder, "stages_of", lambda *x: stages.extend(stages_of(*x)) or stages)
    target = ("out.gguf", "q4_0") if model_type == "gpt2" else ("out", "int4")
    checkpoints.quantize("in", *target, **SHORT)
    names = [stage.matrices[0].name for stage in stages if stage.has_residual]
    assert [".".join(name.split(".")[-3:-1]) for name in names] == expected


def test_each_stream_computes_each_product_once():
    from fastops.checkpoints._calibration import matmul

    tiny.save_model("in", num_hidden_layers=1)
    network, tokens = loaded("in"), 4096
    layers = [x for x in network.model.layers.modules() if isinstance(x, torch.nn.Linear)]
    with mock.patch.object(matmul, "linear", wraps=matmul.linear) as linear:
        checkpoints.quantize("in", "out", "int4", **SHORT | {"tokens": tokens})
    # Only the model's own inputs have an axis for the sequences.
    calls = [call.args[:2] for call in linear.call_args_list if call.args[0].ndim == 3]
    work = sum(x.numel() * len(weight) for x, weight in calls)
    assert 1 < work / (tokens * sum(x.weight.numel() for x in layers)) < 2


def test_hard_layers_fall_back_and_are_named():
    def damage(network):
        network.model.layers[0].input_layernorm.weight[:100] = 0  # dead inputs
        network.model.layers[1].input_layernorm.weight[:] = 0
        network.model.layers[0].mlp.gate.weight[:] = 0  # two experts get every token

    tiny.save_model("in", "qwen3_moe", damage)
    checkpoints.quantize("in", "plain", "int4", loader="transformers")
    report = checkpoints.quantize("in", "out", "int4", loader="transformers", **SHORT)
    unreached = [n for n, why in report.calibration.fallbacks.items() if "no token" in why]
    assert sum("layers.0.mlp.experts" in name for name in unreached) == 6
    assert sum("layers.1.self_attn" in name for name in unreached) == 4
    assert not any("layers.0.self_attn" in name for name in report.calibration.fallbacks)
    assert "Fell back (no token reached it): model.layers.0.mlp.experts" in str(report)
    assert divergence("in", "out") < divergence("in", "plain")


def test_no_layer_ends_worse_than_with_importance_on_held_out_tokens():
    from fastops.checkpoints._calibration import layers, matrices, statistics
    from fastops.checkpoints._containers.tensor import Tensor
    from fastops.checkpoints._layouts.blocks import GgufBlocks

    torch.manual_seed(0)
    weight, layout = torch.randn(64, 128), GgufBlocks("q4_0")
    link = matrices.Link(Tensor("w", (64, 128), np.dtype("f4")), 0, torch.arange(64))
    mixing = torch.randn(8, 128)
    seen = torch.randn(9000, 8) @ mixing
    fallbacks = []
    for unlike in (0, 0.5, 1, 1.5, 2, 3, 100):  # how far the held-out tokens are from the others
        held_out = torch.randn(900, 8) @ mixing + unlike * 4 * torch.randn(900, 128)
        sums = statistics.Statistics()
        sums.add(statistics.Observation(seen), held_out=False)
        sums.add(statistics.Observation(held_out), held_out=True)
        (outcome,) = layers.Layer(sums).round(weight, link, layout, {})
        parts = layout.encode(weight.numpy(), seen.square().mean(0).numpy(), {})
        plain = torch.from_numpy(layout.decode(parts, outcome.rows, np.float32))
        errors = [(held_out @ (x - weight).T).norm() for x in (outcome.values, plain)]
        assert errors[0] <= errors[1] * 1.0001
        fallbacks.append(outcome.fallback)
    assert list(dict.fromkeys(fallbacks)) == ["", layers.MORE_DAMPING, layers.IMPORTANCE]


def test_blocks_with_equal_weights_each_get_their_own_rounding():
    def repeat(network):
        for block in network.model.layers[1:]:
            block.load_state_dict(network.model.layers[0].state_dict())

    tiny.save_model("in", change=repeat, num_hidden_layers=12)
    Path("sample.txt").write_text(Path("other.txt").read_text()[:64] * 16)
    Path("other.txt").write_text(Path("sample.txt").read_text())
    options = {"loader": "transformers", "keep": ["*layers.0.*"]}
    report = checkpoints.quantize("in", "out", "mxfp4", **options, **SHORT)
    assert report.calibration.held_out.kl == pytest.approx(divergence("in", "out"), rel=0.02)


@pytest.mark.parametrize("tied", [False, True])
def test_a_head_that_is_a_stored_copy_of_the_embedding(tied, monkeypatch):
    def copy(network):
        network.lm_head.weight.copy_(network.model.embed_tokens.weight)

    monkeypatch.setattr("fastops.checkpoints._steps.CHUNK", 1 << 14)  # several runs of rows
    tiny.save_model("in", change=copy, num_hidden_layers=1)
    _configure(tie_word_embeddings=tied)
    Path("sample.txt").write_text(Path("other.txt").read_text()[:64] * 16)
    report = checkpoints.quantize("in", "out.gguf", "q4_0", overrides={"*": "q4_0"}, **SHORT)
    assert "not found" not in str(report)
    found = checkpoints.compare("in", "out.gguf", run=True, text="sample.txt").run
    assert report.calibration.held_out.kl == pytest.approx(found.kl, rel=0.01)


def test_only_one_block_is_in_memory(monkeypatch):
    from transformers.models.llama.modeling_llama import LlamaMLP

    from fastops.checkpoints._calibration.model import Model

    tiny.save_model("in", num_hidden_layers=3)
    models, counts, build, forward = [], set(), Model.__init__, LlamaMLP.forward

    def counting(self, x):
        counts.add(sum(not block.mlp.up_proj.weight.is_meta for block in models[0].blocks))
        return forward(self, x)

    monkeypatch.setattr(Model, "__init__", lambda self, c: models.append(self) or build(self, c))
    monkeypatch.setattr(LlamaMLP, "forward", counting)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    checkpoints.quantize("in", "out", "int4", calibrate=True, tokens=1024)
    assert counts == {1}


def test_a_rounded_embedding_waits_on_the_disk_while_the_blocks_are_rounded(monkeypatch):
    from fastops.checkpoints._calibration.rounder import _Run

    tiny.save_model("in")
    files, round_block = [], _Run._round_block

    def looking(self, block):
        address = self._model.network.get_input_embeddings().weight.data_ptr()
        for line in Path("/proc/self/maps").read_text().splitlines():
            low, high = (int(x, 16) for x in line.split()[0].split("-"))
            if low <= address < high:
                files.append(line.endswith("(deleted)"))
        round_block(self, block)

    monkeypatch.setattr(_Run, "_round_block", looking)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    checkpoints.quantize("in", "out.gguf", "q4_0", **SHORT)
    assert files and all(files)


def test_sensitivity_predicts_the_divergence(monkeypatch):
    from fastops.checkpoints._calibration import model, options, sample, sensitivity
    from fastops.checkpoints._containers.checkpoint import read_checkpoint

    monkeypatch.setattr(sensitivity, "_unpredicted", lambda x: x)  # no feedback cancels this noise
    tiny.save_model("in", "qwen3_moe", num_experts_per_tok=4)
    source, network = read_checkpoint("in"), loaded("in", dtype=torch.float32)
    with model.running():
        runner = model.Model(source)
        tokens = sample.sample_of(runner, options.SampleOptions(None, 4096, 0), None, False)
        matrices = [x for x in source.tensors.values() if len(x.shape) == 2]
        found = sensitivity.sensitivities(runner, matrices, tokens, False)
        p, layer = network(tokens).logits.log_softmax(-1), network.model.layers[0]
        weights = {"model.embed_tokens": network.model.embed_tokens.weight}
        weights["lm_head"] = network.lm_head.weight
        weights["model.layers.0.self_attn.v_proj"] = layer.self_attn.v_proj.weight
        weights["model.layers.0.mlp.experts.1.up_proj"] = layer.mlp.experts.gate_up_proj[1, 128:]
        for name, weight in weights.items():
            weight += (noise := 0.003 * torch.randn_like(weight))
            measured = (p.exp() * (p - network(tokens).logits.log_softmax(-1))).sum(-1).mean()
            weight -= noise
            inputs, outputs = found[f"{name}.weight"]
            predicted = outputs[0] @ noise.square().numpy() @ inputs[0] / 2
            gain = 1 if "embed" in name else sensitivity._AFTER_FEEDBACK
            assert predicted / gain == pytest.approx(measured.item(), rel=0.5), name


def test_sensitivity_leaves_out_what_feedback_cancels():
    def change(network):  # The inputs of o_proj then span only four directions.
        attention = network.model.layers[0].self_attn
        head = attention.v_proj.weight[:4].clone()
        mixing = torch.randn(len(attention.v_proj.weight), 4) / 2
        attention.v_proj.weight.copy_(mixing @ head)
        attention.q_proj.weight.zero_()  # so that all heads attend alike

    from fastops.checkpoints._calibration import model, options, sample, sensitivity
    from fastops.checkpoints._containers.checkpoint import read_checkpoint

    tiny.save_model("in", change=change, num_hidden_layers=1)
    source = read_checkpoint("in")

    def costs():
        with model.running():
            runner = model.Model(source)
            tokens = sample.sample_of(runner, options.SampleOptions(None, 1024, 0), None, False)
            matrices = [x for x in source.tensors.values() if len(x.shape) == 2]
            found = sensitivity.sensitivities(runner, matrices, tokens, False)
        layers = "self_attn.o_proj", "mlp.down_proj"
        return np.array([found[f"model.layers.0.{x}.weight"].outputs.sum() for x in layers])

    with_feedback = costs()
    with mock.patch.object(sensitivity, "_unpredicted", lambda x: x):
        of_few_directions, of_many = with_feedback / costs()
    assert of_few_directions < 0.05 < 0.3 < of_many < 1.1


def _remote_code():
    Path("in/custom.py").write_text("open('ran', 'w')")
    classes = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    write_json("in/config.json", read_json("in/config.json") | {"auto_map": classes})


def _configure(**changes):
    write_json("in/config.json", read_json("in/config.json") | changes)


FAULTS = {
    "is empty": lambda: Path("sample.txt").write_text(" \n"),
    "has 5 tokens": lambda: Path("sample.txt").write_text("short"),
    "not text in UTF-8": lambda: Path("sample.txt").write_bytes(b"\xff\xfe" * 999),
    "tokenizer": lambda: [path.unlink() for path in Path("in").glob("tokenizer*")],
    "no tensor for model.layers.2": lambda: _configure(num_hidden_layers=3),
    "has shape": lambda: _configure(intermediate_size=128),
    "code of its own": lambda: _remote_code() or _configure(model_type="custom"),
    "exists": lambda: Path("out").mkdir() or Path("out/file").touch(),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_gives_one_line_before_any_rounding(words, monkeypatch):
    tiny.save_model("in")
    FAULTS[words]()
    monkeypatch.delattr("fastops.checkpoints._calibration.rounder.Calibrated.calibrate")
    assert_refused("quantize in out --scheme int4 --calibrate --text sample.txt", words)


def test_too_little_memory_is_refused_at_once():
    tiny.save_model("in")
    assert_refused(f"quantize in out --scheme int4 --calibrate --tokens {10**12}", "is free")


def test_code_beside_a_known_model_is_not_run():
    tiny.save_model("in")
    _remote_code()
    names = {"auto_map": {"AutoTokenizer": ["custom.Slow", "custom.Fast"]}}
    write_json("in/tokenizer_config.json", read_json("in/tokenizer_config.json") | names)
    checkpoints.quantize("in", "out", "int4", **SHORT)
    assert not Path("ran").exists()


def test_an_encoder_is_refused():
    from transformers import BertConfig, BertForMaskedLM

    sizes = {"hidden_size": 128, "num_attention_heads": 4, "intermediate_size": 128}
    config = BertConfig(num_hidden_layers=1, vocab_size=288, initializer_range=0.1, **sizes)
    BertForMaskedLM(config).save_pretrained("in")
    tiny.save_tokenizer("in")
    assert_refused("quantize in out --scheme int4 --calibrate", "not a decoder-only")


def test_an_interrupted_run_leaves_nothing(monkeypatch):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    tiny.save_model("in")
    before = sorted(Path().rglob("*"))
    monkeypatch.setattr("fastops.checkpoints._calibration.rounder.divergence", interrupt)
    with pytest.raises(KeyboardInterrupt):
        checkpoints.quantize("in", "out", "int4", **SHORT)
    assert sorted(Path().rglob("*")) == before
