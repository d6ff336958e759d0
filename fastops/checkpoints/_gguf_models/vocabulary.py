"""A folder's tokenizer as GGUF's metadata."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fastops._errors import FastopsValueError
from fastops.checkpoints._containers.folder import Json, read_bytes, read_json
from fastops.checkpoints._gguf_models import pre_tokenizers
from fastops.checkpoints._gguf_models.pre_tokenizers import flattened
from fastops.checkpoints._report import some

SPACE = "▁"  # SentencePiece's sign for a space
# transformers' word for each special token, with GGUF's.
SPECIAL_TOKENS = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
# In a model whose name matches, llama.cpp drops the white space after a special token. It then
# fails unless the vocabulary has these tokens. It keeps the white space after all but the first.
PHI_3_NAME = re.compile(r"(?i)phi-?3")
PHI_3_TOKENS = ("</s>", "<unk>", "<s>", "<|endoftext|>")
PREPEND: Json = {"type": "Prepend", "prepend": SPACE}
REPLACE: Json = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
# Gemma has this step after REPLACE, where it finds nothing to split.
_IDLE_SPLIT = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious"}
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def splits(token: str, pieces: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The pairs of pieces that SentencePiece would merge into `token`."""
    for cut in range(1, len(token)):
        if token[:cut] in pieces and token[cut:] in pieces:
            yield token[:cut], token[cut:]


def _optional_json(path: Path) -> Json:
    return read_json(path) if path.is_file() else {}


def _text(path: Path) -> str:
    return read_bytes(path).decode("utf-8-sig").replace("\r\n", "\n")


