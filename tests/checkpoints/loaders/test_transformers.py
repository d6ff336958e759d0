"""transformers loads and runs what `quantize` writes."""

from pathlib import Path

import pytest
import torch

from tests.checkpoints import smollm
from tests.checkpoints.loaders.models import assert_same_weights, load_model, save_tiny
from tests.checkpoints.support import load, run

pytestmark = pytest.mark.loaders
# The most KL divergence from the original. A misread layer gives several.
SCHEMES = {"fp8": 0.03, "fp8_block": 0.03, "int8": 0.01, "mxfp8": 0.03}
SCHEMES |= {"int4": 0.45, "mxfp4": 0.6, "nvfp4": 0.3}
TOKENS = torch.arange(32)[None]


def predictions(model):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model.name_or_path)
    tokens = tokenizer(smollm.TEXT[:600], return_tensors="pt").input_ids
    with torch.inference_mode():
        return model.to(torch.float32)(tokens).logits[0].log_softmax(-1)


@pytest.fixture(scope="module")
def divergence():
    p = predictions(load_model(smollm.folder()))
    return lambda model: (p.exp() * (p - predictions(model))).sum(-1).mean().item()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_smollm(scheme, divergence):
    run(f"quantize {smollm.folder()} out --scheme {scheme}")
    run("dequantize out back")
    model = load_model("out")
    assert_same_weights(load_model("back"), model)
    assert 0 < divergence(model) < SCHEMES[scheme]


def test_calibration_on_a_short_sample(divergence):
    Path("text.txt").write_text(smollm.IMPORTANCE_TEXT, encoding="utf-8")
    run(f"quantize {smollm.folder()} out --scheme int4 --calibrate --text text.txt --tokens 2048")
    run(f"quantize {smollm.folder()} plain --scheme int4")
    assert divergence(load_model("out")) < 0.6 * divergence(load_model("plain"))


def assert_runs_as_dequantized(path):
    """As a user loads it, with no options."""
    from transformers import AutoModelForCausalLM

    run(f"dequantize {path} back")
    back = load_model("back")
    assert_same_weights(back, load_model(path))
    found = AutoModelForCausalLM.from_pretrained(path)(TOKENS).logits
    expected = back(TOKENS).logits
    assert (found - expected).norm() < 0.1 * expected.norm()  # activations may be quantized


@pytest.mark.parametrize(
    "options",
    [
        "--scheme nvfp4 --set '*.self_attn.*=fp8' --set lm_head=int4 --keep *.down_proj",
        "--scheme fp8 --dynamic-activations",
        "--scheme fp8_block --dynamic-activations",
        "--scheme int8 --dynamic-activations",
    ],
)
def test_options(options):
    save_tiny("in", max_shard_size="100KB")
    run(f"quantize in out {options}")
    assert_runs_as_dequantized("out")


@pytest.mark.parametrize("model_type", ["mixtral", "qwen2_moe"])
@pytest.mark.parametrize(
    "options", ["fp8", "int8", "int4", "mxfp4", "nvfp4 --set '*.experts.*=int4'"]
)
def test_a_mixture_of_experts(model_type, options):
    save_tiny("in", model_type)
    result = run(f"quantize in out --scheme {options}")
    assert "expert router" in result.stdout and not result.stderr
    assert_runs_as_dequantized("out")


def test_stacked_experts():
    save_tiny("in", "qwen3_moe", save_original_format=False)
    assert "model.layers.0.mlp.experts.gate_up_proj" in load("in")
    run("quantize in out --scheme int8")
    assert_runs_as_dequantized("out")
    found, expected = (load_model(path).model.layers[0].mlp.experts for path in ("out", "in"))
    torch.testing.assert_close(found.gate_up_proj, expected.gate_up_proj, atol=1e-3, rtol=0)


