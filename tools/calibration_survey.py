"""Calibrate a tiny random model of each causal class in transformers, and list what became of it.

Run it as `python -m tools.calibration_survey [CLASS...]` in the environment that the tests of the
real loaders use. Each model is rounded to int4 on a sample of its own, and again without data. The
two KL divergences from the original are measured on other text.
"""

import argparse
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

from fastops import FastopsError, checkpoints
from fastops.checkpoints._calibration import sample
from fastops.checkpoints._recipes import verdicts
from tests.checkpoints.loaders.tiny import save_text, save_tokenizer
from tools.architectures import tiny


def outcome(name, folder):
    source, text = folder / "source", folder / "text.txt"
    try:
        tiny.tiny_model(name).save_pretrained(source)
        save_tokenizer(source)
        save_text(text, characters=1100)
    except Exception as error:
        return "not built", repr(error)
    targets = folder / "calibrated", folder / "plain"
    try:
        report = checkpoints.quantize(source, targets[0], "int4", calibrate=True, tokens=2048)
        checkpoints.quantize(source, targets[1], "int4")
        kl, plain = (checkpoints.compare(source, x, run=True, text=text).run.kl for x in targets)
    except FastopsError as error:
        return "refused", str(error).replace(str(folder), "")
    except Exception as error:
        return "FAILED", repr(error)
    fallbacks = dict(Counter(report.calibration.fallbacks.values()))
    return "calibrated" if kl < plain else "NO GAIN", f"{kl:.1e} {plain:.1e} {fallbacks}"


def survey(name):
    # The sequences are short to save time. Whether a loader takes int4 is another tool's question.
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(sample, "_LENGTH", 16),
        mock.patch.object(verdicts, "enforce", return_value=[]),
    ):
        verdict, detail = outcome(name, Path(folder))
    print(f"{name}: {verdict}: {detail:.200}", flush=True)
    return verdict


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("classes", nargs="*", default=list(tiny.classes("CAUSAL_LM")))
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    with ProcessPoolExecutor(args.jobs) as pool:
        print(dict(Counter(pool.map(survey, args.classes))))
