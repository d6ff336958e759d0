"""vLLM's own loader takes what `quantize` writes, on a CPU. None of its kernels is run."""

from pathlib import Path

import pytest

from fastops import checkpoints

pytestmark = pytest.mark.loaders
OPENS = ("opens", "opens", "")


def trial(name, scheme, **options):
    from tools.architectures import in_vllm, trials

    return trials.run(trials.saved(name, Path.cwd()), "vllm", in_vllm.check, scheme, **options)


@pytest.mark.parametrize("scheme", ["fp8", "fp8_block", "int8", "int4", "mxfp8", "mxfp4", "nvfp4"])
def test_each_scheme(scheme):
    assert trial("Qwen3MoeForCausalLM", scheme, loader="vllm") == OPENS


@pytest.mark.parametrize(
    ("name", "scheme", "options"),
    [
        ("LlamaForCausalLM", "int8", {"dynamic_activations": True}),
        ("LlamaForCausalLM", "int4", {"overrides": {"*.[qkv]_proj": "fp8", "lm_head": "int4"}}),
        ("Gemma2ForCausalLM", "fp8_block", {}),  # k and v have no whole tiles
        ("BertModel", "nvfp4", {"keep": "*.layer.0.*"}),  # vLLM has other names for q, k and v
        ("MixtralForCausalLM", "nvfp4", {"loader": "vllm"}),  # w1 and w3 share a global scale
        ("GraniteMoeForCausalLM", "int4", {}),  # stacked experts stay floats
        ("Llama4ForCausalLM", "int4", {}),  # stacked experts are taken apart
        ("Qwen2MoeForCausalLM", "fp8", {}),  # a shared expert has no dynamic activations
        ("DeepseekV3ForCausalLM", "int8", {"keep": "*.layers.0.*"}),
        ("Qwen3_5MoeForConditionalGeneration", "int4", {}),  # a vision part stays floats
    ],
)
def test_a_class_loads_as_its_dequantized_copy(name, scheme, options):
    assert trial(name, scheme, **options) == OPENS


@pytest.mark.parametrize(
    ("name", "scheme", "options", "status"),
    [
        ("LlamaForCausalLM", "fp8", {"keep": "*.q_proj"}, "raises"),
        ("MixtralForCausalLM", "fp8", {"loader": "transformers"}, "raises"),
        (
            "LlamaForCausalLM",
            "int8",
            {"overrides": {"*.up_proj": "fp8"}, "dynamic_activations": True},
            "misreads",
        ),
    ],
)
def test_the_warnings_still_hold(name, scheme, options, status):
    options = {"loader": "transformers"} | options if status == "misreads" else options
    assert trial(name, scheme, **options)[:2] == (status, status)


def test_a_folder_that_is_fitted_to_a_size():
    from tools.architectures import trials

    source = trials.saved("LlamaForCausalLM", Path.cwd())
    size = checkpoints.quantize(source, "unused", "int4", dry_run=True).target_bytes
    assert trial("LlamaForCausalLM", None, size=size) == OPENS


@pytest.mark.parametrize("name", ["BertForMaskedLM", "Qwen2MoeForCausalLM"])
def test_the_facts_are_what_vllm_gives(name):
    from fastops.checkpoints._architectures.facts import facts_of
    from tools.architectures import from_vllm, tiny, trials

    facts = facts_of(tiny.full_config(name).model_type)
    for key, value in from_vllm.facts_of(trials.saved(name, Path.cwd()), facts).items():
        assert getattr(facts, key) == value, key
