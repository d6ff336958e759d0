"""Finds the quantized layers of a checkpoint, and the layout of each.

Names and types tell the layout. The maker's config adds what they cannot, such as a tile's size.
Whatever is not understood is refused, since a guess would ruin the model in silence.
"""

import math
from typing import Any

import numpy as np

from fastops._errors import FastopsValueError
from fastops.checkpoints._containers.checkpoint import Checkpoint, configs_in
from fastops.checkpoints._containers.folder import Json, parse_json
from fastops.checkpoints._containers.gguf_file import GGUF
from fastops.checkpoints._containers.tensor import FLOATS, Shape, Tensor
from fastops.checkpoints._layouts import companions
from fastops.checkpoints._layouts.adapters import adapted
from fastops.checkpoints._layouts.affine import Awq, Gptq, Packed, Scaled
from fastops.checkpoints._layouts.bitsandbytes import FourBit, Int8Rows
from fastops.checkpoints._layouts.blocks import GgufBlocks, GptOss, Mx, Nvfp4
from fastops.checkpoints._layouts.companions import module_of
from fastops.checkpoints._layouts.layout import Layer, Layout, ceil_divide
from fastops.checkpoints._layouts.leftovers import dropped_tensors
from fastops.checkpoints._layouts.refusals import missing_part, unknown_layout
from fastops.checkpoints._layouts.settings import first_unknown, values_of

_AWQ = ("awq", "auto_awq", "gemm")
# The names of GPTQ's layout, each with the amount to add to its stored zero points.
_ZERO_OFFSETS = {"gptq": 1, "auto_gptq": 1, "gptq_v2": 0, "gptqmodel": 0, "auto_round": 0}
_FOUR_BIT_STATE = ".quant_state.bitsandbytes__"  # followed by nf4 or fp4


def _is_size(value: Any) -> bool:
    return type(value) is int and value > 0


def _squeezed(shape: Shape) -> Shape:
    return tuple(n for n in shape if n != 1)


