"""llm-compressor's methods, on weights alone, as a user would run them on a CPU."""

from pathlib import Path
from typing import Any

PRESETS = {"int4": "W4A16", "nvfp4": "NVFP4A16", "mxfp4": "MXFP4A16"}
METHODS = ("gptq", "awq", "auto-round")
_AUTO_ROUND_TYPES = {"nvfp4": "nv_fp", "mxfp4": "mx_fp"}


def _auto_round(scheme: str, options: dict[str, Any]) -> Any:
    """llm-compressor's modifier for auto-round, extended to 4-bit floats in the weights alone.

    The modifier knows those formats only from presets that also quantize the activations, which
    would make auto-round fit the weights for an error that is not measured here.
    """
    from llmcompressor.modifiers.autoround import AutoRoundModifier

    class WeightsOnlyAutoRoundModifier(AutoRoundModifier):
        def _quant_scheme_to_autoround_config(self, preset: Any) -> dict[str, Any]:
            config = super()._quant_scheme_to_autoround_config(preset)
            return config | {"data_type": _AUTO_ROUND_TYPES[scheme], "act_data_type": "float"}

        def _postprocess_qparams(self, block: Any, registered: Any) -> None:
            for layer in block.modules():
                if scheme == "mxfp4" and hasattr(layer, "scale"):
                    layer.scale = layer.scale.float().exp2()  # auto-round keeps the exponent
            super()._postprocess_qparams(block, registered)

    return (AutoRoundModifier if scheme == "int4" else WeightsOnlyAutoRoundModifier)(**options)


def quantize(
    source: Path, target: Path, scheme: str, method: str, sample: Any, observer: str = ""
) -> None:
    """`sample` has a sequence of tokens in each row. `observer` names a search for the scales."""
    import torch
    from compressed_tensors.quantization import preset_name_to_scheme
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.modifiers.gptq import GPTQModifier
    from llmcompressor.modifiers.quantization import QuantizationModifier
    from llmcompressor.modifiers.transform import AWQModifier
    from llmcompressor.pipelines.cache import IntermediatesCache
    from transformers import AutoModelForCausalLM, AutoTokenizer

    # Most CPUs multiply float32 far faster than bfloat16. On a CPU with bfloat16 instructions, AWQ
    # is faster in the checkpoint's own dtype. auto-round casts each block to bfloat16 on such a
    # CPU, and an MXFP4 block then fails on the float32 inputs of a float32 model.
    keeps_dtype = method != "gptq" and torch.cpu.get_capabilities().get("avx512_bf16")
    dtype = "auto" if keeps_dtype else torch.float32
    model = AutoModelForCausalLM.from_pretrained(source, dtype=dtype)
    preset = preset_name_to_scheme(PRESETS[scheme], ["Linear"])
    if scheme == "int4" and model.config.hidden_size % 128:
        preset.weights.group_size = 64  # as fastops chooses
    if observer:
        preset.weights.observer = observer
    options = {"config_groups": {"weights": preset}, "ignore": ["lm_head"]}
    if method == "awq":
        # AWQ pins memory for a GPU, which raises where there is none.
        if not torch.accelerator.is_available():
            IntermediatesCache.pin_memory = lambda self, batch: None
        recipe = [AWQModifier(), QuantizationModifier(**options)]
    elif method == "auto-round":
        recipe = [_auto_round(scheme, options)]
    else:
        recipe = [GPTQModifier(**options)]
    columns = {"input_ids": sample.tolist(), "attention_mask": torch.ones_like(sample).tolist()}
    oneshot(
        model=model,
        processor=AutoTokenizer.from_pretrained(source),
        recipe=recipe,
        dataset=Dataset.from_dict(columns),
        num_calibration_samples=len(sample),
        max_seq_length=sample.shape[1],
        batch_size=1 if method == "auto-round" else 4,  # auto-round makes batches of its own
        output_dir=str(target),
    )


def quantize_without_data(source: Path, target: Path, scheme: str) -> None:
    from llmcompressor import model_free_ptq

    ignore = ["lm_head", "model.embed_tokens"]
    model_free_ptq(str(source), str(target), PRESETS[scheme], ignore=ignore, device="cpu")
