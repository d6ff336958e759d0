"""What transformers and vLLM will do with a quantized folder, judged before it is written."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from fastops._errors import FastopsValueError
from fastops.checkpoints._architectures.model import Model, layer_name
from fastops.checkpoints._containers.checkpoint import Checkpoint
from fastops.checkpoints._containers.tensor import Tensor
from fastops.checkpoints._layouts.layout import WritableLayout
from fastops.checkpoints._recipes import schemes
from fastops.checkpoints._recipes.recipe import Choice, Request
from fastops.checkpoints._report import LOADERS, Status, Verdict, some

NOT_PACKED = "transformers cannot load it packed"  # the reason for which a layer is fp8
_WORST_FIRST: tuple[Status, ...] = ("misreads", "raises", "unsupported", "unverified", "opens")


def is_for_vllm(model: Model, request: Request) -> bool:
    """Whether vLLM's needs count."""
    if not model.checkpoint.is_folder or request.loader == "transformers":
        return False
    return request.loader == "vllm" or bool(model.facts.vllm_classes) or not model.is_known


def rearranged_floats(model: Model, choices: list[Choice]) -> list[str]:
    """The tensors that stay floats, and that transformers stacks, splits or joins as it loads."""
    layers = ((c.tensor.name, model.layer(c.tensor)) for c in choices if not c.layout)
    return [name for name, layer in layers if layer.converted or layer.kind == "expert"]


def partial_tiles(model: Model, tensors: list[Tensor]) -> list[str]:
    """The tensors that vLLM cannot take in fp8_block, as a fused layer's parts need whole tiles."""
    parts = Counter(model.layer(tensor).vllm_name for tensor in tensors)
    return [
        tensor.name
        for tensor, layer in zip(tensors, map(model.layer, tensors), strict=True)
        if layer.vllm_merged or (parts[layer.vllm_name] > 1 and tensor.shape[0] % schemes.TILE)
    ]


def _scheme(layout: WritableLayout | None) -> str:
    if layout is None:
        return "floats"
    return f"int4 in groups of {layout.block}" if layout.name == "int4" else layout.name


def schemes_by_vllm_name(model: Model, choices: list[Choice]) -> dict[str, dict[str, str]]:
    """For each of vLLM's layers, the schemes of its parts, each with the name of one part."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for tensor, layout, *_ in choices:
        if len(tensor.shape) >= 2 and not tensor.name.endswith("bias"):
            found[model.layer(tensor).vllm_name].setdefault(_scheme(layout), layer_name(tensor))
    return found


def trial_of(layout: WritableLayout) -> str:
    """The scheme under which `facts.faults` records a loader's failures for this layout."""
    if not schemes.is_packed(layout):
        return "fp8"
    return "nvfp4" if layout.name in schemes.DECODED_TO_BFLOAT16 else "int4"


def _of_either(model: Model, choices: list[Choice], loader: str) -> Iterator[Verdict]:
    quantized = [(c.tensor, c.layout) for c in choices if c.layout]
    if not model.is_known:
        yield Verdict("unverified", f"fastops does not know the model type {model.type!r}")
    elif names := [t.name for t, _ in quantized if model.layer(t).kind == "unknown"]:
        yield Verdict("unverified", f"{model.type} is not known to have {some(names)}")
    layouts = dict.fromkeys(layout for _, layout in quantized)
    is_float32 = all(
        (model.dtype or tensor.type) == "float32" and layout.name not in schemes.DECODED_TO_BFLOAT16
        for tensor, layout in quantized
    )
    for layout in layouts:
        fault = model.facts.faults.get(f"{loader} {trial_of(layout)}", "")
        if fault and not (fault.endswith("in 16 bits") and is_float32):
            works = [s for s in ("fp8", "int4") if f"{loader} {s}" not in model.facts.faults]
            advice = f"; --scheme {works[0]} loads" if works else ""
            status: Status = "raises" if fault.startswith("raises") else "misreads"
            yield Verdict(status, f"it fails on {model.type} in {layout.name}{advice}")


