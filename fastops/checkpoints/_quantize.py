"""`quantize`: source -> transforms -> rounder -> layout -> sink.

The target's container decides the recipe, which chooses a layout for each tensor.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from fastops._errors import FastopsValueError
from fastops._settings import one_of, whole_number
from fastops.checkpoints._calibration.entry import Calibrator
from fastops.checkpoints._calibration.options import calibration_options
from fastops.checkpoints._containers.checkpoint import Checkpoint, PathLike, read_checkpoint
from fastops.checkpoints._containers.gguf_file import GGUF
from fastops.checkpoints._containers.npy_file import NPY
from fastops.checkpoints._description import Description
from fastops.checkpoints._dry_run import planned
from fastops.checkpoints._encoding import steps_of
from fastops.checkpoints._importance import importance_of, lacking
from fastops.checkpoints._layouts import companions
from fastops.checkpoints._recipes import compressed_tensors, llama_cpp, verdicts
from fastops.checkpoints._recipes.recipe import Choice, Request
from fastops.checkpoints._report import LOADERS, Report, Verdict, some
from fastops.checkpoints._rounding import Nearest, Rounder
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


def _check_some_are_chosen(checkpoint: Checkpoint, choices: list[Choice]) -> None:
    if not any(choice.layout for choice in choices):
        matrices = [choice for choice in choices if len(choice.tensor.shape) >= 2]
        reasons = Counter(choice.reason for choice in matrices or choices)
        listed = "; ".join(f"{count}: {reason}" for reason, count in reasons.most_common())
        raise FastopsValueError(
            f"no tensor of {checkpoint.path} can be quantized ({listed or 'it has none'})"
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


def _judge(checkpoint: Checkpoint, choices: list[Choice], request: Request, report: Report) -> None:
    """Refuse a result that a loader would misread, and report what each does with it."""
    if checkpoint.container is GGUF:
        report.loaders = {"llama.cpp": Verdict("opens")}
    elif checkpoint.is_folder:
        report.loaders = verdicts.verdicts(checkpoint, choices, request)
        report.warnings += verdicts.enforce(report.loaders, request.loader)


def _rounder(
    choices: list[Choice], importance: PathLike | None, description: Description, report: Report
) -> Rounder:
    if not importance:
        return Nearest({})
    weights = [choice.tensor for choice in choices if choice.layout]
    vectors = importance_of(Path(importance), weights)
    if missing := lacking(vectors, weights):
        report.warnings.append(f"{importance} has no importance for {some(missing)}")
    description.set_importance(Path(importance).name, len(vectors))
    return Nearest(vectors)


def quantize(
    source: PathLike,
    target: PathLike,
    scheme: str,
    *,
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

    source: a model folder, a .safetensors file or a .gguf file, of floats. It is never written.
    target: of the same kind. It appears whole or not at all.
    scheme: for a folder or a .safetensors file, "fp8", "fp8_block", "int8", "int4", "mxfp8",
        "mxfp4" or "nvfp4", in compressed-tensors' layouts. For a .gguf file, a GGUF format of
        `quantize_blocks`, such as "q8_0", or the mix "q4_k_m" or "q5_k_m".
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
    dry_run: make every choice and report it, but read no weight and write nothing.
    force: replace the target if it exists. A folder is replaced only if it is a checkpoint.
    progress: show a bar on standard error, if that is a terminal.
    """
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
    recipe = llama_cpp if place.container is GGUF else compressed_tensors
    schemes = [scheme, *overrides.values()]
    for name in schemes:
        kind = "a folder" if checkpoint.is_folder else f"a {checkpoint.container.suffix} file"
        one_of(f"the scheme for {kind}", name, recipe.SCHEMES)
    if group_size is not None:
        group_size = whole_number("the group size", group_size, 1)
        if "int4" not in schemes:
            raise FastopsValueError(f"only int4 takes a group size; {scheme} has its own")
    compressed_tensors.check_activations(scheme, dynamic_activations)
    _check_loader(checkpoint, loader)

    report = Report(f"quantized to {scheme}", str(checkpoint.path), str(place.path))
    kept = {name for _, name in matching("--keep", keep, checkpoint.tensors, report.warnings)}
    matches = matching("--set", overrides, checkpoint.tensors, report.warnings)
    by_name = {name: overrides[pattern] for pattern, name in matches}
    request = Request(
        scheme, kept, by_name, group_size, dynamic_activations, bool(importance or sample), loader
    )
    choices = recipe.choose(checkpoint, request)
    _check_some_are_chosen(checkpoint, choices)
    _judge(checkpoint, choices, request, report)

    place.leave_quantization_files()
    description = Description(checkpoint)
    description.drop_quantization()
    description.tensors_changed()
    report.warnings += recipe.describe(description, choices, request)
    if dry_run:
        return planned(place, steps_of(choices, Nearest({}), kept), description, report)
    if calibrator:
        with calibrator.rounder(choices, report) as rounder:
            return write(place, steps_of(choices, rounder, kept), description, report, progress)
    steps = steps_of(choices, _rounder(choices, importance, description, report), kept)
    return write(place, steps, description, report, progress)
