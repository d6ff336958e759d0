"""Puts a program's body, loads and stores into the skeleton in cl/."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from string import Template

from fastops._backends.opencl.devices import Device
from fastops._backends.opencl.emit import Body, constant_tables
from fastops._backends.opencl.geometry import Addressing, Variant, whole_blocks
from fastops._backends.opencl.ports import Operand
from fastops._ir.program import Port, Program


@cache
def read_cl(name: str) -> str:
    installed = files("fastops") / "_cl"
    folder = installed if installed.is_dir() else Path(__file__).parents[3] / "cl"
    return (folder / name).read_text(encoding="utf-8")


def takes_buffer(port: Port, addressing: Addressing) -> bool:
    return addressing.mode != "value" and port.role != "counter"


def private_bytes(program: Program, device: Device, variant: Variant) -> int:
    """An upper bound on the bytes of a work-item's `LANES` arrays, each on its own cache lines."""
    sizes = []
    for port, addressing in zip(program.ports, variant.addressings, strict=True):
        size = 8 if port.role == "struct" else port.lane.size  # a struct stays where it is
        sizes += [size] * (2 if addressing.mode in ("strided", "lanes") else 1)
    for step in program.listing(device.features).walk():
        if step.op in ("fmod", "look_up", "constant_entry"):
            sizes += [step.lane.size] * 2
        elif step.op in ("field", "array", "struct"):
            sizes += [4] * len(step.args)
    return variant.parts * sum(max(size * variant.width, 64) for size in sizes)


def kernel_source(program: Program, device: Device, variant: Variant) -> str:
    listing = program.listing(device.features)
    body = Body(device, variant.width, variant.parts, variant.uniform_ports, program.ports)
    parts = range(variant.parts)
    read = sorted(step.attr for step in listing.walk() if step.op == "input")
    inputs = [
        Operand(i, program.ports[i], variant, part, device)
        for part in parts
        for i in dict.fromkeys(read)
    ]
    body.pairs.ports = {operand.index for operand in inputs if operand.as_words}
    body.write(listing.instructions)
    outputs = [
        (Operand(i, program.ports[i], variant, part, device), result)
        for part in parts
        for i, result in enumerate(listing.results, program.inputs)
    ]
    macros: dict[str, int | str] = {
        "SIDE_BY_SIDE": int(whole_blocks(program, device)),
        "EXCHANGES": int(program.block > 1 and device.exchanges),
        "CROSSES_ROWS": int(variant.crosses_rows),
    }
    if variant.tile:
        macros |= {"TILE_ROWS": variant.tile.rows, "TILE_VECTORS": variant.tile.vectors}
    first, _ = outputs[0]
    if first.addressing.mode == "stream":
        macros |= {"STREAMED_START": first.start, "STREAMED_SIZE": first.port.lane.size}
    unpackings = [operand.unpacking() for operand in inputs]
    inner = "\n        ".join
    return whole_source(
        "map.cl",
        program,
        device,
        variant,
        macros,
        declarations="\n    ".join(operand.declaration() for operand in inputs),
        whole_loads=inner(operand.load(True) for operand in inputs),
        partial_loads=inner(operand.load(False) for operand in inputs),
        body="\n    ".join([*filter(None, unpackings), *body.lines]),
        whole_stores=inner(operand.store(body, value, True) for operand, value in outputs),
        partial_stores=inner(operand.store(body, value, False) for operand, value in outputs),
    )


def whole_source(
    skeleton: str,
    program: Program,
    device: Device,
    variant: Variant,
    own_macros: Mapping[str, int | str],
    **gaps: str,
) -> str:
    """A skeleton with its gaps filled, after the macros and helpers that it needs."""
    pairs = enumerate(zip(program.ports, variant.addressings, strict=True))
    parameters = ", ".join(f"global uchar *data{i}" for i, pair in pairs if takes_buffer(*pair))
    macros = {
        "WIDTH": variant.width,
        "PARTS": variant.parts,
        "RANK": variant.rank,
        "PORTS": len(program.ports),
        "PADDED": int(variant.padded),
        "MISALIGNED": int(variant.misaligned),
        "LAYOUT_BY_VALUE": int(variant.by_value),
        "LAYOUT_SPACE": "private" if variant.by_value else "global",
        **({"CPU_DEVICE": 1} if device.is_pocl_cpu else {}),
        **own_macros,
    }
    steps = list(program.listing(device.features).walk())
    ops = {step.op for step in steps}
    helpers = ["vectors.cl", "access.cl"]
    if variant.tile:
        helpers.append("tiles.cl")
    if "ptx" in device.features:
        helpers.append("nvidia.cl")
    if not device.is_cpu:
        helpers.append("words.cl")
    if ops & {"field", "exchange"}:
        helpers.append("structs.cl")
    if "fmod" in ops:
        helpers.append("fmod.cl")
    defines = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    filled = Template(read_cl(skeleton)).substitute(gaps, parameters=parameters)
    return "\n".join([defines, *map(read_cl, helpers), *constant_tables(steps), filled])
