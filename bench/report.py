"""Tables of a run, as text or Markdown, and of the change between two runs."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from bench import verdicts
from bench.model import Record
from bench.verdicts import Verdict, fastest, median

HEADINGS = ("case", "time", "GB/s", "copy", "fastest peer", "targets")
_WIDTHS = (34, 12, 5, 5, 21, 0)


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{_number(seconds / size)} {unit}"
    return f"{_number(seconds / 1e-9)} ns"


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _rate(record: Record, name: str | None) -> str:
    return _number(record["bytes"] / median(record, name) / 1e9) if name and record["bytes"] else ""


def _verdict(verdict: Verdict) -> str:
    measure, bound, against, mean = verdict.target
    rival = against[0] if len(against) == 1 else verdict.rival or " or ".join(against)
    what = {
        "speed": f"× {rival}",
        "time": f"× time of {rival}",
        "extra": f" more than {rival}",
        "GB/s": " GB/s",
        "seconds": "",
        "allocation": "× result allocated",
        "GiB": " GiB at the peak",
        "memory": "× the peer's peak of memory",
    }[measure]
    if verdict.value is None:
        return f"?{what}"
    value, limit = _number(verdict.value), f"{bound:g}"
    if measure in ("seconds", "extra"):
        value, limit = duration(max(verdict.value, 0)), duration(bound)
    if mean:
        return f"{value}{what}"
    sign = "≥" if measure in ("speed", "GB/s") else "≤"
    caveat = f" without {', '.join(verdict.absent)}" if verdict.absent else ""
    return f"{value}{what} ({sign}{limit} {'met' if verdict.met else 'MISSED'}{caveat})"


def cells(record: Record) -> list[str]:
    if "fastops" not in record["times"]:
        reason = record.get("skipped")
        return [record["name"], "", "", "", "", f"skipped: {reason}" if reason else "FAILED"]
    own, peer = record["times"]["fastops"], fastest(record, "peers")
    spread = (own["high"] - own["low"]) / 2 / own["median"]
    mark = "*" if peer in record["differs"] else ""
    return [
        record["name"],
        f"{duration(own['median'])} ±{spread:.0%}",
        _rate(record, "fastops"),
        _rate(record, fastest(record, "copy")),
        f"{peer}{mark} {duration(median(record, peer))}" if peer else "",
        "; ".join(map(_verdict, verdicts.of_case(record))),
    ]


def line(row: Sequence[str], markdown: bool = False) -> str:
    if markdown:
        return "| " + " | ".join(cell.replace("*", r"\*") for cell in row) + " |"
    return " ".join(cell.ljust(width) for cell, width in zip(row, _WIDTHS, strict=True)).rstrip()


def header(run: Record) -> list[str]:
    machine, shrink = run["machine"], run["options"]["shrink"]
    simd = "held to AVX2, except ONNX Runtime" if machine["avx2_only"] else machine["simd"]
    without = ", ".join(run["options"]["without"])
    return [
        f"{machine['cpu']}, {machine['threads']} threads, {simd}.",
        f"OpenCL: {'; '.join(machine['devices']) or 'none'}.",
        ", ".join(f"{name} {version}" for name, version in machine["versions"].items()) + ".",
        *([f"Sizes are up to 2^{shrink} times smaller than named."] if shrink else []),
        *([f"Left out: {without}."] if without else []),
    ]


def footer(records: Sequence[Record]) -> list[str]:
    means = verdicts.of_groups(records)
    judged = [v for r in records for v in verdicts.of_case(r) if not v.target.mean]
    count = Counter(verdict.met for verdict in judged + [verdict for _, verdict in means])
    differing = Counter(name for record in records for name in record["differs"])
    failures = defaultdict(list)
    for record in records:
        for name, error in record["errors"].items():
            failures[name, error].append(record["name"])
    lines = [f"{label}: {_verdict(verdict)}." for label, verdict in means]
    if differing:
        listed = ", ".join(f"{name} in {cases}" for name, cases in differing.items())
        lines.append(f"Cases in which a peer's values differ (*): {listed}.")
    for (name, error), cases in failures.items():
        more = f" and {len(cases) - 1} more" if len(cases) > 1 else ""
        lines.append(f"FAILED {name} in {cases[0]}{more}: {error}")
    lines.append(f"Targets: {count[True]} met, {count[False]} missed, {count[None]} not measured.")
    return lines


def table(run: Record, markdown: bool = False) -> str:
    """Times are medians, ± half the range between the quartiles."""
    rows = [cells(record) for record in run["cases"] if "skipped" not in record]
    rows = [HEADINGS, *([["---"] * len(HEADINGS)] if markdown else []), *rows]
    body = [line(row, markdown) for row in rows]
    return "\n".join([*header(run), "", *body, "", *footer(run["cases"])])


def details(run: Record) -> str:
    """Every contender of every case."""
    lines = []
    for record in run["cases"]:
        lines += [record["name"]] if record["times"] else []
        for name, times in sorted(record["times"].items(), key=lambda item: item[1]["median"]):
            middle, low, high = (duration(times[key]) for key in ("median", "low", "high"))
            share = record["differs"].get(name)
            lines.append(
                f"  {name:20}{middle:>9} {_rate(record, name):>6} GB/s  {low} to {high},"
                f" {times['samples']} samples" + (f", {share:.3%} differ" if share else "")
            )
    return "\n".join(lines)


def comparison(before: Record, after: Record) -> str:
    """fastops in both runs. A change counts only if the quartile ranges lie apart."""

    def timed(run: Record) -> dict[tuple[str, int], Record]:
        return {(r["name"], r["size"]): r for r in run["cases"] if "fastops" in r["times"]}

    old, new = timed(before), timed(after)
    lines = [f"{'case':34} {'before':>9} {'after':>9}  speed"]
    for key in filter(new.__contains__, old):
        a, b = old[key]["times"]["fastops"], new[key]["times"]["fastops"]
        change = "faster" if b["high"] < a["low"] else "slower" if b["low"] > a["high"] else ""
        lines.append(
            f"{key[0]:34} {duration(a['median']):>9} {duration(b['median']):>9}"
            f"  {a['median'] / b['median']:.2f}× {change}".rstrip()
        )
    if alone := len(old.keys() ^ new.keys()):
        lines.append(f"Measured in only one of the runs: {alone}.")
    return "\n".join(lines)
