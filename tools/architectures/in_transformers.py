"""Loads a quantized folder in transformers as a user does, beside its dequantized copy."""

import functools

import torch
import transformers

from tools.architectures.trials import MisreadError, NoModelError, relative_error


def _inputs(model):
    config, generator = model.config, torch.Generator().manual_seed(0)
    size = getattr(config, "image_size", 64)
    size = [size, size] if isinstance(size, int) else size
    shapes = {
        "pixel_values": lambda: (getattr(config, "num_channels", 3), *size),
        "input_values": lambda: (2000,),
        "input_features": lambda: (config.num_mel_bins, 2 * config.max_source_positions),
    }
    inputs = {"input_ids": torch.arange(5, 13)[None]}
    if model.main_input_name in shapes:
        values = torch.randn(1, *shapes[model.main_input_name](), generator=generator)
        inputs = {model.main_input_name: values.to(model.dtype)}
    if config.is_encoder_decoder and model.can_generate():
        inputs["decoder_input_ids"] = torch.arange(5, 8)[None]
    return inputs


def _output(model):
    """`forward` is called directly, which passes by any hook on the whole model."""
    torch.manual_seed(0)
    return model.forward(**_inputs(model))[0]


class Check:
    """Raises where the float model loads and runs, and the quantized one does not."""

    def __init__(self, name, source):
        self._class = getattr(transformers, name)
        self._original, self._problems = self._load(source)
        try:
            with torch.no_grad():
                self.runs = bool(_output(self._original).isfinite().all())
        except Exception:
            self.runs = False  # it needs other inputs, so only its weights are compared

    def _load(self, path):
        torch.manual_seed(0)
        model, found = self._class.from_pretrained(path, output_loading_info=True)
        return model, {*found["missing_keys"], *found["unexpected_keys"]}

    def __call__(self, quantized, copy):
        (model, problems), (expected, _) = self._load(quantized), self._load(copy)
        if problems - self._problems:
            raise MisreadError(f"missing or unexpected: {sorted(problems - self._problems)[:3]}")
        found = dict(model.named_parameters(remove_duplicate=False))
        originals = dict(self._original.named_parameters())
        for name, x in expected.named_parameters():
            if x.ndim < 2 or name in self._problems:
                continue
            if not relative_error(x, originals[name]) < 0.2:
                raise MisreadError(f"the dequantized {name} is far from the original")
            if name in found and not relative_error(found[name], x) < 0.01:
                raise MisreadError(f"{name} differs")
        # Activations may be quantized too.
        if self.runs and not (error := relative_error(_output(model), _output(expected))) < 0.1:
            raise MisreadError(f"the outputs differ by {error:.2g}")


@functools.lru_cache(maxsize=1)
def check_of(name, source):
    try:
        return Check(name, source)
    except Exception as error:
        raise NoModelError(repr(error)[:200]) from error
