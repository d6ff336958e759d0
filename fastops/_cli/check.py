"""`fastops check`: compare a device's bits with the CPU's."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args

import click
import numpy as np
from tqdm import tqdm

import fastops
from fastops._cli.check_cases import GROUPS, Batch, Case
from fastops._cli.devices import chosen_device, device_option
from fastops._errors import BackendError

_Verdict = Literal["same", "refused", "different", "failed"]
_SHOWN = 10  # cases for each verdict, unless all are asked for


class _Outcome(NamedTuple):
    case: Case
    verdict: _Verdict
    detail: str = ""


def _run(batch: Batch, backend: Literal["cpu", "opencl"]) -> tuple[Any, ...]:
    """Building a kernel is what takes the time, so several cases are fused into one."""
    arrays = {id(x): x for case in batch for x in case.args if isinstance(x, np.ndarray)}

    def results(*operands: Any, **options: Any) -> tuple[Any, ...]:
        given = dict(zip(arrays, operands, strict=True))
        return tuple(
            case.function(*(given.get(id(x), x) for x in case.args), **case.options, **options)
            for case in batch
        )

    operands: list[Any] = list(arrays.values())
    if backend == "opencl" and batch[0].on_device:
        operands = [fastops.to_device(x) for x in operands]
    function: Any = fastops.fuse(results) if len(batch) > 1 else results
    return tuple(function(*operands, backend=backend))


def _arrays(result: Any) -> list[np.ndarray[Any, Any]]:
    if isinstance(result, fastops.BlockQuantized):
        result = result._arrays()
    parts = result if isinstance(result, tuple) else (result,)
    return [np.asarray(fastops.to_host(part)) for part in parts]


def _compare(case: Case, on_device: Any, on_cpu: Any) -> _Outcome:
    for pair in zip(_arrays(on_device), _arrays(on_cpu), strict=True):
        got, want = (x.ravel().view(f"u{x.itemsize}") for x in pair)
        if (wrong := np.flatnonzero(got != want)).size:
            i = wrong[0]
            detail = (
                f"{wrong.size} of {got.size} values; element {i} is {pair[0].flat[i]}"
                f" ({got[i]:#x}), but {pair[1].flat[i]} ({want[i]:#x}) on the CPU"
            )
            return _Outcome(case, "different", detail)
    return _Outcome(case, "same")


def _outcomes(batch: Batch) -> Iterator[_Outcome]:
    accepted = []
    for case in batch:
        if status := fastops.validate(case.function, *case.args, **case.options, backend="opencl"):
            accepted.append(case)
        else:
            yield _Outcome(case, "refused", status.reason.partition(": ")[2])
    if not accepted:
        return
    expected = _run(accepted, "cpu")
    try:
        yield from list(map(_compare, accepted, _run(accepted, "opencl"), expected))
    except BackendError as error:
        yield from (_Outcome(case, "failed", str(error).splitlines()[0]) for case in accepted)


def _report(outcomes: dict[str, list[_Outcome]], limit: int | None) -> None:
    row = "{:<16}{:>6}{:>9}{:>11}{:>8}".format
    click.echo(row("", *get_args(_Verdict)))
    for group, found in outcomes.items():
        counts = Counter(outcome.verdict for outcome in found)
        click.echo(row(group, *(counts[verdict] for verdict in get_args(_Verdict))))
    for verdict in get_args(_Verdict)[1:]:
        listed = [x for found in outcomes.values() for x in found if x.verdict == verdict]
        if listed:
            click.echo(f"\n{verdict.capitalize()}:")
        for outcome in listed[:limit]:
            click.echo(f"  {outcome.case}: {outcome.detail}")
        if limit and len(listed) > limit:
            click.echo(f"  and {len(listed) - limit} more; --verbose lists them")


@click.command()
@device_option
@click.option(
    "--only", multiple=True, type=click.Choice(list(GROUPS)), help="Check a group. May be repeated."
)
@click.option("--verbose", is_flag=True, help="List every case that is not the same.")
def check(device: str | None, only: tuple[str, ...], verbose: bool) -> None:
    """Check that a device gives the same bits as the CPU.

    Exits with 1 if any result differs or the driver fails. A call that the device refuses, for
    want of a feature, gives no wrong result, and is only reported.
    """
    chosen = chosen_device(device)
    click.echo(f"Checking {chosen.name} ({chosen.driver})")
    outcomes: dict[str, list[_Outcome]] = {group: [] for group in only or GROUPS}
    with fastops.config(device=chosen.handle, tuning="off"):
        batches = [(group, batch) for group in outcomes for batch in GROUPS[group]()]
        for group, batch in tqdm(batches, unit="kernel", leave=False, disable=None):
            outcomes[group] += _outcomes(batch)
    _report(outcomes, None if verbose else _SHOWN)
    counts = Counter(outcome.verdict for found in outcomes.values() for outcome in found)
    if bad := counts["different"] + counts["failed"]:
        raise click.ClickException(f"{bad} of {counts.total()} cases differed or failed")
    click.echo(f"\nAll {counts['same']} cases that the device ran gave the CPU's bits.")
