"""Print the KL divergence of GGUF files beside llama.cpp's: of its mixes, and of `--size`.

Run it as `python -m tools.size_quality MODEL FOLDER` in the environment of .ci/steps/loaders.
FOLDER keeps every file and figure, so a run can be stopped, narrowed and taken up again.

The imatrix and the calibration have the same sample: a text that SmolLM2-135M writes, or with
`--own-sample` the default one of `--calibrate`. llama-perplexity measures on another text, which is
half Python's manual and half its source. A file sample.txt or text.txt in FOLDER replaces the one
made here.
"""

import argparse
import os
import re
from functools import partial
from pathlib import Path

from fastops import checkpoints
from fastops.checkpoints._calibration.model import Model, running
from fastops.checkpoints._calibration.options import DEFAULT_TOKENS, SampleOptions
from fastops.checkpoints._calibration.sample import sample_of
from fastops.checkpoints._containers.checkpoint import read_checkpoint
from tests.checkpoints import smollm
from tests.checkpoints.smollm import llama
from tools import calibration_quality
from tools.studies import default_text, made

_CONTEXT, _SAMPLE_TOKENS = 256, 8192
_PASSAGE = 2000  # characters of one kind of text in a row
MIXES = (
    *("q5_k_m", "q5_k_s", "q4_k_m", "q4_k_s", "iq4_nl", "iq4_xs", "q3_k_l", "q3_k_m", "q3_k_s"),
    *("iq3_m", "iq3_s", "iq3_xs", "iq3_xxs", "q2_k_m", "q2_k_s", "iq2_m", "iq2_s", "iq2_xs"),
    "iq2_xxs",
)
SIZES = ("q4_k_m", "q3_k_m", "iq3_xxs", "iq2_m")
_USUAL_METHODS = ("llama-quantize", "mix", "importance", "calibrate")
METHODS = {
    "llama-quantize": "llama-quantize, with an imatrix",
    "mix": "the same mix by fastops, with that imatrix",
    "importance": "--size --importance",
    "calibrate": "--size --calibrate",
    "calibrated-mix": "the same mix with --calibrate",
}


def write_sample(path):
    with running():
        model = Model(read_checkpoint(smollm.folder()))
        sample = sample_of(model, SampleOptions(None, _SAMPLE_TOKENS, 0), path.parent, True)
    texts = model.tokenizer.batch_decode(sample, skip_special_tokens=True)
    path.write_text("\n\n".join(texts), encoding="utf-8")


def write_text(path):
    texts = default_text("prose"), default_text("code")
    passages = [text[len(text) * i // 16 :][:_PASSAGE] for i in range(16) for text in texts]
    path.write_text("\n\n".join(passages), encoding="utf-8")


class Study:
    """The measurements of one model."""

    def __init__(self, model, folder, chunks, threads, own_sample):
        folder.mkdir(parents=True, exist_ok=True)
        self.model, self.folder, self.threads = model, folder, threads
        text = made(folder / "text.txt", write_text)
        self.floats = made(folder / "f16.gguf", partial(checkpoints.convert, model, to="float16"))
        run = ("-c", _CONTEXT, "-b", _CONTEXT, "--fit", "off", "-t", threads)
        if own_sample:
            own = calibration_quality.Study(folder, model.removeprefix("hf://"), DEFAULT_TOKENS, 0)
            self.imatrix, self.calibrate = own.imatrix(), own.calibrate
        else:
            sample = made(folder / "sample.txt", write_sample)
            measure = ("llama-imatrix", *run, "-m", self.floats, "-f", sample, "--no-ppl")
            measure += ("--chunks", _SAMPLE_TOKENS // _CONTEXT)
            self.imatrix = made(folder / "imatrix.gguf", partial(llama, *measure, "-o"))
            options = {"calibrate": True, "text": sample, "tokens": _SAMPLE_TOKENS}
            self.calibrate = partial(checkpoints.quantize, model, **options)
        self.perplexity = partial(llama, "llama-perplexity", *run, "--chunks", chunks)
        write = partial(self.perplexity, "-m", self.floats, "-f", text, "--kl-divergence-base")
        self.logits = made(folder / "logits", write)

    def quantize(self, mix, method, target):
        if method == "llama-quantize":
            name = "q2_k" if mix == "q2_k_m" else mix
            llama(method, "--imatrix", self.imatrix, self.floats, target, name, self.threads)
        elif method == "mix":
            checkpoints.quantize(self.floats, target, mix, importance=self.imatrix)
        elif method == "calibrated-mix":
            self.calibrate(target, mix)
        elif method == "importance":
            checkpoints.quantize(self.model, target, size=self.size(mix), importance=self.imatrix)
        else:
            self.calibrate(target, size=self.size(mix))

    def size(self, mix):
        return self.file(mix, "llama-quantize").stat().st_size

    def file(self, mix, method):
        return made(self.folder / f"{mix}-{method}.gguf", partial(self.quantize, mix, method))

    def result(self, mix, method):
        """The file's bytes, its KL divergence, and the standard error of that."""
        file = self.file(mix, method)

        def measure(path):
            options = ("--kl-divergence-base", self.logits, "--kl-divergence")
            path.write_text(self.perplexity("-m", file, *options), encoding="utf-8")

        output = made(file.with_suffix(".log"), measure).read_text(encoding="utf-8")
        found = re.search(r"Mean +KLD: +([\d.]+)\D+([\d.]+)", output)
        return file.stat().st_size, float(found[1]), float(found[2])


def plot(curves, title, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.4), layout="constrained")
    axes = figure.add_subplot()
    for method, points in curves.items():
        if not points:
            continue
        sizes, divergences = zip(*sorted(points), strict=True)
        # Mixes of like size differ widely, so no line joins them.
        line = "" if method in ("llama-quantize", "mix") else "-"
        megabytes = [x / 1e6 for x in sizes]
        axes.plot(megabytes, divergences, f"o{line}", ms=5, label=METHODS[method])
    axes.set(xlabel="MB", ylabel="KL divergence, nats a token", yscale="log", title=title)
    axes.grid(color="#e8e8e8", which="both")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or hf://OWNER/NAME")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mixes", nargs="+", default=MIXES)
    parser.add_argument("--sizes", nargs="+", default=SIZES, help="the mixes to try --size at")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=_USUAL_METHODS)
    parser.add_argument("--chunks", type=int, default=16, help=f"of {_CONTEXT} tokens of the text")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--own-sample", action="store_true", help="MODEL writes the sample")
    parser.add_argument("--plot", type=Path, help="also plot the KL divergence against the size")
    given = parser.parse_args()
    study = Study(given.model, given.folder, given.chunks, given.threads, given.own_sample)
    curves = {method: [] for method in given.methods}
    for mix in given.mixes:
        for method in given.methods:
            if method not in ("llama-quantize", "mix") and mix not in given.sizes:
                continue
            size, divergence, error = study.result(mix, method)
            curves[method].append((size, divergence))
            print(f"{mix:9}{method:16}{size:14,}  {divergence:.4f} +- {error:.4f}", flush=True)
    if given.plot:
        plot(curves, Path(given.model).name, given.plot)


if __name__ == "__main__":
    main()
