"""Runs steps into a new file or folder, in bounded memory."""

import json
import math
import os
import shutil
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tqdm import tqdm

from fastops import _settings
from fastops._errors import FastopsError, naming
from fastops._staging import staged
from fastops.checkpoints._containers.checkpoint import check_type, read_checkpoint
from fastops.checkpoints._containers.folder import CONFIG, Json
from fastops.checkpoints._containers.tensor import Container, Metadata, Tensor
from fastops.checkpoints._report import Report, TensorReport, some
from fastops.checkpoints._steps import Step, Tally, Task
from fastops.checkpoints._target import Description, Target

# Tasks overlap one's reading and writing with another's kernels. Each takes up to 100 MB.
_MAX_WORKERS = 4


def _start_file(
    path: Path, container: Container, steps: Sequence[Step], metadata: Metadata
) -> dict[str, Tensor]:
    tensors = [tensor for step in steps for tensor in step.outputs]
    for tensor in tensors:
        if not tensor.packing or container.suffix == ".npy":
            check_type(container, tensor.type)
    header = container.header(tensors, metadata)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(header.data)
        file.truncate(header.file_size)
    return {tensor.name: tensor._replace(path=path, reader=None) for tensor in header.tensors}


def _write_json(path: Path, value: Json) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def _start_folder(
    root: Path, target: Target, steps: Sequence[Step], description: Description
) -> dict[str, Tensor]:
    source = target.source
    placed: dict[str, Tensor] = {}
    for shard, metadata in description.metadata.items():
        if inside := [step for step in steps if step.shard == shard]:
            path = root / shard.relative_to(source.path)
            placed |= _start_file(path, target.container, inside, metadata)
    if description.config is not None:
        _write_json(root / CONFIG, description.config)
    if description.index is not None:
        name, index = description.index
        metadata = index.get("metadata", {}) | {
            "total_size": sum(t.nbytes for t in placed.values())
        }
        shards = {key: placed[key].path.relative_to(root).as_posix() for key in sorted(placed)}
        _write_json(root / name, index | {"metadata": metadata, "weight_map": shards})
    for file in target.copied:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source.path / file, root / file)
    return placed


def _run(task: Task, name: str, placed: dict[str, Tensor]) -> Tally:
    try:
        piece = task()
    except FastopsError as error:
        error.args = (f"{name}: {error}",)
        raise
    for output, (first, values) in piece.writes.items():
        tensor = placed[output]
        data = np.ascontiguousarray(values, tensor.dtype)  # at most the byte order differs
        start = tensor.start + first * data.itemsize
        with tensor.path.open("r+b") as file:
            file.seek(start)
            file.write(data.reshape(-1).view(np.uint8).data)
            if hasattr(os, "posix_fadvise"):
                # This starts the disk's work now, which leaves the final fsync little to wait for.
                os.posix_fadvise(file.fileno(), start, data.nbytes, os.POSIX_FADV_DONTNEED)
    return piece.tally


def _record(report: TensorReport, tallies: list[Tally]) -> None:
    report.clamped = sum(tally.clamped for tally in tallies)
    report.overflowed = sum(tally.overflowed for tally in tallies)
    report.zeroed = sum(tally.zeroed for tally in tallies)
    if noises := [tally.noise for tally in tallies if tally.noise is not None]:
        signal = sum(tally.signal for tally in tallies)
        error = math.sqrt(sum(noises) / signal) if signal else 0.0
        report.error = error if math.isfinite(error) else None


def _run_all(steps: Sequence[Step], placed: dict[str, Tensor], progress: bool) -> None:
    workers = min(_MAX_WORKERS, _settings.current().threads)
    tallies: list[list[Tally]] = [[] for _ in steps]
    running: deque[tuple[list[Tally], Future[Tally]]] = deque()
    total, hidden = sum(math.prod(step.report.shape) for step in steps), None if progress else True
    pool = ThreadPoolExecutor(workers)
    try:
        with tqdm(
            total=total, unit=" weights", unit_scale=True, leave=False, disable=hidden
        ) as bar:

            def wait(leaving: int) -> None:
                while len(running) > leaving:
                    done, future = running.popleft()
                    done.append(future.result())
                    bar.update(done[-1].weights)

            for step, done in zip(steps, tallies, strict=True):
                for task in step.tasks:
                    running.append((done, pool.submit(_run, task, step.report.name, placed)))
                    wait(2 * workers)
            wait(0)
    finally:
        pool.shutdown(cancel_futures=True)  # no task may write once the files are being removed
    for step, done in zip(steps, tallies, strict=True):
        step.report.bytes = sum(tensor.nbytes for tensor in step.outputs)
        _record(step.report, done)


def write(
    target: Target, steps: Sequence[Step], description: Description, report: Report, progress: bool
) -> Report:
    """Make the target, and complete the report."""
    source = target.source
    target.check_distinct_names(steps)
    with staged(target.path, target.overwrite) as partial:
        if source.is_folder:
            placed = _start_folder(partial, target, steps, description)
        else:
            metadata = next(iter(description.metadata.values()))
            placed = _start_file(partial, target.container, steps, metadata)
        _run_all(steps, placed, progress)
        with naming(f"{target.path} was not written, as it would not open"):
            written = read_checkpoint(partial, target.container)
        report.target_bytes = sum(shard.stat().st_size for shard in written.shards)
    report.source_bytes = sum(shard.stat().st_size for shard in source.shards)
    report.tensors = [step.report for step in steps]
    if description.dropped:
        report.warnings.append(f"dropped metadata that is now false: {some(description.dropped)}")
    if left_out := [str(path) for path in target.left_out if not path.name.startswith(".")]:
        report.warnings.append(f"not copied from the source: {some(left_out)}")
    return report
