"""`quantize`: source -> transforms -> rounder -> layout -> sink.

The target's container decides the recipe, which chooses a layout for each tensor.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

from fastops._errors import FastopsValueError
from fastops._settings import one_of, whole_number
from fastops._staging import check_free
from fastops.checkpoints._calibration.entry import Calibrator
from fastops.checkpoints._calibration.options import calibration_options
from fastops.checkpoints._containers.checkpoint import Checkpoint, PathLike, read_checkpoint
from fastops.checkpoints._containers.gguf_file import GGUF
from fastops.checkpoints._containers.npy_file import NPY
from fastops.checkpoints._dry_run import planned
from fastops.checkpoints._encoding import steps_of
from fastops.checkpoints._layouts import companions
from fastops.checkpoints._planning import Planner
from fastops.checkpoints._recipes import compressed_tensors, llama_cpp
from fastops.checkpoints._recipes.recipe import Request
from fastops.checkpoints._report import LOADERS, Report
from fastops.checkpoints._rounding import Nearest
from fastops.checkpoints._size.fitting import bytes_of_size
from fastops.checkpoints._steps import matching
from fastops.checkpoints._target import Target
from fastops.checkpoints._transforms import for_target
from fastops.checkpoints._writer import write


def _check_source(checkpoint: Checkpoint) -> None:
    path, tensors = checkpoint.path, checkpoint.tensors.values()
    if checkpoint.container is NPY:
        raise FastopsValueError(f"{path} has no place for scales; convert it to .safetensors")
    if names := companions.quantized_names(checkpoint):
        raise FastopsValueError(f"{path} is already quantized ({names[0]}); dequantize it first")
    if names := [t.name for t in tensors if companions.is_coded_weight(t) and companions.is_fp8(t)]:
        raise FastopsValueError(
            f"{path} is already in fp8 ({names[0]}); convert it to bfloat16 first"
        )


def _check_loader(checkpoint: Checkpoint, loader: str | None) -> None:
    if loader is None:
        return
    one_of("the loader", loader, tuple(LOADERS))
    if (loader == "llama.cpp") != (checkpoint.container is GGUF):
        raise FastopsValueError(
            f"--for {loader} does not suit this target: llama.cpp takes a .gguf file, and"
            " transformers and vLLM take a folder"
        )
    if loader != "llama.cpp" and not checkpoint.is_folder:
        raise FastopsValueError(f"--for {loader} needs a model folder, not a lone file")


def _checked_schemes(checkpoint: Checkpoint, names: Iterable[str]) -> list[str]:
    """In lower case, since llama.cpp spells its mixes in capitals."""
    recipe = llama_cpp if checkpoint.container is GGUF else compressed_tensors
    kind = "a folder" if checkpoint.is_folder else f"a {checkpoint.container.suffix} file"
    lowered = [name.lower() if isinstance(name, str) else name for name in names]
    for name in lowered:
        one_of(f"the scheme for {kind}", name, recipe.SCHEMES)
    return lowered


def quantize(
    source: PathLike,
    target: PathLike,
    scheme: str | None = None,
    *,
    size: int | str | None = None,
    keep: Iterable[str] = (),
    overrides: Mapping[str, str] | None = None,
    importance: PathLike | None = None,
    calibrate: bool = False,
    text: PathLike | None = None,
    tokens: int | None = None,
    seed: int | None = None,
    group_size: int | None = None,
    dynamic_activations: bool = False,
    loader: str | None = None,
    dry_run: bool = False,
    force: bool = False,
    progress: bool = False,
) -> Report:
    """Quantize a checkpoint for transformers, vLLM or llama.cpp, and return the report.

    source: a model folder, a .safetensors file, a .gguf file or "hf://OWNER/NAME", of floats. It
        is never written.
    target: of the same kind, or a .gguf file for a folder. It appears whole or not at all.
    scheme: for a folder or a .safetensors file, "fp8", "fp8_block", "int8", "int4", "mxfp8",
        "mxfp4" or "nvfp4", in compressed-tensors' layouts. For a .gguf file, a GGUF format of
        `quantize_blocks`, such as "q8_0", or one of llama.cpp's mixes, such as "q4_k_m".
    size: in place of `scheme`, the most bytes that the target's files of tensors may take, as a
        number or a text such as "4.5GB". Each tensor gets the format that makes the total error
        least.
    keep: globs of more tensors to leave as they are.
    overrides: another scheme for the tensors that each glob matches. The last match counts.
    importance: llama.cpp's imatrix file, or a .safetensors file with one vector under each
        weight's name. The scales then favour the inputs that matter.
    calibrate: run the model on a sample, and have later weights and layers make up for the errors
        of earlier ones. It needs the `calibrate` extra, and takes the place of `importance`.
    text: a file in UTF-8 to take the sample from. By default the model writes its own.
    tokens: the size of the sample; 16,384 by default.
    seed: decides the sample; 0 by default.
    group_size: the weights under one scale of "int4". By default it is the largest of 128, 64
        and 32 that divides the rows.
    dynamic_activations: for "fp8", "fp8_block" and "int8", tell the loader to quantize each
        layer's inputs as it runs, so that it can multiply in 8 bits.
    loader: "transformers" or "vllm", to write a folder for that loader alone. By default a
        result that either would misread is refused.
    dry_run: make every choice and report it, but write nothing.
    force: replace the target if it exists. A folder is replaced only if it is a checkpoint.
    progress: show a bar on standard error, if that is a terminal.
    """
    if (scheme is None) == (size is None):
        raise FastopsValueError("quantize needs either a scheme (--scheme) or a size (--size)")
    limit = None if size is None else bytes_of_size(size)
    sample = calibration_options(calibrate, text, tokens, seed)
    if sample and importance:
        raise FastopsValueError("--calibrate measures the importance itself; drop --importance")
    original, overrides = read_checkpoint(source), overrides or {}
    _check_source(original)
    compressed_tensors.check_library(original)
    place = Target(original, target, force, [Path(x) for x in (importance, text) if x])
    calibrator = Calibrator(original, sample, place, progress) if sample else None
    checkpoint = for_target(original, place)
    if place.container is NPY:
        place.check_same_kind()
    _check_loader(checkpoint, loader)
    if scheme is None:  # the widest scheme shows which tensors can be quantized at all
        scheme = "q8_0" if place.container is GGUF else "int8"
    main, *others = _checked_schemes(checkpoint, [scheme, *overrides.values()])
    if group_size is not None:
        group_size = whole_number("the group size", group_size, 1)
        if "int4" not in (main, *others) and (limit is None or place.container is GGUF):
            raise FastopsValueError(f"only int4 takes a group size; {main} has its own")
    compressed_tensors.check_activations(main if limit is None else "", dynamic_activations)

    action = f"quantized to {main}" if limit is None else f"quantized to fit {limit:,} bytes"
    report = Report(action, str(checkpoint.path), str(place.path))
    kept = {name for _, name in matching("--keep", keep, checkpoint.tensors, report.warnings)}
    by_pattern = dict(zip(overrides, others, strict=True))
    matches = matching("--set", overrides, checkpoint.tensors, report.warnings)
    by_name = {name: by_pattern[pattern] for pattern, name in matches}
    has_importance = bool(importance or sample)
    request = Request(main, kept, by_name, group_size, dynamic_activations, has_importance, loader)
    plan = Planner(checkpoint, place, request, Path(importance) if importance else None)
    if limit is not None:
        if not dry_run:  # measuring may take minutes, so do not wait for the writer to refuse
            check_free(place.path, place.overwrite)
        plan.fit(limit, calibrator, progress)
    description = plan.finish(report)

    place.leave_quantization_files()
    if calibrator and not dry_run and any(choice.layout for choice in plan.choices):
        with calibrator.rounder(plan.choices, report) as rounder:
            steps = steps_of(plan.choices, rounder, kept)
            return write(place, steps, description, report, progress)
    steps = steps_of(plan.choices, Nearest(plan.vectors), kept)
    if dry_run:
        return planned(place, steps, description, report)
    return write(place, steps, description, report, progress)
