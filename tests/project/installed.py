"""Tries the README's examples and every command of an installed fastops, in this folder."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import fastops

ROOT = Path(__file__).resolve().parents[2]


def command(*arguments):
    program = Path(sys.executable).with_name("fastops")
    return subprocess.run(
        [program, *arguments], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def main():
    assert not Path(fastops.__file__).is_relative_to(ROOT), "this is the checkout, not an install"
    assert find_spec("cl") is None and find_spec("tests") is None and find_spec("bench") is None

    x = np.float32([[-1, 2, -1e9], [4, -5, 6]])
    for backend in ("cpu", "opencl"):
        result = fastops.cast(x, np.int8, backend=backend)
        assert result.tolist() == [[-1, 2, -128], [4, -5, 6]]
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec("\n".join(examples), {})  # each goes on from the one before

    np.save("x.npy", x)
    command("convert", "x.npy", "half.npy", "--to", "float16", "--force")
    assert np.load("half.npy").tolist() == [[-1, 2, -65504], [4, -5, 6]]
    assert fastops.devices()[0].name in command("devices")
    command("check", "--only", "layouts")
    assert "tuning-v1.json" in command("tune", "--mode", "rapid", "--max-size", "3")

    sys.path.append(str(ROOT))
    from tests.tosa.builder import Builder
    from tests.tosa.writer import write

    graph = Builder()
    Path("abs.tosa").write_bytes(
        write(graph.output(graph.op("ABS", graph.input(x, "x"), name="y")))
    )
    command("run", "abs.tosa", "--input", "x=x.npy", "--output-dir", "out", "--force")
    assert np.array_equal(np.load("out/y.npy"), abs(x))
    print("The installed package works.")


if __name__ == "__main__":
    main()
