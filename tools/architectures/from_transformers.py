"""The layers of a model type, as transformers builds them and names them on disk."""

import contextlib
import copy
import itertools
from collections import defaultdict

import torch
from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.pytorch_utils import Conv1D

from fastops.checkpoints._architectures.templates import NUMBER, template_of
from tools.architectures import tiny


def _templates(disk, memory):
    """A number that renaming changes, as when `mlp.0` becomes `fc1`, stays in the templates."""
    pairs = zip(NUMBER.findall(disk), NUMBER.findall(memory), strict=False)
    count = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
    return template_of(disk, count), template_of(memory, count)


def _read_while_loading(model):
    """The linear layers whose `weight` the model reads as it loads. A packed layer has none."""
    linears = {m: name for name, m in model.named_modules() if isinstance(m, torch.nn.Linear)}
    for parameter in model.parameters():
        parameter._is_hf_initialized = True
    for module in model.modules():
        module._is_hf_initialized = False
    weights, read = {module: module._parameters.pop("weight") for module in linears}, set()
    try:
        while True:
            try:
                model.initialize_weights()
                return read
            except AttributeError as error:
                trace = error.__traceback__
                while trace.tb_next:
                    trace = trace.tb_next
                name = template_of(linears[trace.tb_frame.f_locals["self"]])
                assert name not in read
                read.add(name)
                for module in linears:
                    if template_of(linears[module]) == name:
                        module._parameters["weight"] = weights[module]
    finally:
        for module, weight in weights.items():
            module._parameters["weight"] = weight


class Survey:
    """Collects the facts of one model type from any number of its models."""

    def __init__(self):
        self.sets, self.renamed, self.prefix = defaultdict(set), defaultdict(set), None

    def add(self, model):
        self.prefix = model.base_model_prefix if self.prefix is None else self.prefix
        state, modules = model.state_dict(), dict(model.named_modules(remove_duplicate=False))
        rules = get_model_conversion_mapping(model)
        renamings = [rule for rule in rules if isinstance(rule, loading.WeightRenaming)]
        converters = [rule for rule in rules if isinstance(rule, loading.WeightConverter)]
        by_source = {source: rule for rule in converters for source in rule.source_patterns}
        linears = {name for name, module in modules.items() if isinstance(module, torch.nn.Linear)}
        read = _read_while_loading(model)

        def short(name):
            return name.removesuffix(".weight").removeprefix(f"{self.prefix}.")

        def in_memory(key):
            name, source = loading.rename_source_key(
                key, renamings, converters, model.base_model_prefix, state
            )
            return (key, None) if name not in state and key in state else (name, source)

        matrices = {key: x for key, x in state.items() if x.ndim >= 2}
        on_disk = loading.revert_weight_conversion(model, matrices)
        # A file may also have the names that are in memory, or one matrix for each expert.
        candidates = {key: x.ndim for key, x in (state | on_disk).items()}
        for key in [key for key, x in on_disk.items() if x.ndim == 3]:
            for leaf in ("gate_proj", "up_proj", "down_proj"):
                if in_memory(expert := f"{key.rpartition('.')[0]}.0.{leaf}.weight")[1]:
                    candidates[expert] = 2
        for key, ndim in candidates.items():
            target, source = in_memory(key)
            if target not in state or not key.endswith(".weight"):
                continue
            layer, template = target.removesuffix(".weight"), template_of(short(key))
            if ndim == 2 and state[target].ndim == 3 and source:
                self.sets["experts"].add(template)
                continue
            if source and source.endswith(".weight") and key in on_disk:
                self.sets["converted"].add(template)
            if layer in linears:
                targets = by_source[source].target_patterns if source else [""]
                for other in targets:
                    disk, memory = _templates(short(key), short(target.replace(targets[0], other)))
                    self.renamed[disk].add(memory)
                if source:
                    self.sets["split"].add(disk)
                if template_of(layer) in read:
                    self.sets["read"].add(disk)
            elif ndim == 2:
                self.sets["conv1d" if isinstance(modules[layer], Conv1D) else "other"].add(template)
        for name, module in modules.items():
            if name in linears:
                self.sets["in_memory"].add(template_of(short(name)))
            if type(module).__name__ == "Llama4TextExperts":  # transformers swaps it for Linears
                for leaf in ("gate_proj", "up_proj", "down_proj"):
                    expert = f"{template_of(short(name))}.#.{leaf}"
                    self.renamed[expert].add(expert)
                    self.sets["unstacked"].add(expert)
        self._add_ties(model, linears, short)

    def _add_ties(self, model, linears, short):
        """Ties count whether or not this config asks for them."""
        for module in model.modules():
            if hasattr(module, "config") and hasattr(module, "get_expanded_tied_weights_keys"):
                module.config.tie_word_embeddings = True
        with contextlib.suppress(ValueError):
            for pair in model.get_expanded_tied_weights_keys(all_submodels=True).items():
                layers = {key.removesuffix(".weight") for key in pair} & linears
                self.sets["tied"] |= {template_of(short(name)) for name in layers}

    def facts(self):
        renamed = {disk: names for disk, names in self.renamed.items() if names != {disk}}
        in_memory = self.sets.pop("in_memory", set())
        # The names in memory go without saying where they are what another name becomes.
        targets = set().union(*renamed.values())
        linear = (self.renamed.keys() | in_memory) - renamed.keys() - targets
        return {"prefix": self.prefix, "linear": linear, "renamed": renamed, **self.sets}


def facts_of(names):
    """The facts of the model type whose classes these are, or None if none can be built."""
    survey, full_size = Survey(), True
    for name in names:
        makers = [
            lambda name=name, variant=variant: tiny.tiny_config(name, variant)
            for variant in range(tiny.count_variants(name))
        ]
        if full_size:  # shrinking may lose a kind of layer
            makers.append(lambda name=name: tiny.with_few_experts(tiny.full_config(name)))
        for make in makers:
            try:
                config = make()
                model = tiny.on_meta(name, copy.deepcopy(config))
            except Exception:
                continue
            survey.add(model)
            full_size, built = False, config
    if survey.prefix is None:
        return None
    return survey.facts() | {"ties": bool(getattr(built, "tie_word_embeddings", False))}