class _Vocabulary:
    """The tokens of a folder, with one for each row of the model's embedding."""

    def __init__(self, folder: Path, size: int, warnings: list[str]) -> None:
        from gguf import TokenType

        self.folder, self.warnings = folder, warnings
        self.tokenizer = read_json(folder / "tokenizer.json")
        self.settings = _optional_json(folder / "special_tokens_map.json")
        self.settings |= _optional_json(folder / "tokenizer_config.json")
        self.bpe = self.tokenizer["model"]
        affixes = self.bpe.get("continuing_subword_prefix") or self.bpe.get("end_of_word_suffix")
        if self.bpe.get("type", "BPE") != "BPE" or "merges" not in self.bpe or affixes:
            raise FastopsValueError("its tokenizer is neither byte-level BPE nor SentencePiece's")
        self.merges = [m.split(" ") if isinstance(m, str) else m for m in self.bpe["merges"]]

        added = {token["id"]: token for token in self.tokenizer.get("added_tokens") or ()}
        stated = self.settings.get("added_tokens_decoder") or {}
        added |= {int(id): token for id, token in stated.items()}
        self.added = {id: token for id, token in added.items() if 0 <= id < size}
        if beyond := [token["content"] for id, token in added.items() if id not in self.added]:
            warnings.append(f"left out tokens that the model has no embedding for: {some(beyond)}")
        self.tokens = [f"[PAD{id}]" for id in range(size)]
        self.types = np.full(size, TokenType.UNUSED, np.int32)
        for token, id in self.bpe["vocab"].items():
            if 0 <= id < size:
                self.tokens[id], self.types[id] = token, TokenType.NORMAL
            elif id not in added:
                raise FastopsValueError(f"its tokenizer has more tokens than the model's {size:,}")
        for id, token in self.added.items():
            self.tokens[id] = token["content"]
            self.types[id] = TokenType.CONTROL if token.get("special") else TokenType.USER_DEFINED
        self.ids = {token: id for id, token in enumerate(self.tokens)}
        if len(self.ids) < size or not all(isinstance(token, str) for token in self.ids):
            raise FastopsValueError("its tokenizer has a token twice, or one that is no text")

    def byte_level_keys(self) -> Json:
        normalizers = [step["type"] for step in flattened(self.tokenizer.get("normalizer"))]
        # llama.cpp does not compose accents, but ordinary text has them composed already.
        if normalizers not in ([], ["NFC"]):
            raise FastopsValueError(f"llama.cpp lacks its tokenizer's normalizer, {normalizers}")
        pre_tokenizer = pre_tokenizers.name_of(self.tokenizer)
        merges = [f"{left} {right}" for left, right in self.merges]
        return {"model": "gpt2", "pre": pre_tokenizer, "merges": merges}

    def _adds_a_space(self) -> bool:
        normalizers = flattened(self.tokenizer.get("normalizer"))
        steps = flattened(self.tokenizer.get("pre_tokenizer"))
        steps = [step for step in steps if step != _IDLE_SPLIT | {"invert": False}]
        if not steps and normalizers in ([REPLACE], [PREPEND, REPLACE]):
            spaced = [token["content"] for token in self.added.values() if token.get("normalized")]
            if spaced and PREPEND in normalizers:
                self.warnings.append(
                    f"llama.cpp finds {some(spaced)} anywhere, this tokenizer only after a space"
                )
            return PREPEND in normalizers and self.settings.get("add_prefix_space") is not False
        if normalizers or [(s["type"], s.get("replacement")) for s in steps] != [
            ("Metaspace", SPACE)
        ]:
            raise FastopsValueError("its pre-tokenizer is not SentencePiece's")
        (step,) = steps
        if step.get("split", True) and any(SPACE in token[1:] for token in self.bpe["vocab"]):
            raise FastopsValueError("its pre-tokenizer splits at spaces, but its tokens span them")
        if step.get("prepend_scheme") == "never" or step.get("add_prefix_space") is False:
            return False
        self.warnings.append(
            "llama.cpp puts a space before all text, where this tokenizer leaves it out after a"
            " special token, or if the text starts with one"
        )
        return True

    def sentencepiece_keys(self) -> Json:
        """GGUF's keys for a SentencePiece tokenizer.

        llama.cpp merges the pair with the best score, so a token's score is minus its merge's rank.
        """
        from gguf import TokenType

        if missing := [byte for byte in BYTES if byte not in self.ids]:
            raise FastopsValueError(f"llama.cpp needs a token for each byte, such as {missing[0]}")
        self.types[[self.ids[byte] for byte in BYTES]] = TokenType.BYTE
        if (unknown := self.ids.get(self.bpe.get("unk_token"))) is not None:
            self.types[unknown] = TokenType.UNKNOWN
        scores = np.full(len(self.tokens), -len(self.merges), np.float32)
        for rank, pair in reversed(list(enumerate(self.merges))):
            scores[self.ids["".join(pair)]] = -rank
        for id, token in self.added.items():
            if SPACE in token["content"] and not token.get("special"):
                if token.get("normalized"):  # llama.cpp looks for added tokens in the raw text
                    self.tokens[id] = token["content"].replace(SPACE, " ")
                else:  # this token never matches a space in raw text, so only merges reach it
                    self.types[id] = TokenType.NORMAL
        normal = {self.tokens[id]: id for id in np.flatnonzero(self.types == TokenType.NORMAL)}
        listed = set(map(tuple, self.merges))
        if unlisted := [t for t in normal if not listed.issuperset(splits(t, normal))]:
            self.warnings.append(
                f"llama.cpp may form {some(unlisted)} from pieces that this tokenizer leaves apart"
            )
        keys = {"model": "llama", "pre": "default", "scores": scores}
        return keys | {"add_space_prefix": self._adds_a_space()}

    def special_keys(self, config: Json) -> Json:
        """The special tokens, and whether they are put around each text."""
        ids, generation = {}, _optional_json(self.folder / "generation_config.json")

        def stated(role: str, *tables: Json) -> list[int]:
            values = [table.get(f"{role}_token_id") for table in tables]
            flat = [
                id for value in values for id in (value if isinstance(value, list) else [value])
            ]
            return [id for id in flat if type(id) is int and 0 <= id < len(self.tokens)]

        for role, name in SPECIAL_TOKENS.items():
            token = self.settings.get(f"{role}_token")
            token = token["content"] if isinstance(token, dict) else token
            if found := ([self.ids[token]] if token in self.ids else stated(role, config)):
                ids[name] = found[0]
        around = dict(zip(("bos", "eos"), self._around_each_text(), strict=True))
        ids |= {role: tokens[0] for role, tokens in around.items() if tokens}
        # A model may end its answer with several tokens. GGUF has two more places for them.
        ends = [
            id for id in dict.fromkeys(stated("eos", generation, config)) if id != ids.get("eos")
        ]
        ids |= dict(zip(("eot", "eom"), ends, strict=False))
        keys: Json = {f"{name}_token_id": id for name, id in ids.items()}
        return keys | {f"add_{role}_token": bool(tokens) for role, tokens in around.items()}

    def _around_each_text(self) -> tuple[list[int], list[int]]:
        before: list[int] = []
        after: list[int] = []
        for step in flattened(self.tokenizer.get("post_processor")):
            if step["type"] == "TemplateProcessing":
                side = before
                for piece in step["single"]:
                    if "Sequence" in piece:
                        side = after
                    else:
                        side += step["special_tokens"][piece["SpecialToken"]["id"]]["ids"]
            elif step["type"] != "ByteLevel":
                raise FastopsValueError(f"llama.cpp lacks its tokenizer's {step['type']}")
        if len(before) > 1 or len(after) > 1:
            raise FastopsValueError("llama.cpp puts at most one token at each end of a text")
        return before, after

    def name_for_llama_cpp(self, name: str) -> str:
        """The model's name, changed so that llama.cpp strips white space as the tokenizer does."""
        stripping = [
            t["content"] for t in self.added.values() if t.get("lstrip") or t.get("rstrip")
        ]
        if stripping and all(token in self.ids for token in PHI_3_TOKENS):
            return name if PHI_3_NAME.search(name) else f"{name} (Phi-3)"
        if stripping:
            self.warnings.append(f"llama.cpp keeps the white space around {some(stripping)}")
        return PHI_3_NAME.sub("Phi 3", name)

    def chat_templates(self) -> dict[str, str]:
        """The chat templates by name. As in transformers, .jinja files override the config."""
        files = {p.stem: p for p in sorted(self.folder.glob("additional_chat_templates/*.jinja"))}
        if (default := self.folder / "chat_template.jinja").is_file():
            files["default"] = default
        if files:
            return {name: _text(path) for name, path in files.items()}
        stated = (_optional_json(self.folder / "chat_template.json") | self.settings).get(
            "chat_template"
        )
        if isinstance(stated, list):
            return {entry["name"]: entry["template"] for entry in stated}
        return {"default": stated} if stated else {}


