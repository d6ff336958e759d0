"""The Python examples of the README and the manual run, and their links lead somewhere."""

import builtins
import re

import numpy as np
import pytest

import fastops
from tests.support import ROOT
from tests.tosa.builder import Builder
from tests.tosa.writer import write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.opencl
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.cuda] * (page.name == "cuda.md"))
        for page in filter(examples, PAGES)
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = Builder()  # the file that the TOSA page loads
    graph.output(graph.op("ABS", graph.input(np.float32([-1, 2]))))
    (tmp_path / "graph.tosa").write_bytes(write(graph))
    namespace = {"__name__": "example"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), namespace)
    assert namespace["fastops"] is fastops


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_public_name_is_in_the_manual_and_no_other_is_public():
    manual = " ".join(page.read_text() for page in PAGES)
    assert fastops.checkpoints and fastops.numba and fastops.torch  # imported on first use
    public = {name for name in vars(fastops) if not name.startswith("_")}
    names = [name for name in public if not re.fullmatch(r"u?int\d+", name)]
    assert [name for name in names if not re.search(rf"\b{name}\b", manual)] == []
    assert set(fastops.__all__) == (public - {"checkpoints", "numba", "torch", *vars(builtins)}) | {
        "abs",
        "bool",
    }