class _Finder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._tensors = checkpoint, checkpoint.tensors
        self._config = checkpoint.quantization
        self.used: set[str] = set()  # tensors that describe layers, but are no parts of them

    def unknown(self, what: str) -> FastopsValueError:
        return unknown_layout(self._checkpoint, what)

    def _lacks(self, what: str) -> FastopsValueError:
        return missing_part(self._checkpoint, what)

    def _get(self, name: str, least_axes: int = 0) -> Tensor:
        if name not in self._tensors:
            raise self._lacks(name)
        tensor = self._tensors[name]
        if len(tensor.shape) < least_axes or not tensor.size:
            raise self.unknown(f"{name} has shape {tensor.shape}")
        return tensor

    def _json_in(self, name: str) -> Json:
        if (tensor := self._get(name)).nbytes > 1 << 20:
            raise self.unknown(f"{name} is past the limit of 1 MiB")
        self.used.add(name)
        return parse_json(tensor.read_all().tobytes(), name)

    def check_config(self) -> None:
        for described in self._checkpoint.quantization_settings():
            if problem := first_unknown(described):
                raise self.unknown(problem)
        # ComfyUI's other formats have ModelOpt's names, but not its order of bytes.
        notes = [self._json_in(name) for name in self._tensors if name.endswith("comfy_quant")]
        if text := (self._checkpoint.metadata or {}).get("_quantization_metadata"):
            notes.append(parse_json(text, "_quantization_metadata"))
        for format in (format for note in notes for format in values_of("format", note)):
            if not str(format).startswith("float8"):
                raise self.unknown(f"ComfyUI's {format}")

    def _layer(self, name: str, shape: Shape, layout: Layout, **found: Tensor | None) -> Layer:
        """Build a layer and check its parts. Those not in `found` have the names fastops writes."""
        tensors = {}
        for role, part in layout.parts(shape).items():
            tensors[role] = tensor = found.get(role) or self._get(name + part.suffix)
            if role == "shape":
                continue  # any type of integer will do
            typed = tensor.type in FLOATS if part.dtype is None else tensor.dtype == part.dtype
            if not typed or _squeezed(tensor.shape) != _squeezed(part.shape):
                raise self.unknown(
                    f"{tensor.name} is {tensor.type} {tensor.shape}, but {layout.name} of shape"
                    f" {shape} needs {np.dtype(part.dtype or 'float16')} {part.shape}"
                )
        return Layer(name, shape, layout, tensors)

    def _group(self, width: int, scale: Tensor, groups: int) -> int:
        """The size of a group. Only the config can tell it if a row's last group is short."""
        stated = (size for size in values_of("group_size", self._config) if _is_size(size))
        if fitting := sorted({size for size in stated if ceil_divide(width, size) == groups}):
            return width // groups if width / groups in fitting else int(fitting[0])
        if width % groups:
            raise self.unknown(f"{scale.name} has {groups} groups for rows of {width}")
        return width // groups

    def _order(self, name: str, width: int, group: int) -> Tensor | None:
        """The tensor that gives each column's group; None if the groups are in the usual order."""
        if name not in self._tensors:
            return None
        self.used.add(name)
        tensor = self._get(name)
        groups = tensor.read_all()
        if np.array_equal(groups, np.arange(width) // group) or (groups == -1).all():
            return None
        if not 0 <= groups.min() <= groups.max() < ceil_divide(width, group):
            raise self.unknown(f"{name} names groups that do not exist")
        return tensor

    def _tile(self, codes: Tensor, scale: Tensor) -> tuple[int, int]:
        *outer, height, width = codes.shape
        grid = scale.shape[len(outer) :]
        for key in ("weight_block_size", "block_structure"):
            for tile in values_of(key, self._config):
                valid = isinstance(tile, list) and len(tile) == 2 and all(map(_is_size, tile))
                if valid and grid == (ceil_divide(height, tile[0]), ceil_divide(width, tile[1])):
                    return tile[0], tile[1]
        if math.prod(grid) == 1:
            return 0, 0
        if grid in ((height,), (height, 1)):
            return 1, 0
        if len(grid) == 2 and grid[0] == height:
            return 1, self._group(width, scale, grid[1])
        raise self.unknown(
            f"no weight_block_size in config.json fits {scale.name}, of shape {scale.shape}, to"
            f" a weight of shape {codes.shape}"
        )

    def _scaled(self, codes: Tensor, scale: Tensor) -> Layer:
        name, shape = codes.name, codes.shape
        if codes.type in ("int8", "F4") and not scale.name.endswith(("_scale", "scale_weight")):
            return self._deepseek_fp4(codes, scale)
        if scale.type == "uint8":
            return self._layer(name, shape, Mx(8), scale=scale)
        if scale.type not in FLOATS:
            raise self.unknown(f"{scale.name} is {scale.type}")
        asymmetric = f"{name}_zero_point" in self._tensors or self._asymmetric()
        layout = Scaled(codes.dtype, self._tile(codes, scale), scale.dtype, asymmetric)
        return self._layer(name, shape, layout, scale=scale)

    def _deepseek_fp4(self, codes: Tensor, scale: Tensor) -> Layer:
        """DeepSeek-V4's experts are MXFP4 under the names of its FP8 layers."""
        configs = [self._config, *configs_in(self._checkpoint.config or {})]
        stated = codes.packing or any(config.get("expert_dtype") == "fp4" for config in configs)
        if not stated or scale.type not in ("float8_e8m0fnu", "uint8"):
            raise self.unknown(f"{codes.name} is {codes.type} under an fp8 layer's scale")
        *outer, width = codes.unpacked_shape
        if not codes.packing:
            width *= 2
        data = codes._replace(shape=(*outer, width // 2), dtype=np.dtype(np.uint8), packing=None)
        exponents = scale._replace(dtype=np.dtype(np.uint8))
        return self._layer(codes.name, (*outer, width), Mx(4), codes=data, scale=exponents)

    def _asymmetric(self) -> bool:
        """Whether the config promises a zero point for every layer."""
        weights = [w for w in values_of("weights", self._config) if isinstance(w, dict)]
        return bool(weights) and all(w.get("symmetric") is False for w in weights)

    def _packed(self, name: str, codes: Tensor) -> Layer:
        scale = self._get(f"{name}_scale", least_axes=2)
        # Packed floats are bytes, and packed integers are words.
        kinds = {
            str(w.get("type")) for w in values_of("weights", self._config) if isinstance(w, dict)
        }
        if kinds == ({"int"} if codes.type == "uint8" else {"float"}):
            raise self.unknown(f"{codes.name} is {codes.type}, but holds {kinds.pop()} codes")
        if codes.type == "uint8":
            shape = (*codes.shape[:-1], 2 * codes.shape[-1])
            return self._layer(name, shape, Mx(4) if scale.type == "uint8" else Nvfp4())
        stated = self._get(f"{name}_shape")
        if stated.shape != (len(codes.shape),) or stated.dtype.kind != "i":
            raise self.unknown(f"{stated.name} does not hold the shape of {codes.name}")
        shape = tuple(stated.read_all().tolist())
        if min(shape) <= 0:
            raise self.unknown(f"{stated.name} holds {shape}")
        widths = [*filter(_is_size, values_of("num_bits", self._config)), 4, 8, 2]
        bits = next((b for b in widths if ceil_divide(shape[-1] * b, 32) == codes.shape[-1]), 0)
        if bits not in (2, 4, 8) or scale.type not in FLOATS:
            raise self.unknown(f"{codes.name} is not of 2, 4 or 8 bits under float scales")
        group = self._group(shape[-1], scale, scale.shape[-1])
        order = self._order(f"{name}_g_idx", shape[-1], group)
        asymmetric = f"{name}_zero_point" in self._tensors or self._asymmetric()
        return self._layer(name, shape, Packed(bits, group, scale.dtype, asymmetric, bool(order)))

    def _gptq_or_awq(self, module: str, codes: Tensor) -> Layer:
        scale, zero = (self._get(module + leaf, least_axes=2) for leaf in ("scales", "qzeros"))
        config, (groups, height) = self._config, scale.shape[-2:]
        if not config:
            raise self._lacks("a config.json to say which kind of GPTQ or AWQ it is")
        keys = ("packing_format", "checkpoint_format", "version", "format", "quant_method")
        kinds = (str(config[key]).lower() for key in keys if config.get(key))
        default = "awq" if "w_bit" in config else "gptq"  # before there was a quant_method
        kind = next(kinds, default).removeprefix("auto_round:")
        bits = zero.shape[-1] * 32 / height
        layout: Layout
        if kind in _AWQ and bits == 4:
            width, order = codes.shape[0], None
            layout = Awq(4, self._group(width, scale, groups))
        elif kind in _ZERO_OFFSETS and bits in (2, 4, 8):
            width = codes.shape[0] * 32 // int(bits)
            group = self._group(width, scale, groups)
            order = self._order(f"{module}g_idx", width, group)
            # AutoGPTQ's kernels add the offset to each zero point. Later makers apply it to whole
            # packed words, so that one zero point can borrow from its neighbour.
            borrows = "gptqmodel" in str(config.get("meta")) or "autoround_version" in config
            layout = Gptq(int(bits), group, _ZERO_OFFSETS[kind], bool(order), borrows)
        else:
            raise self.unknown(f"{codes.name} is {kind} of {bits:g} bits")
        found = {"codes": codes, "scale": scale, "zero": zero, "groups": order}
        return self._layer(f"{module}weight", (height, width), layout, **found)

    def _four_bit(self, name: str, kind: str) -> Layer:
        state, codes = self._json_in(name + _FOUR_BIT_STATE + kind), self._get(name)
        shape, size = state.get("shape"), state.get("blocksize", 0)
        nested, offset = state.get("nested_blocksize", 0), state.get("nested_offset", 0.0)
        shaped = isinstance(shape, list) and len(shape) >= 2 and all(map(_is_size, shape))
        sized = _is_size(size) and size % 64 == 0 and (nested == 0 or _is_size(nested))
        if not (
            shaped and sized and isinstance(offset, float) and state.get("quant_type", kind) == kind
        ):
            raise self.unknown(f"{name}{_FOUR_BIT_STATE}{kind} holds {state}")
        self.used.add(f"{name}.quant_map")
        # The bytes may be stored under any type.
        data = codes._replace(shape=(codes.nbytes,), dtype=np.dtype(np.uint8))
        layout = FourBit(kind, size, nested, offset)
        return self._layer(name, tuple(state["shape"]), layout, codes=data)

    def _int8_rows(self, codes: Tensor, module: str) -> Layer:
        order = self._tensors.get(f"{module}weight_format")
        if order and (order.nbytes > 8 or order.read_all().any()):
            raise self.unknown(f"{order.name} names an order of tiles for one kind of GPU")
        return self._layer(codes.name, codes.shape, Int8Rows(), scale=self._get(f"{module}SCB"))

    def layer_of(self, tensor: Tensor) -> Layer | None:
        """The layer whose codes are `tensor`, if there is one."""
        name, shape, module = tensor.name, tensor.shape, module_of(tensor.name)
        for kind in ("nf4", "fp4"):
            if name + _FOUR_BIT_STATE + kind in self._tensors:
                return self._four_bit(name, kind)
        if not companions.may_be_codes(tensor):
            return None
        if name.endswith("_packed"):
            return self._packed(name.removesuffix("_packed"), self._get(name))
        if name == f"{module}qweight":
            return self._gptq_or_awq(module, self._get(name))
        if name.endswith("_blocks") and tensor.type == "uint8" and len(shape) >= 3:
            *outer, height, blocks, _ = shape
            return self._layer(
                name.removesuffix("_blocks"), (*outer, 32 * blocks, height), GptOss()
            )
        if tensor.type == "uint8" and f"{name}_scale_2" in self._tensors:
            found = {"codes": tensor, "global": self._get(f"{name}_scale_2")}
            return self._layer(name, (*shape[:-1], 2 * shape[-1]), Nvfp4(divides=False), **found)
        scales = [f"{name}_scale", f"{name}_scale_inv"]
        if name == f"{module}weight":
            if f"{module}SCB" in self._tensors:
                return self._int8_rows(self._get(name), module)
            scales.append(f"{module}scale_weight")
            if self._config.get("quant_method") == "fp8":
                scales.append(f"{module}scale")  # DeepSeek's own name
        if scale := next(filter(self._tensors.__contains__, scales), None):
            if tensor.type == "uint8":
                raise self._lacks(f"{name}_scale_2")
            return self._scaled(self._get(name), self._get(scale))
        return None


def find_layers(checkpoint: Checkpoint) -> tuple[list[Layer], set[str]]:
    """The layers, and the names of all the tensors that they replace."""
    if checkpoint.container is GGUF:
        packed = [tensor for tensor in checkpoint.tensors.values() if tensor.packing]
        layers = [Layer(t.name, t.unpacked_shape, GgufBlocks(t.type), {"codes": t}) for t in packed]
        return layers, {layer.name for layer in layers}
    finder = _Finder(checkpoint)
    finder.check_config()
    layers = list(filter(None, map(finder.layer_of, checkpoint.tensors.values())))
    layers = adapted(checkpoint, layers)
    used = finder.used | {tensor.name for layer in layers for tensor in layer.tensors.values()}
    return layers, used | dropped_tensors(checkpoint, layers, used)
