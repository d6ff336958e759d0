"""python -m tools.architectures COMMAND [MODEL_TYPE...], in the environment of .ci/steps/loaders.

layers        derive each model type's layers from transformers, into facts.json
transformers  quantize a tiny model of each class, load it, and compare it with its dequantized copy
vllm          the same through vLLM's loader

The last two fail if a result is misread, or raises without a warning. With --record they update
facts.json instead: vLLM's layers, and the faults that no rule foresees. To follow a new release of
either loader, run `layers`, `vllm --record` and `transformers --record`, in that order.
"""

import argparse
import logging
import os
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

import torch
import transformers

from fastops.checkpoints._architectures.facts import Facts, facts_of
from tools.architectures import (
    from_transformers,
    from_vllm,
    in_transformers,
    in_vllm,
    storage,
    tiny,
    trials,
    vllm_on_cpu,
)


def classes_by_type(classes, wanted):
    found = defaultdict(list)
    for name, model_type in classes.items():
        if model_type in wanted or not wanted:
            found[model_type].append(name)
    return found


def derive_layers(types):
    empty = {key: None for key in Facts._fields if not key.startswith(("vllm", "faults"))}
    for model_type, names in classes_by_type(tiny.all_classes(), types).items():
        if found := from_transformers.facts_of(names):
            storage.update(model_type, **empty | found)
        print(model_type, "" if found else "cannot be built", flush=True)
    storage.save()


class Sweep:
    def __init__(self, loader, folder, record):
        self.loader, self.folder, self.record, self.counts = loader, folder, record, Counter()

    def _trial(self, name, scheme, dtype=torch.bfloat16):
        source = trials.saved(name, Path(self.folder, str(dtype)), dtype=dtype)
        if self.loader == "transformers":
            return trials.run(source, self.loader, in_transformers.check_of(name, source), scheme)
        trial = trials.run(source, self.loader, in_vllm.check, scheme)
        if trial.foreseen == "refused":
            return trials.run(source, self.loader, in_vllm.check, scheme, loader="vllm")
        return trial

    def _set_faults(self, model_type, faults):
        if self.record and (facts := facts_of(model_type)):
            others = {k: v for k, v in facts.faults.items() if not k.startswith(self.loader)}
            storage.update(model_type, faults=others | faults)

    def _fault(self, name, scheme, trial):
        """Most older models are float32, and some fail only in the type that they are tried in."""
        if self.loader == "transformers" and self._trial(name, scheme, torch.float32).is_honest:
            return f"{trial.outcome} in 16 bits"
        return trial.outcome

    def try_classes(self, model_type, names):
        self._set_faults(model_type, {})
        faults = {}
        for name in names:
            try:
                found = {scheme: self._trial(name, scheme) for scheme in trials.SCHEMES}
            except trials.NoModelError as error:
                print(name, "is not tried:", error, flush=True)
                continue
            self.counts["classes"] += 1
            for scheme, trial in found.items():
                self.counts[trial.outcome or "refused"] += 1
                if not trial.is_honest:
                    self.counts["unforeseen"] += 1
                    if self.record:
                        faults[f"{self.loader} {scheme}"] = self._fault(name, scheme, trial)
            print(name, *(f"{scheme}: {trial}" for scheme, trial in found.items()), flush=True)
        self._set_faults(model_type, faults)

    def _first_in_vllm(self, model_type, names):
        """The first of these classes whose tiny model vLLM loads as floats."""
        for name in names:
            try:
                source = trials.saved(name, Path(self.folder, str(torch.bfloat16)))
                return name, from_vllm.facts_of(source, facts_of(model_type))
            except Exception as error:
                print(name, "is not tried:", repr(error)[:200], flush=True)
        return None, {}

    def run_vllm(self, types):
        # vLLM also runs language models that it has no class for, through transformers' own.
        registered, causal = vllm_on_cpu.classes(), tiny.classes("CAUSAL_LM")
        for model_type, names in classes_by_type(tiny.all_classes(), types).items():
            candidates = [name for name in names if name in registered]
            candidates = candidates or [name for name in names if name in causal]
            if not (candidates and facts_of(model_type)):
                continue
            name, found = self._first_in_vllm(model_type, candidates)
            if self.record:
                classes = {other for other in names if other in registered or other == name}
                empty = {key: None for key in Facts._fields if key.startswith("vllm")}
                storage.update(model_type, **empty | found | {"vllm_classes": classes})
            self.try_classes(model_type, [name] if name else [])

    def run_transformers(self, types):
        for model_type, names in classes_by_type(tiny.classes(*tiny.TASKS), types).items():
            self.try_classes(model_type, names)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("command", choices=["layers", "transformers", "vllm"])
    parser.add_argument("types", nargs="*", help="by default, every model type")
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--cache", help="a folder that keeps the tiny models for another run")
    arguments = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    transformers.logging.disable_progress_bar()
    if arguments.command == "layers":
        return derive_layers(arguments.types)
    with tempfile.TemporaryDirectory() as scratch:
        sweep = Sweep(arguments.command, arguments.cache or scratch, arguments.record)
        try:
            getattr(sweep, f"run_{arguments.command}")(arguments.types)
        finally:
            if arguments.record:
                storage.save()
    print(dict(sweep.counts))
    return bool(sweep.counts["unforeseen"]) and not arguments.record


if __name__ == "__main__":
    sys.exit(main())