@pytest.mark.parametrize("scheme", ["fp8_block", "mxfp8", "int8 --dynamic-activations"])
def test_the_warning_about_experts_still_holds(scheme):
    save_tiny("in", "mixtral")
    assert "transformers will raise" in run(f"quantize in out --scheme {scheme}").stderr
    with pytest.raises(RuntimeError):
        load_model("out")


def test_the_refusal_of_experts_still_holds():
    save_tiny("in", "mixtral")
    assert "compute something else" in run("quantize in out --scheme nvfp4 --for vllm").stderr
    with pytest.raises(AssertionError):
        assert_runs_as_dequantized("out")


def trial(name, scheme, dtype=torch.bfloat16, variant=0, **options):
    from tools.architectures import in_transformers, trials

    source = trials.saved(name, Path.cwd(), dtype=dtype, variant=variant)
    return trials.run(
        source, "transformers", in_transformers.Check(name, source), scheme, **options
    )


# Each class stands for one way in which a model can be misread.
CLASSES = [
    "DistilBertForMaskedLM",  # a tied head that is not called lm_head
    "AlbertForMaskedLM",  # layers that are used many times
    "PhimoeForCausalLM",  # a router that is a Linear, and is renamed
    "ViTForImageClassification",  # every layer is renamed
    "Llama4ForCausalLM",  # experts that are stacked and transposed
    "Qwen3VLMoeForConditionalGeneration",  # stacked experts that must stay so, and a vision part
    "LlavaForConditionalGeneration",  # parts whose prefixes are renamed
    "T5ForConditionalGeneration",  # no layer loads packed
    "MambaForCausalLM",  # some layers do not load packed
    "Zamba2ForCausalLM",  # layers that share their weights
    "DeepseekV3ForCausalLM",  # shared experts beside the routed ones
    "Wav2Vec2ForCTC",  # speech
]


@pytest.mark.parametrize("scheme", ["fp8", "int4"])
@pytest.mark.parametrize("name", CLASSES)
def test_a_class_loads_as_its_dequantized_copy(name, scheme):
    assert trial(name, scheme) == ("opens", "opens", "")


@pytest.mark.parametrize(
    ("name", "scheme", "options"),
    [
        ("LlamaForCausalLM", "nvfp4", {"dtype": torch.float16}),
        ("OPTForCausalLM", "mxfp4", {"dtype": torch.float32, "variant": 1}),
        ("BertForMaskedLM", "mxfp8", {"dtype": torch.float32}),
        ("T5ForConditionalGeneration", "int8", {"dtype": torch.float16, "variant": 1}),
        ("ViTForImageClassification", "int4", {"keep": "*.layer.0.*"}),
        ("SwinForImageClassification", "fp8", {"keep": "*.layers.1.*"}),
        ("OlmoHybridForCausalLM", "int4", {}),  # transformers joins its convolutions as it loads
        ("MixtralForCausalLM", "int4", {"keep": "*.experts.*"}),
        ("DeepseekV3ForCausalLM", "fp8", {"overrides": {"*.experts.*": "int4"}}),
    ],
)
def test_other_types_and_options(name, scheme, options):
    assert trial(name, scheme, **options) == ("opens", "opens", "")


def test_a_class_that_no_scheme_loads_is_refused():
    assert trial("Dinov2ForImageClassification", "fp8").foreseen == "refused"


def test_the_warning_about_packed_layers_still_holds():
    assert trial("FalconForCausalLM", "int4")[:2] == ("raises", "raises")


@pytest.mark.parametrize("model_type", ["vit", "phimoe", "llama4_text", "mamba", "dinov2"])
def test_the_facts_are_what_transformers_gives(model_type):
    from fastops.checkpoints._architectures.facts import facts_of
    from tools.architectures import from_transformers, tiny

    names = [name for name, of in tiny.all_classes().items() if of == model_type]
    for key, value in from_transformers.facts_of(names).items():
        assert getattr(facts_of(model_type), key) == value, key
