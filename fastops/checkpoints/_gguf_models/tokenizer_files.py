"""GGUF's vocabulary as the files of a transformers tokenizer."""

import json
import re
from typing import Any

from fastops._errors import FastopsValueError
from fastops.checkpoints._containers.folder import Json
from fastops.checkpoints._gguf_models import pre_tokenizers
from fastops.checkpoints._gguf_models.vocabulary import (
    PHI_3_NAME,
    PHI_3_TOKENS,
    PREPEND,
    REPLACE,
    SPACE,
    SPECIAL_TOKENS,
    splits,
)

_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}


def _byte_level(keys: Json) -> Json:
    row = pre_tokenizers.named(keys.get("pre"))
    steps = {"type": "Sequence", "pretokenizers": pre_tokenizers.steps_of(row)}
    model = {"merges": keys["merges"], "ignore_merges": row.ignore_merges}
    return {"pre_tokenizer": steps, "decoder": _BYTE_LEVEL, "model": model}


def _sentencepiece(keys: Json, tokens: list[str]) -> Json:
    """A SentencePiece vocabulary as the parts of a BPE tokenizer.

    Every pair that forms a token is a merge, and the token's score ranks it.
    """
    from gguf import TokenType

    types, scores = keys["token_type"], keys["scores"]
    pieces = {token: id for id, token in enumerate(tokens) if types[id] == TokenType.NORMAL}
    merges = [
        pair
        for token in sorted(pieces, key=lambda token: -scores[pieces[token]])
        for pair in sorted(splits(token, pieces), key=lambda pair: -len(pair[0]))
    ]
    normalizers = [REPLACE]
    decoders: list[Json] = [{"type": "Replace", "pattern": {"String": SPACE}, "content": " "}]
    decoders += [{"type": "ByteFallback"}, {"type": "Fuse"}]
    if keys.get("add_space_prefix", True):
        normalizers.insert(0, PREPEND)
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    unknown = next((t for id, t in enumerate(tokens) if types[id] == TokenType.UNKNOWN), None)
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {"merges": merges, "byte_fallback": True, "fuse_unk": True, "unk_token": unknown},
    }


def _post_processor(before: list[str], after: list[str], ids: dict[str, int]) -> Json:
    def template(sequence: str) -> list[Json]:
        ends = ([{"SpecialToken": {"id": t, "type_id": 0}} for t in end] for end in (before, after))
        return [*next(ends), {"Sequence": {"id": sequence, "type_id": 0}}, *next(ends)]

    return {
        "type": "TemplateProcessing",
        "single": template("A"),
        "pair": template("A") + template("B"),
        "special_tokens": {t: {"id": t, "ids": [ids[t]], "tokens": [t]} for t in before + after},
    }


def _added_tokens(keys: Json, tokens: list[str], strips: bool) -> list[Json]:
    from gguf import TokenType

    kinds = TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED
    return [
        {
            "id": id,
            "content": token,
            "single_word": False,
            "lstrip": False,
            "rstrip": strips and token not in PHI_3_TOKENS[1:],
            "normalized": token != keys["tokens"][id],  # its spaces became SentencePiece's sign
            "special": keys["token_type"][id] != TokenType.USER_DEFINED,
        }
        for id, token in enumerate(tokens)
        if keys["token_type"][id] in kinds
    ]


def _as_text(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, indent=1) + "\n"


def _files(metadata: Json) -> tuple[dict[str, str], Json]:
    from gguf import TokenType

    keys = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    kind, tokens = keys.get("model"), list(keys.get("tokens", ()))
    while tokens and keys["token_type"][len(tokens) - 1] == TokenType.UNUSED:
        tokens.pop()  # these only pad the vocabulary to the embedding's rows
    if kind == "gpt2":
        tokenizer = _byte_level(keys)
        adds_bos = pre_tokenizers.named(keys["pre"]).ignore_merges  # as llama.cpp implies
    elif kind == "llama":
        tokens = [token.replace(" ", SPACE) for token in tokens]
        tokenizer, adds_bos = _sentencepiece(keys, tokens), True
        keys = {"bos_token_id": 1, "eos_token_id": 2} | keys  # as llama.cpp implies
    else:
        raise FastopsValueError(f"fastops does not know its kind of tokenizer, {kind!r:.60}")
    ids = {token: id for id, token in enumerate(tokens)}
    if len(ids) < len(tokens):
        raise FastopsValueError("its vocabulary has a token twice")
    roles = {role: keys.get(f"{name}_token_id", -1) for role, name in SPECIAL_TOKENS.items()}
    special = {role: tokens[id] for role, id in roles.items() if id in range(len(tokens))}
    before = [special["bos"]] if keys.get("add_bos_token", adds_bos) else []
    after = [special["eos"]] if keys.get("add_eos_token") else []
    strips = bool(PHI_3_NAME.search(metadata.get("general.name", "")))
    tokenizer["model"] = {"type": "BPE", "vocab": ids} | tokenizer["model"]
    tokenizer |= {"version": "1.0", "added_tokens": _added_tokens(keys, tokens, strips)}
    tokenizer["post_processor"] = _post_processor(before, after, ids)

    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}
    settings |= {f"{role}_token": special.get(role) for role in SPECIAL_TOKENS}
    settings["model_input_names"] = ["input_ids", "attention_mask"]
    files = {"tokenizer.json": _as_text(tokenizer), "tokenizer_config.json": _as_text(settings)}
    for key, text in metadata.items():
        # The pattern also keeps a name from leading out of the folder.
        if (match := re.fullmatch(r"tokenizer\.chat_template(?:\.(\w+))?", key)) and text:
            name = f"additional_chat_templates/{match[1]}" if match[1] else "chat_template"
            files[f"{name}.jinja"] = str(text)

    config: dict[str, Any] = {
        f"{r}_token_id": ids.get(special.get(r, "")) for r in ("bos", "eos", "pad")
    }
    ends = [keys[key] for key in ("eos_token_id", "eot_token_id", "eom_token_id") if key in keys]
    generation = config | {"eos_token_id": list(dict.fromkeys(ends)) or None}
    return files | {"generation_config.json": _as_text(generation)}, config


def from_gguf(metadata: Json) -> tuple[dict[str, str], Json]:
    """The text of each file, and the keys of config.json that name special tokens."""
    try:
        return _files(metadata)
    except FastopsValueError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise FastopsValueError(f"its vocabulary is malformed: {error!r:.100}") from error
