"""Arm's serializer and reference model, in a process with their own environment."""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np

from tests.support import ROOT

ENVIRONMENT = ROOT / ".venv-tosa"


class Arm:
    def __init__(self):
        self._process = None

    def close(self):
        if self._process:
            self._process.communicate()
            self._process = None

    def _ask(self, name, **arguments):
        python = ENVIRONMENT / "bin" / "python"
        assert python.exists(), f"make {ENVIRONMENT} from tests/tosa/requirements.txt"
        self._process = self._process or subprocess.Popen(
            [python, "-I", Path(__file__).with_name("arm_worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # At every error the model starts gdb, if it finds one, which takes seconds.
            env=os.environ | {"PATH": "", "OMP_NUM_THREADS": "1"},
        )
        pickle.dump((name, arguments), self._process.stdin)
        self._process.stdin.flush()
        try:
            error, reply = pickle.load(self._process.stdout)
        except EOFError:
            self.close()
            raise RuntimeError("Arm's process died") from None
        if error:
            raise RuntimeError(error)
        return reply

    def write(self, graph, **options):
        return self._ask("write", **graph.description(), **options)

    def status(self, graph, data):
        inputs = [(x.tobytes(), x.itemsize, x.shape) for x in graph.feeds.values()]
        return self._ask("run", graph=data, inputs=inputs)

    def run(self, graph, data):
        """The model's outputs for the graph's feeds, which it must find valid."""
        status, outputs = self.status(graph, data)
        assert status == "TOSA_VALID"
        return {
            x.name: np.frombuffer(output, x.dtype).reshape(x.shape)
            for x, output in zip(graph.outputs, outputs, strict=True)
        }