def _keys(folder: Path, config: Json, name: str, warnings: list[str]) -> Json:
    vocabulary = _Vocabulary(folder, config["vocab_size"], warnings)
    if vocabulary.bpe.get("byte_fallback"):
        keys = vocabulary.sentencepiece_keys()
    else:
        keys = vocabulary.byte_level_keys()
    keys |= {"tokens": vocabulary.tokens, "token_type": vocabulary.types}
    keys |= vocabulary.special_keys(config)
    keys["clean_spaces"] = bool(vocabulary.settings.get("clean_up_tokenization_spaces"))
    result = {"general.name": vocabulary.name_for_llama_cpp(name)}
    result |= {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    templates = vocabulary.chat_templates()
    if not all(isinstance(template, str) for template in templates.values()):
        raise FastopsValueError("its chat template is no text")
    if "default" in templates:
        result["tokenizer.chat_template"] = templates.pop("default")
    if templates:
        named = {re.sub(r"[^A-Za-z0-9]", "_", key): text for key, text in templates.items()}
        result |= {f"tokenizer.chat_template.{key}": text for key, text in named.items()}
        return result | {"tokenizer.chat_templates": list(named)}
    return result


def to_gguf(folder: Path, config: Json, name: str, warnings: list[str]) -> Json:
    """The tokenizer's keys, and the model's name, on which llama.cpp's tokenizer depends too."""
    if not (folder / "tokenizer.json").is_file():
        raise FastopsValueError(
            "it has no tokenizer.json, which a tokenizer's save_pretrained writes in transformers"
        )
    try:
        return _keys(folder, config, name, warnings)
    except FastopsValueError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise FastopsValueError(f"its tokenizer's files are malformed: {error!r:.100}") from error
