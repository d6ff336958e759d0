"""The command line."""

import argparse
import json
import math
import sys
import tempfile
import time
from pathlib import Path

from bench import cases, cuda_sweep, fused_sweep, machine, report, runner, sweep
from bench.measure import Options
from bench.model import Record

_ABOUT = """Times fastops beside a copy and its peers, and holds it to its targets.
Bandwidth is bytes read plus written. Times are medians, ± half the range between the quartiles.
The exit status is 1 if fastops itself failed or gave wrong values; a missed target is no failure.
"""


def _run(args: argparse.Namespace) -> int:
    deadline = time.monotonic() + args.deadline
    chosen = cases.select(args.patterns, args.skip)
    options = Options(args.quick, args.shrink, tuple(args.without))
    worker = runner.Worker()
    with tempfile.TemporaryDirectory(prefix="fastops-bench-") as cache:
        machine.prepare(args.threads, args.avx2, args.device, cache)
        try:
            about = worker.call(args.timeout, machine.description)
            run: Record = {"machine": about, "options": options._asdict(), "cases": []}
            print(*report.header(run), "", f"{'':7} {report.line(report.HEADINGS)}", sep="\n")
            for record in runner.records(worker, chosen, options, args.timeout, deadline):
                run["cases"].append(record)
                progress = f"{len(run['cases'])}/{len(chosen)}"
                if "skipped" not in record:
                    print(f"{progress:>7} {report.line(report.cells(record))}", flush=True)
                if args.json:
                    runner.save(run, args.json)
            print("", *report.footer(run["cases"]), sep="\n", flush=True)
        finally:
            worker.stop()
    failed = (name for record in run["cases"] for name in record["errors"])
    return any(name.startswith(("fastops", "case")) for name in failed)


def _load(path: Path) -> Record:
    run = json.loads(path.read_text())
    if not isinstance(run, dict) or not {"machine", "options", "cases"} <= run.keys():
        raise ValueError(f"{path} was not written by `python -m bench --json`")
    return run


def _list(args: argparse.Namespace) -> None:
    print(*(case.name for case in cases.select(args.patterns, args.skip)), sep="\n")


def _table(args: argparse.Namespace) -> None:
    run = _load(args.run)
    names = {case.name for case in cases.select(args.patterns, args.skip)}
    run["cases"] = [record for record in run["cases"] if record["name"] in names]
    print(report.details(run) if args.details else report.table(run, args.markdown))


def _compare(args: argparse.Namespace) -> None:
    print(report.comparison(_load(args.before), _load(args.after)))


def _sweep(args: argparse.Namespace) -> None:
    if args.fused:
        programs = list(fused_sweep.results(args.seed, args.count, args.power))
        print(*fused_sweep.summary(programs), sep="\n")
        return
    kind = cuda_sweep if args.cuda else sweep
    found = list(kind.results(args.seed, args.count, args.power))
    print(*sweep.summary(found, kind.FIXED_SECONDS), sep="\n")


def _plot(args: argparse.Namespace) -> None:
    from bench.plot import plot  # only this command needs matplotlib

    plot(_load(args.run), args.image)


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser("python -m bench", description=_ABOUT)
    commands = parser.add_subparsers(required=True)
    for action, files, text in (
        (_run, (), "measure cases (the default command)"),
        (_list, (), "name the cases"),
        (_table, ("run",), "print a saved run"),
        (_compare, ("before", "after"), "compare two saved runs"),
        (_sweep, (), "time random calls against NumPy and PyTorch, and print the worst"),
        (_plot, ("run", "image"), "plot bandwidth against size"),
    ):
        command = commands.add_parser(action.__name__[1:], help=text, description=text)
        command.set_defaults(action=action)
        for name in files:
            command.add_argument(name, type=Path)
        if action in (_run, _list, _table):
            command.add_argument("patterns", nargs="*", help="groups, names or globs, in order")
            command.add_argument("--skip", action="append", default=[], help="cases to leave out")
    option = commands.choices["run"].add_argument
    option("--json", type=Path, help="write the run here, after each case")
    option("--quick", action="store_true", help="take few samples")
    option("--without", action="append", default=[], help="a contender to leave out, or a glob")
    option("--shrink", type=int, default=0, metavar="K", help="divide large sizes by 2^K")
    option("--threads", type=int, help="pin every library to this many cores (Linux)")
    option("--avx2", action="store_true", help="hold fastops and the peers to AVX2")
    option("--device", help="the OpenCL device of the gpu-* and auto cases: an index or a name")
    option("--timeout", type=float, default=300, help="seconds after which a case is stopped")
    option("--deadline", type=float, default=math.inf, help="seconds after which no case starts")
    option = commands.choices["sweep"].add_argument
    option("--cuda", action="store_true", help="on CUDA tensors, against PyTorch alone")
    option("--seed", type=int, default=0)
    option("--fused", action="store_true", help="time random fused programs against NumPy instead")
    option("--count", type=int, default=200, help="the number of calls")
    option("--power", type=int, default=26, help="sizes are from 2^10 to 2^POWER")
    option = commands.choices["table"].add_argument
    option("--markdown", action="store_true")
    option("--details", action="store_true", help="show every contender")
    return parser, commands.choices


def main(argv: list[str]) -> int:
    parser, commands = _parsers()
    if argv[:1] in (["-h"], ["--help"]):
        parser.parse_args(argv)
    name, *rest = argv if argv and argv[0] in commands else ["run", *argv]
    args = commands[name].parse_intermixed_args(rest)
    try:
        return int(args.action(args) or 0)
    except (OSError, ValueError) as error:
        commands[name].error(str(error))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
