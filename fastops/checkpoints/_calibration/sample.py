"""The sample: sequences of tokens, cut from a text or written by the model itself."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from tqdm import tqdm

from fastops._errors import FastopsValueError
from fastops.checkpoints._calibration.cache import CacheOnDisk
from fastops.checkpoints._calibration.model import Model, replacing_forward
from fastops.checkpoints._calibration.options import LEAST_TOKENS, SampleOptions
from fastops.checkpoints._calibration.streams import check_runs

_LENGTH = 256  # tokens in a sequence
# Sequences that are generated together, since each step of generation reads all the weights.
_WRITTEN_AT_ONCE = 64
_MOST_CHARACTERS = 16  # No usual text averages more characters than this for each token.
# From a random first token, a model mostly writes prose. These lead it to other kinds of text.
_OPENINGS = ("import", "#include <", "def", "function", "class", "# ", "{\n", "Problem:")


def progress_bar(label: str, total: int, shown: bool) -> "tqdm[Any]":
    """A progress bar on standard error. It is hidden unless that is a terminal."""
    form = "{l_bar}{bar}| {elapsed}<{remaining}"
    hidden = None if shown else True
    return tqdm(desc=label, total=total, bar_format=form, smoothing=0, leave=False, disable=hidden)


def _start(tokenizer: Any) -> list[int]:
    """The token that the tokenizer puts before every text, if it has one."""
    first: list[int] = tokenizer("a").input_ids[:1]
    return first if first == [tokenizer.bos_token_id] else []


def _from_text(model: Model, options: SampleOptions, count: int, length: int) -> torch.Tensor:
    """Passages from all over the text, in a random order."""
    text, start = options.read_text(), _start(model.tokenizer)
    piece = length * _MOST_CHARACTERS
    if len(text) > count * piece:  # tokenizing all of a long text would take minutes
        stride = len(text) // count
        text = "".join(text[i * stride : i * stride + piece] for i in range(count))
    tokens = torch.tensor(model.tokenizer(text, add_special_tokens=False).input_ids)
    if len(tokens) < LEAST_TOKENS:
        raise FastopsValueError(
            f"{options.text} has {len(tokens):,} tokens, but at least {LEAST_TOKENS:,} are needed;"
            " give a longer text, or none"
        )
    if tokens.max() >= model.vocabulary:
        raise FastopsValueError(f"the tokenizer of {model.path} has tokens that the model lacks")
    passages = tokens.unfold(0, length - len(start), length - len(start))
    order = torch.randperm(len(passages), generator=torch.Generator().manual_seed(options.seed))
    passages = passages[order[:count]]
    return torch.cat([passages.new_tensor(start).expand(len(passages), -1), passages], 1)


def _chat_opening(tokenizer: Any) -> list[int]:
    """The chat template up to a user's first word. The model then plays both parts."""
    mark = "\N{OBJECT REPLACEMENT CHARACTER}"
    with suppress(Exception):  # there may be no template, and one may raise whatever it likes
        text = tokenizer.apply_chat_template([{"role": "user", "content": mark}], tokenize=False)
        return list(tokenizer(text[: text.index(mark)], add_special_tokens=False).input_ids)
    return []


def _openings(model: Model, count: int, length: int, random: torch.Generator) -> list[list[int]]:
    """Each sequence's first tokens: a chat, one of `_OPENINGS` or, for half, a random token."""
    tokenizer, known = model.tokenizer, min(model.vocabulary, len(model.tokenizer))
    start, chat = _start(tokenizer), _chat_opening(tokenizer)
    openings = []
    for i, token in enumerate(torch.randint(known, (count,), generator=random).tolist()):
        opening = [*start, token]
        if i % 4 == 1 and 0 < len(chat) <= length // 2:
            opening = chat
        elif i % 4 == 3:
            text = _OPENINGS[i // 4 % len(_OPENINGS)]
            opening = [*start, *tokenizer(text, add_special_tokens=False).input_ids]
        openings.append(opening if opening and max(opening) < known else [token])
    return openings


def drawn(probabilities: torch.Tensor, random: torch.Generator) -> torch.Tensor:
    """Draw one token from each row of `probabilities`, and return them as a column.

    It uses one random number for each row, on any device.
    """
    totals = probabilities.cumsum(-1)
    points = torch.rand(len(totals), 1, generator=random).to(totals) * totals[:, -1:]
    return torch.searchsorted(totals, points).clamp(max=totals.shape[1] - 1)


def _written(
    model: Model,
    openings: list[list[int]],
    length: int,
    random: torch.Generator,
    scratch: Path | None,
    tick: Callable[[], Any],
) -> torch.Tensor:
    """Have the model continue each opening to `length` tokens.

    Each token is drawn from the model's own distribution, even after an end-of-text token.
    """

    def draw(tokens: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        chosen, position = drawn(logits.softmax(-1), random), tokens.shape[1]
        for row, opening in enumerate(openings):
            if position < len(opening):
                chosen[row] = opening[position]
        tick()
        return torch.zeros_like(logits).scatter_(1, chosen, 1)

    first = torch.tensor([opening[:1] for opening in openings], device=model.device)
    with (
        model.whole() as network,
        CacheOnDisk(model, scratch) as cache,
        replacing_forward(model.blocks, cache.run_block),
        model.explaining("run"),
    ):
        network.generation_config = transformers.GenerationConfig(max_length=length)
        tokens: torch.Tensor = network.generate(
            input_ids=first,
            attention_mask=torch.ones_like(first),
            logits_processor=transformers.LogitsProcessorList([draw]),
        )
    return tokens.cpu()


def sample_of(
    model: Model, options: SampleOptions, scratch: Path | None, progress: bool
) -> torch.Tensor:
    """A matrix of tokens, with a sequence in each row. `scratch` is a folder for unnamed files.

    A model that cannot be run is refused here.
    """
    context = getattr(model.config, "max_position_embeddings", None) or _LENGTH
    length = min(context, _LENGTH) if context > 0 else _LENGTH
    count = math.ceil(options.tokens / length)
    passages = _from_text(model, options, count, length) if options.text else None
    check_runs(model)  # it reads all the weights, so a fault in the text is found first
    if passages is not None:
        return passages
    random = torch.Generator().manual_seed(options.seed)
    openings, firsts = _openings(model, count, length, random), range(0, count, _WRITTEN_AT_ONCE)
    with progress_bar("Writing a sample", len(firsts) * (length - 1), progress) as bar:
        batches = (openings[first : first + _WRITTEN_AT_ONCE] for first in firsts)
        return torch.cat([_written(model, x, length, random, scratch, bar.update) for x in batches])


def batches_of(model: Model, sample: torch.Tensor) -> list[torch.Tensor]:
    """Split the sample into batches that are large enough to keep the device busy."""
    tokens = 8192 if model.device.type == "cuda" else 1024
    return list(torch.split(sample, max(tokens // sample.shape[1], 1)))