def _of_transformers(model: Model, choices: list[Choice]) -> Iterator[Verdict]:
    quantized = [(c.tensor.name, model.layer(c.tensor), c.layout) for c in choices if c.layout]
    if names := [n for n, layer, layout in quantized if layer.read and schemes.is_packed(layout)]:
        advice = "--for transformers stores such layers in 8 bits"
        yield Verdict("raises", f"it cannot load {some(names)} packed; {advice}")
    if names := [name for name, layer, _ in quantized if layer.split]:
        yield Verdict("misreads", f"it rearranges {some(names)} as it loads")

    experts = {layout for _, layer, layout in quantized if layer.is_stacked}
    advice = "--set '*.experts.*=fp8' loads"
    if len(set(map(_scheme, experts))) > 1:
        yield Verdict("misreads", f"it decodes all experts by one scheme; {advice}")
    for layout in experts:
        if schemes.is_packed(layout) and (names := rearranged_floats(model, choices)):
            yield Verdict("misreads", f"beside packed experts it drops {some(names)}; {advice}")
        elif layout.name in ("fp8_block", "mxfp8"):
            yield Verdict("raises", f"it cannot decode experts in {layout.name}; {advice}")
        elif layout.name == "nvfp4":
            way = "--set '*.experts.*=int4' loads"
            yield Verdict("misreads", f"it drops the global scales of experts in nvfp4; {way}")
        elif layout.name == "int8" and not schemes.is_packed(layout):
            way = "leave out --dynamic-activations"
            yield Verdict("raises", f"it reads experts in int8 only packed; {way}")
    yield from _of_either(model, choices, "transformers")


def _of_vllm(model: Model, choices: list[Choice], request: Request) -> Iterator[Verdict]:
    if model.is_known and not model.facts.vllm_classes:
        yield Verdict("unsupported", f"it has no model of its own for {model.type}")
        return
    for name, parts in schemes_by_vllm_name(model, choices).items():
        if len(parts) > 1:
            listed = " and ".join(f"{part} ({scheme})" for scheme, part in parts.items())
            # vLLM raises if some parts of a fused layer are floats and others are quantized. It
            # does not notice parts that are quantized in different schemes.
            checked = len(parts) == 2 and "floats" in parts and not name.endswith("*")
            reason = f"it runs {listed} as one layer; give them one scheme"
            yield Verdict("raises" if checked else "misreads", reason)
    advice = "leave out --for transformers"
    for tensor, layout, *_ in choices:
        if not layout:
            continue
        layer = model.layer(tensor)
        if layer.vllm_float:
            yield Verdict("misreads", f"it takes {tensor.name} only as floats; {advice}")
        if not request.dynamic_activations:
            if layout.name == "int8" and not schemes.is_packed(layout):
                way = "--for vllm or --dynamic-activations loads"
                yield Verdict("raises", f"it takes weight-only int8 only packed; {way}")
            if layer.is_expert and layout.name in ("fp8", "fp8_block"):
                if is_for_vllm(model, request):
                    yield Verdict("opens", "it also quantizes the experts' inputs, as it must")
                else:
                    yield Verdict("raises", f"it has no weight-only fp8 for experts; {advice}")
    tiled = [c.tensor for c in choices if c.layout and c.layout.name == "fp8_block"]
    if names := partial_tiles(model, tiled):
        yield Verdict("raises", f"it cannot fuse the tiles of {some(names)}; {advice}")
    yield from _of_either(model, choices, "vllm")
    classes = model.config.get("architectures")
    is_other = isinstance(classes, list) and model.facts.vllm_classes.isdisjoint(map(str, classes))
    if is_other or not model.facts.vllm_tried:
        yield Verdict("unverified", "this class of model was not tried in it")


def verdicts(checkpoint: Checkpoint, choices: list[Choice], request: Request) -> dict[str, Verdict]:
    model = Model(checkpoint)

    def worst(found: Iterator[Verdict]) -> Verdict:
        return min(found, key=lambda v: _WORST_FIRST.index(v.status), default=Verdict("opens"))

    return {
        "transformers": worst(_of_transformers(model, choices)),
        "vllm": worst(_of_vllm(model, choices, request)),
    }


def enforce(found: dict[str, Verdict], loader: str | None) -> list[str]:
    """Refuse what a loader would misread, or what none would open. Returns warnings."""
    wanted = [loader] if loader else list(found)
    usable = [name for name in found if found[name].status in ("opens", "unverified")]
    lines = {name: verdict.sentence(LOADERS[name]) for name, verdict in found.items()}
    misreading = [name for name in wanted if found[name].status == "misreads"]
    if misreading or not set(wanted) & set(usable):
        problems = ". ".join(lines[name] for name in misreading or wanted)
        ways = "".join(f". --for {name} writes for {LOADERS[name]} alone" for name in usable)
        raise FastopsValueError(problems + ways)
    warned = [name for name in found if found[name].status in ("raises", "misreads")]
    if all(found[name].status != "opens" for name in wanted):
        warned += [name for name in wanted if found[name].status == "unverified"][:1]
    return [lines[name] for name in warned]
