"""`fastops check`: compare a device's bits with the CPU's."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, get_args

import click
import numpy as np
from tqdm import tqdm

import fastops
from fastops._backends import inventory, registry
from fastops._cli.check_cases import GROUPS, Batch, Case, host_arrays, run_batch
from fastops._cli.devices import chosen_device, device_option
from fastops._errors import MissingFeatureError

_Verdict = Literal["same", "refused", "different", "failed"]
_Move = Callable[[Any], Any] | None
_SHOWN = 10  # This many cases are listed for each verdict, unless all are asked for.


class _Outcome(NamedTuple):
    case: Case
    verdict: _Verdict
    detail: str = ""


def _element(array: np.ndarray[Any, Any], index: int) -> str:
    value = array.flat[index : index + 1]
    return f"{value[0]!s} ({value.view(f'u{value.itemsize}').item():#x})"


def _difference(case: Case, got: np.ndarray[Any, Any], want: np.ndarray[Any, Any]) -> str | None:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"gives {got.dtype}{list(got.shape)}, but {want.dtype}{list(want.shape)} on the CPU"
    wrong = np.flatnonzero(got.view(f"u{got.itemsize}") != want.view(f"u{got.itemsize}"))
    if not wrong.size:
        return None
    i = wrong[0]
    inputs = [
        _element(x, i) for x in case.args if isinstance(x, np.ndarray) and x.shape == got.shape
    ]
    origin = f", from {' and '.join(inputs)}" if inputs else ""
    return (
        f"{wrong.size} of {got.size} values; element {i} is {_element(got, i)},"
        f" but {_element(want, i)} on the CPU{origin}"
    )


def _compare(case: Case, on_device: Any, on_cpu: Any) -> _Outcome:
    for got, want in zip(host_arrays(on_device), host_arrays(on_cpu), strict=True):
        if detail := _difference(case, got, want):
            return _Outcome(case, "different", detail)
    return _Outcome(case, "same")


def _attempt(batch: Batch, move: _Move) -> list[_Outcome]:
    try:
        results = [tuple(host_arrays(result)) for result in run_batch(batch, registry.DEVICE, move)]
    except MissingFeatureError as error:
        return [_Outcome(case, "refused", str(error).partition(": ")[2]) for case in batch]
    except Exception as error:  # a faulty driver surfaces in many ways
        reason = (str(error) or repr(error)).splitlines()[0]
        return [_Outcome(case, "failed", reason) for case in batch]
    return list(map(_compare, batch, results, run_batch(batch, registry.HOST)))


def _outcomes(batch: Batch, move: _Move) -> Iterator[_Outcome]:
    """Run a batch. A case that fails validation runs alone, to tell a refusal from a failure."""
    accepted = []
    for case in batch:
        if fastops.validate(case.function, *case.args, **case.options, backend=registry.DEVICE):
            accepted.append(case)
        else:
            yield from _attempt([case], move)
    if accepted:
        yield from _attempt(accepted, move)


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

    On an NVIDIA GPU, every case runs again as it would on the arrays of PyTorch, CuPy or JAX.
    Exits with 1 if any result differs, the driver fails, or no case runs. A call that the device
    refuses, for want of a feature, gives no wrong result, and is only reported.
    """
    chosen = chosen_device(device)
    click.echo(f"Checking {chosen.name} ({chosen.driver})")
    outcomes: dict[str, list[_Outcome]] = {group: [] for group in only or GROUPS}
    with fastops.config(device=chosen.handle, tuning="off"):
        batches: list[tuple[str, Batch, _Move]] = [
            (group, batch, None) for group in outcomes for batch in GROUPS[group]()
        ]
        others = inventory.other_launchers(chosen).items()
        batches += [(kind, batch, move) for kind, move in others for _, batch, _ in batches]
        for group, batch, mover in tqdm(batches, unit="kernel", leave=False, disable=None):
            outcomes.setdefault(group, []).extend(_outcomes(batch, mover))
    _report(outcomes, None if verbose else _SHOWN)
    counts = Counter(outcome.verdict for found in outcomes.values() for outcome in found)
    if bad := counts["different"] + counts["failed"]:
        raise click.ClickException(f"{bad} of {counts.total()} cases differed or failed")
    if not counts["same"]:
        raise click.ClickException("the device ran no case, so nothing was checked")
    click.echo(f"\nAll {counts['same']} cases that the device ran gave the CPU's bits.")
