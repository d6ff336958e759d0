"""Print the KL divergence of `--size` beside llama.cpp's mixes, at the sizes of their files.

Run it as `python -m tools.size_quality MODEL SAMPLE TEXT FOLDER` in the environment of
.ci/steps/loaders. SAMPLE is the text for the imatrix and for calibration, and TEXT the one on which
llama-perplexity measures. FOLDER keeps every file for later runs.
"""

import argparse
import re
from functools import partial
from pathlib import Path

from fastops import checkpoints
from tests.checkpoints.smollm import llama
from tools.checkpoint_quality import made

_RUN = ("-c", 256, "-b", 256, "--fit", "off")
_SAMPLE_CHUNKS, _TEXT_CHUNKS = 10, 5
METHODS = ("plain", "importance", "calibrate")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "sample", "text", "folder"):
        parser.add_argument(name)
    parser.add_argument("--mixes", nargs="+", default=["q3_k_m", "iq3_xxs", "iq2_m"])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--threads", default=1)
    given = parser.parse_args()
    folder, run = Path(given.folder), (*_RUN, "-t", given.threads)
    folder.mkdir(exist_ok=True)
    floats = made(folder / "f16.gguf", partial(checkpoints.convert, given.model, to="float16"))
    measure = ("llama-imatrix", *run, "-m", floats, "-f", given.sample, "--chunks", _SAMPLE_CHUNKS)
    imatrix = made(folder / "imatrix.gguf", partial(llama, *measure, "--no-ppl", "-o"))
    perplexity = partial(llama, "llama-perplexity", *run, "--chunks", _TEXT_CHUNKS)
    base = "--kl-divergence-base"
    logits = made(folder / "logits", partial(perplexity, "-m", floats, "-f", given.text, base))

    def show(path):
        output = perplexity("-m", path, base, logits, "--kl-divergence")
        divergence = re.search(r"Mean +KLD: +([\d.]+)", output)[1]
        print(f"{path.stem:24}{path.stat().st_size:14,}  {divergence}", flush=True)

    options = {
        "plain": {},
        "importance": {"importance": imatrix},
        "calibrate": {"calibrate": True, "text": given.sample, "tokens": 256 * _SAMPLE_CHUNKS},
    }
    for mix in given.mixes:
        theirs = folder / f"{mix}.gguf"
        if not theirs.exists():
            llama("llama-quantize", "--imatrix", imatrix, floats, theirs, mix, given.threads)
        show(theirs)
        for method in given.methods:
            size = theirs.stat().st_size
            fit = partial(checkpoints.quantize, given.model, size=size, **options[method])
            show(made(folder / f"{mix}-{method}.gguf", fit))


if __name__ == "__main__":
    main()
