"""Loads a quantized folder by vLLM's loader, and decodes the parameters as its kernels would."""

import torch

from tools.architectures import vllm_on_cpu
from tools.architectures.trials import MisreadError, relative_error

_FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def _codes(packed, width):
    data = packed.contiguous().view(torch.uint8)
    if data.shape[-1] >= width:
        return data[..., :width].float() - 128
    nibbles = torch.stack([data & 15, data >> 4], -1).flatten(-2).long()
    return _FP4[nibbles] if packed.dtype == torch.uint8 else nibbles - 8.0


def _decoded(parameters, name, shape):
    """The weight that `name` stands for. vLLM keeps one global scale for a fused layer."""
    scale = parameters.get(f"{name}_scale")
    values = parameters.get(f"{name}_packed", parameters.get(name))
    if scale is None:
        return values
    is_packed = values.dtype in (torch.int32, torch.uint8)
    values = _codes(values, shape[-1]) if is_packed else values.float()
    scale = torch.exp2(scale.float() - 127) if scale.dtype == torch.uint8 else scale.float()
    if scale.shape[-2] == values.shape[-2]:
        scale = scale.repeat_interleave(values.shape[-1] // scale.shape[-1], -1)
    else:
        scale = scale.repeat_interleave(128, -2).repeat_interleave(128, -1)
    values = values * scale[..., : values.shape[-2], : values.shape[-1]]
    if (divisor := parameters.get(f"{name}_global_scale")) is not None:
        divisor = divisor.reshape(*values.shape[:-2], -1).nan_to_num().amax(-1)
        values = values / divisor[..., None, None]
    return values


def check(quantized, copy):
    found = dict(vllm_on_cpu.load(quantized).named_parameters(remove_duplicate=False))
    for name, x in vllm_on_cpu.load(copy).named_parameters():
        if x.ndim < 2 or x.is_meta or not x.is_floating_point() or x.isnan().all():
            continue
        values = _decoded(found, name, x.shape)
        if values is None or values.shape != x.shape:
            raise MisreadError(f"{name} is missing, or has another shape")
        filled = ~x.isnan()  # vLLM pads some weights
        if not relative_error(values.float()[filled], x[filled]) < 0.006:
            raise MisreadError(f"{name} differs")
