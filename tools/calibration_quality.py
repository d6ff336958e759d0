"""Measure calibrated quantization beside its peers: KL divergence, bytes, time and memory.

Run it as `python -m tools.calibration_quality FOLDER` in the environment that the tests of the real
loaders use. With no options it makes every measurement, which takes days on two cores. FOLDER keeps
each result, so a run can be stopped, narrowed and taken up again.

Every method gets the sample that the model writes for `--calibrate`. The KL divergence is measured
on three other texts. A file prose.txt, code.txt or chat.txt in FOLDER replaces the one made here.
"""

import argparse
import json
import math
import multiprocessing
import resource
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import gguf
import numpy as np
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

from bench import llm_compressor
from fastops import checkpoints
from fastops.checkpoints._calibration import sample as samples
from fastops.checkpoints._calibration.divergence import divergence
from fastops.checkpoints._calibration.model import Model, running
from fastops.checkpoints._calibration.options import DEFAULT_TOKENS, SampleOptions
from fastops.checkpoints._calibration.streams import Stream
from fastops.checkpoints._containers.checkpoint import read_checkpoint
from tests.checkpoints import smollm
from tools.checkpoint_quality import write_importance
from tools.studies import default_text, made

CONTEXT = 512
TEXTS = ("prose", "code", "chat")
GGUF_SCHEMES = ["q4_0", "iq4_nl", "q4_k_m"]
METHODS = dict.fromkeys(llm_compressor.PRESETS, ("importance", *llm_compressor.METHODS))
METHODS |= dict.fromkeys(GGUF_SCHEMES, ("llama-quantize",))
METHODS["mxfp4"] += ("no data", "llm-compressor, no data")
METHODS |= dict.fromkeys(["fp8", "int8"], ("no data",))
MODELS = {f"HuggingFaceTB/SmolLM2-{size}-Instruct": list(METHODS) for size in ("135M", "360M")}
MODELS["HuggingFaceTB/SmolLM2-1.7B-Instruct"] = ["q4_k_m"]
# llm-compressor's searches for scales that weigh the inputs. Its default is the plain range.
OBSERVERS = {"int4": "imatrix_mse", "nvfp4": "nvfp4_expanded_imatrix", "mxfp4": "imatrix_mse"}


