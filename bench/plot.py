"""Bandwidth against size: a panel for each work that a run measured at several sizes."""

from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from bench.cases.casts import TYPES
from bench.model import Record, role
from bench.verdicts import fastest, median

_PLACES = {"size": "CPU", "gpu-size": "GPU"}
_STYLES = {
    "fastops": {"color": "#d55e00", "linewidth": 2.6, "marker": "o", "markersize": 4, "zorder": 3},
    "copy": {"color": "black", "linestyle": "--"},
    "numpy": {"color": "#0072b2"},
    "torch": {"color": "#009e73"},
    "torch.compile": {"color": "#009e73", "linestyle": ":"},
    "jax": {"color": "#cc79a7"},
    "numkong": {"color": "#56b4e9"},
    "onnxruntime": {"color": "#999999"},
    "cupy": {"color": "#e69f00"},
}


def _title(series: str) -> str:
    group, work = series.split("/")
    source, target, *allocating = work.split("-")
    how = "allocating" if allocating else "into out"
    return f"{_PLACES[group]}: {TYPES[source]} to {TYPES[target]}, {how}"


def _curves(records: list[Record]) -> dict[str, list[tuple[int, float]]]:
    curves = defaultdict(list)
    for record in sorted(records, key=lambda record: record["size"]):
        for name in record["times"]:
            if role(name) != "copy" or name == fastest(record, "copy"):
                rate = record["bytes"] / median(record, name) / 1e9
                curves["copy" if role(name) == "copy" else name].append((record["size"], rate))
    return curves


def plot(run: Record, path: Path) -> None:
    panels = defaultdict(list)
    for record in run["cases"]:
        if record["name"].partition("/")[0] in _PLACES and record["times"]:
            panels[record["name"].rpartition("/")[0]].append(record)
    if not panels:
        raise ValueError(f"the run has nothing to plot: measure {' or '.join(_PLACES)}")
    figure = Figure(figsize=(max(5 * len(panels), 8), 4.4), layout="constrained")
    legend = {}
    for i, (series, records) in enumerate(panels.items()):
        axes = figure.add_subplot(1, len(panels), i + 1)
        for name, points in _curves(records).items():
            style = {"linewidth": 1.3} | _STYLES.get(name, {})
            (legend[name],) = axes.plot(*zip(*points, strict=True), **style)
        axes.set_xscale("log", base=2)
        axes.set_xticks([1 << p for p in range(4, max(r["size"] for r in records).bit_length(), 4)])
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axes.set_title(_title(series), fontsize=11)
        axes.set(xlabel="elements", ylabel="GB/s, read plus written")
        axes.grid(color="#e8e8e8")
        axes.spines[["top", "right"]].set_visible(False)
    machine = run["machine"]
    hardware = f"{machine['cpu']}, {machine['threads']} threads"
    hardware += ", held to AVX2" if machine["avx2_only"] else ""
    if any(series.startswith("gpu") for series in panels):
        hardware += f"; {machine['device']}"
    figure.suptitle(hardware, fontsize=9, color="#555555")
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=9, frameon=False)
    figure.savefig(path, dpi=130)