class Study:
    """The measurements of one model."""

    def __init__(self, folder, name, sample_tokens, text_tokens):
        self.texts, self.folder = folder, folder / Path(name).name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.sample_tokens, self.text_tokens = sample_tokens, text_tokens
        patterns = ["*.json", "*.txt", "model*.safetensors"]
        self.source = Path(
            name if Path(name).is_dir() else snapshot_download(name, allow_patterns=patterns)
        )

    def sample(self):
        def make(path):
            options = SampleOptions(None, self.sample_tokens, 0)
            with running():
                model = Model(read_checkpoint(self.source))
                torch.save(samples.sample_of(model, options, self.folder, True), path)

        return torch.load(made(self.folder / f"sample-{self.sample_tokens}.pt", make))

    def importance(self):
        def make(path):
            write_importance(self.source, self.sample(), path)

        return made(self.folder / f"importance-{self.sample_tokens}.safetensors", make)

    def floats_gguf(self):
        return made(
            self.folder / "floats.gguf", lambda p: checkpoints.convert(self.source, p, "float32")
        )

    def imatrix(self):
        def make(path):
            kind = json.loads((self.source / "config.json").read_bytes())["model_type"]
            names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], 1000)
            writer, (count, length) = gguf.GGUFWriter(path, "imatrix"), self.sample().shape
            writer.add_array("imatrix.datasets", ["sample"])
            writer.add_uint32("imatrix.chunk_count", count)
            writer.add_uint32("imatrix.chunk_size", length)
            for name, means in load_file(self.importance()).items():
                name = names.get_name(name, [".weight"])
                writer.add_tensor(f"{name}.in_sum2", means.numpy()[None] * (count * length))
                writer.add_tensor(f"{name}.counts", np.float32([[count * length]]))
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
            writer.close()

        return made(self.folder / f"imatrix-{self.sample_tokens}.gguf", make)

    def calibrate(self, target, scheme=None, **options):
        """What `--calibrate` does by default, without writing the sample again."""
        with mock.patch.object(samples, "sample_of", return_value=self.sample()):
            report = checkpoints.quantize(self.source, target, scheme, calibrate=True, **options)
        print(report.calibration, flush=True)

    def quantize(self, scheme, method, target):
        """Returns the CPU seconds, and the peak memory of this process in GB."""
        sample, start = self.sample(), time.process_time()
        if method == "calibrate":
            self.calibrate(target, scheme)
        elif method in llm_compressor.METHODS:
            observer = "" if method == "auto-round" else OBSERVERS[scheme]
            llm_compressor.quantize(self.source, target, scheme, method, sample, observer)
        elif method == "llm-compressor, no data":
            llm_compressor.quantize_without_data(self.source, target, scheme)
        elif method == "llama-quantize":
            smollm.llama(method, "--imatrix", self.imatrix(), self.floats_gguf(), target, scheme)
        else:
            importance = self.importance() if method == "importance" else None
            checkpoints.quantize(self.source, target, scheme, importance=importance)
        peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
        children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        return time.process_time() - start + children, int(peak) * 1024 / 1e9

    def windows(self, kind):
        """Evenly spaced over the text."""

        def make(path):
            tokenizer = Model(read_checkpoint(self.source)).tokenizer
            own = self.texts / f"{kind}.txt"
            text = (
                own.read_text(encoding="utf-8") if own.exists() else default_text(kind, tokenizer)
            )
            windows = torch.tensor(tokenizer(text).input_ids).unfold(0, CONTEXT, CONTEXT)
            count = math.ceil(self.text_tokens / CONTEXT)
            assert len(windows) >= count, f"the {kind} has only {windows.numel()} tokens"
            torch.save(windows[np.linspace(0, len(windows) - 1, count).astype(int)], path)

        return torch.load(made(self.folder / f"{kind}-{self.text_tokens}.pt", make)).split(1)

    def logits(self, path):
        """For each window of each text in turn."""
        batches = [window for kind in TEXTS for window in self.windows(kind)]
        stream = Stream(Model(read_checkpoint(path), reads_text=False), batches)
        stream.run_to_the_head()
        return map(stream.run, range(len(batches)))

    def divergences(self, path):
        def make(folder):
            folder.mkdir(exist_ok=True)
            for i, logits in enumerate(self.logits(self.source)):
                torch.save(logits.log_softmax(-1).half().cpu(), folder / f"{i}.pt")

        with running():
            reference = made(self.folder / f"reference-{self.text_tokens}", make)
            found = [
                divergence([(torch.load(reference / f"{i}.pt").to(logits), logits)]).kl
                for i, logits in enumerate(self.logits(path))
            ]
        return np.reshape(found, (len(TEXTS), -1)).mean(1).tolist()

    def result(self, scheme, method):
        name = f"{scheme}-{method}-{self.sample_tokens}".replace(",", "").replace(" ", "-")
        target = self.folder / (f"{name}.gguf" if scheme[0] == "q" or scheme[:2] == "iq" else name)

        def run(path):
            for kind in TEXTS:  # A text that is too short should fail before hours of rounding.
                self.windows(kind)
            self.sample()
            if method in ("importance", "llama-quantize"):
                self.importance()
            shutil.rmtree(target, ignore_errors=True)
            target.unlink(missing_ok=True)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                path.write_text(
                    json.dumps(pool.submit(self.quantize, scheme, method, target).result())
                )

        def measure(path):
            path.write_text(json.dumps(self.divergences(target)))

        seconds, peak = json.loads(made(self.folder / f"{name}.json", run).read_bytes())
        kl = json.loads(made(self.folder / f"{name}-{self.text_tokens}.json", measure).read_bytes())
        size = sum(tensor.nbytes for tensor in read_checkpoint(target).tensors.values())
        return kl, size, seconds, peak


def print_rows(study, scheme, methods):
    ours = None
    for method in methods:
        kl, size, seconds, peak = study.result(scheme, method)
        ours = kl if method == "calibrate" else ours
        ratios = " ".join(f"{a / b:.2f}" for a, b in zip(ours, kl, strict=True)) if ours else ""
        cells = [study.folder.name, scheme, method, *(f"{x:.4g}" for x in kl), ratios]
        print(f"| {' | '.join(cells)} | {size:,} | {seconds:.0f} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS, help="on the hub, or folders")
    parser.add_argument("--schemes", nargs="+")
    parser.add_argument("--methods", nargs="+", help="such as calibrate, importance or gptq")
    parser.add_argument("--sample-tokens", type=int, default=DEFAULT_TOKENS)
    parser.add_argument("--text-tokens", type=int, default=16_000, help="of each kind of text")
    args = parser.parse_args()
    print(
        "| model | scheme | method | prose | code | chat | ours over these | bytes | CPU s | GB |"
    )
    for model in args.models:
        study = Study(args.folder, model, args.sample_tokens, args.text_tokens)
        for scheme in args.schemes or MODELS.get(model, METHODS):
            peers = METHODS.get(scheme, ["llama-quantize"])
            print_rows(study, scheme, args.methods or ["calibrate", *peers])
