"""llama.cpp gives transformers' tokens and logits for a folder that fastops wrote as GGUF."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download

from fastops import checkpoints
from fastops.checkpoints._gguf_models.families import FAMILIES
from tests.checkpoints import smollm
from tests.checkpoints.smollm import llama
from tests.checkpoints.support import read_json, run

pytestmark = pytest.mark.loaders

AWKWARD = (
    "Größe: naïve café, Привет мир! 日本語のテキスト, 한국어, مرحبا, हिन्दी 🦙🚀 👨‍👩‍👧 ✅\n"
    "a  b   c     d\t\tx\n\n\n  y \r\n It's THEY'RE we'll I'M 1 12 123 1234567 3.14"
    " x=y+1;// C:\\\\ camelCase HTTPServer ...!!! ___ end   "
)
TEMPLATE = "{% for m in messages %}<|user|>{{ m['content'] }}<|end|>{% endfor %}"
ADDED = ["<|endoftext|>", "<|user|>", "<|end|>"]
VOCABULARY = 1024


def byte_level(kind):
    """Trained here, with the steps that transformers itself gives such a tokenizer."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast, Qwen2Tokenizer
    from transformers.convert_slow_tokenizer import TikTokenConverter

    tokenizer = Tokenizer(models.BPE(ignore_merges=kind == "llama-bpe"))
    if kind == "qwen2":
        steps = Qwen2Tokenizer().backend_tokenizer.pre_tokenizer
    elif kind == "gpt-2":
        steps = pre_tokenizers.ByteLevel(add_prefix_space=False)
    else:
        split = pre_tokenizers.Split(Regex(TikTokenConverter().pattern), "isolated")
        steps = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])
    tokenizer.pre_tokenizer, tokenizer.decoder = steps, decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=1000, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([smollm.TEXT, *[AWKWARD] * 20], trainer)
    tokenizer.add_special_tokens(ADDED)
    if kind == "llama-bpe":
        first = [(ADDED[0], tokenizer.token_to_id(ADDED[0]))]
        tokenizer.post_processor = processors.TemplateProcessing(f"{ADDED[0]} $A", None, first)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=ADDED[0], eos_token=ADDED[2]
    )


def sentencepiece(kind):
    import sentencepiece
    from tokenizers import AddedToken
    from transformers import GemmaTokenizer, LlamaTokenizer, PreTrainedTokenizerFast
    from transformers.tokenization_utils_base import generate_merges

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*smollm.TEXT.split(". "), *AWKWARD.split("\n")[1:] * 20]),
        model_writer=model,
        **{"model_type": "bpe", "vocab_size": 1000, "byte_fallback": True, "minloglevel": 2},
        **{"normalization_rule_name": "identity", "remove_extra_whitespaces": False},
        allow_whitespace_only_pieces=True,
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    vocab = {pieces.id_to_piece(id): id for id in range(len(pieces))}
    merges = generate_merges(vocab, {piece: pieces.get_score(id) for piece, id in vocab.items()})
    special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    tokenizer = GemmaTokenizer(vocab, merges, add_bos_token=True, **special)
    if kind != "gemma":  # the normalizer that Llama 2, Mistral and Phi-3 ship
        from tokenizers import normalizers

        inner = LlamaTokenizer(vocab, merges, add_bos_token=True).backend_tokenizer
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        inner.normalizer, inner.pre_tokenizer = normalizers.Sequence(steps), None
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner, **special)
    strips = kind == "phi3"
    added = [AddedToken(t, special=True, rstrip=strips and t != ADDED[0]) for t in ADDED]
    tokenizer.add_tokens(added, special_tokens=True)
    return tokenizer


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    from tokenizers import AddedToken

    root = tmp_path_factory.mktemp("tokenizers")
    for kind in ("gpt-2", "qwen2", "llama-bpe", "dbrx", "llama", "gemma", "phi3"):
        tokenizer = (sentencepiece if kind in ("llama", "gemma", "phi3") else byte_level)(kind)
        tokenizer.add_tokens([AddedToken("<think>", normalized=False, rstrip=kind == "phi3")])
        tokenizer.chat_template = TEMPLATE
        tokenizer.save_pretrained(root / kind)
    return root


def rope(kind, **parameters):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5000.0} | parameters}


SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
SHORT = {"original_max_position_embeddings": 64}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 16}
FACTORS = {"long_factor": [1.0, 2, 3, 4, 5, 6], "short_factor": [1.0, 1, 1.1, 1.2, 1.3, 1.4]}
LOCAL = {"rope_type": "default", "rope_theta": 300.0}
MODELS = {
    "llama": ("llama", "llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 32}),
    "llama 3": (
        *("llama", "llama-bpe"),
        rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=3.0, **SHORT)
        | {"tie_word_embeddings": True},
    ),
    "llama, linear": ("llama", "dbrx", rope("linear", factor=4.0)),
    "mistral": ("mistral", "llama", {}),
    "mixtral": ("mixtral", "llama", {"num_local_experts": 4}),
    "smollm3": ("smollm3", "llama-bpe", {"num_hidden_layers": 5}),
    "qwen2": ("qwen2", "qwen2", rope("yarn", factor=8.0, **SHORT)),
    "qwen2_moe": (
        *("qwen2_moe", "qwen2"),
        EXPERTS | {"shared_expert_intermediate_size": 64, "tie_word_embeddings": True},
    ),
    "qwen3": ("qwen3", "qwen2", rope("yarn", factor=8.0, attention_factor=1.5, **SHORT)),
    "qwen3_moe": ("qwen3_moe", "qwen2", EXPERTS | {"norm_topk_prob": True}),
    "gemma": ("gemma", "gemma", {"head_dim": 32}),
    "gemma2": ("gemma2", "gemma", GEMMA | {"attn_logit_softcapping": 5.0}),
    "gemma3": (
        *("gemma3_text", "gemma"),
        GEMMA
        | {"num_hidden_layers": 6}
        | {
            "rope_parameters": {
                "full_attention": rope("linear", factor=8.0)["rope_parameters"],
                "sliding_attention": LOCAL,
            }
        },
    ),
    "gemma3, other windows": (
        *("gemma3_text", "gemma"),
        GEMMA | {"layer_types": ["sliding_attention", "full_attention"]},
    ),
    "gemma3, no windows": ("gemma3_text", "gemma", GEMMA | {"layer_types": ["full_attention"] * 2}),
    "phi3": ("phi3", "phi3", {}),
    "phi3, long": ("phi3", "dbrx", SHORT | rope("longrope", partial_rotary_factor=0.75, **FACTORS)),
    "gpt2": ("gpt2", "gpt-2", None),
}


def save_model(path, name, tokenizers, **options):
    """Every parameter is random and large, so that a misplaced one changes the logits."""
    from transformers import AutoConfig, AutoModelForCausalLM

    model_type, tokenizer, settings = MODELS[name]
    settings = {"n_embd": 64, "n_head": 4, "n_layer": 2} if settings is None else SIZES | settings
    special = {"pad_token_id": None, "bos_token_id": None, "eos_token_id": None}
    config = AutoConfig.for_model(model_type, vocab_size=VOCABULARY, **special, **settings)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for parameter in model.parameters():
        noise = torch.randn_like(parameter) * 0.15
        parameter.data = (noise + parameter.data * (parameter.ndim == 1)).half().float()
    model.save_pretrained(path, **options)
    shutil.copytree(tokenizers / tokenizer, path, dirs_exist_ok=True)


def tokens_by_llama_cpp(path, text):
    Path("text").write_bytes(text.encode())
    output = llama(
        "llama-tokenize", "-m", path, "-f", "text", "--ids", "--no-escape", "--log-disable"
    )
    return json.loads(output.splitlines()[0])


def assert_same_tokens(folder, path, texts):
    from tokenizers import Tokenizer
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    for text in texts:
        assert tokens_by_llama_cpp(path, text) == tokenizer(text).input_ids, text
    # transformers 5.21 drops SmolLM2's step that splits digits, which shows only after two spaces.
    text, as_stated = "x  56   7", Tokenizer.from_file(f"{folder}/tokenizer.json")
    assert tokens_by_llama_cpp(path, text) == as_stated.encode(text).ids


def logits_by_llama_cpp(path):
    """Some tokens, and the logits that follow them."""
    exact = ("-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", 1, "-c", 512, "--fit", "off")
    llama("llama-debug", "-m", path, "-p", smollm.TEXT[:400], "--save-logits", *exact)
    stem = f"data/llamacpp-{Path(path).stem}"
    return np.fromfile(f"{stem}-tokens.bin", np.int32), np.fromfile(f"{stem}.bin", np.float32)


def logits_by_transformers(folder, tokens):
    from transformers import AutoModelForCausalLM

    model, problems = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(problems.values()), problems
    with torch.no_grad():
        return model(torch.tensor(tokens[None]).long()).logits[0, -1].numpy()


def distance(found, expected):
    """A softmax does not see a shift of all the logits, and nor does this."""
    return np.std(found - expected) / np.std(expected)


def assert_there_and_back(folder, texts):
    checkpoints.convert(folder, "model.gguf", "float32")
    assert_same_tokens(folder, "model.gguf", texts)
    tokens, logits = logits_by_llama_cpp("model.gguf")
    expected = logits_by_transformers(folder, tokens)
    has_gelu = read_json(f"{folder}/config.json")["model_type"].startswith(("gemma", "gpt2"))
    assert distance(logits, expected) < (2e-3 if has_gelu else 5e-5)  # GELU is a table of float16

    run("dequantize model.gguf back --to float32")
    assert checkpoints.compare("back", "model.gguf").equal
    comparison = checkpoints.compare(folder, "back")
    assert not any(tensor.different for tensor in comparison.tensors)
    assert all(name.endswith(".attn.bias") for name in comparison.only_in_a)  # GPT-2's old masks
    assert distance(logits_by_transformers("back", tokens), expected) < 1e-5
    assert_same_tokens("back", "model.gguf", texts)


@pytest.mark.parametrize("name", MODELS)
def test_a_tiny_model(name, tokenizers):
    from transformers import AutoTokenizer

    save_model("in", name, tokenizers)
    assert_there_and_back("in", [AWKWARD, "<|user|>\n Hi<think> so <|end|>x<|endoftext|> y"])
    assert AutoTokenizer.from_pretrained("back").chat_template == TEMPLATE


@pytest.mark.parametrize("name", ["mixtral", "qwen3_moe"])
def test_experts_that_were_saved_stacked(name, tokenizers):
    save_model("single", name, tokenizers)
    save_model("stacked", name, tokenizers, save_original_format=False)
    assert any(name.endswith("gate_up_proj") for name in checkpoints.open("stacked"))
    run("convert stacked model.gguf --to float32")
    assert checkpoints.compare("single", "model.gguf").equal


@pytest.mark.parametrize("name", ["llama 3", "qwen2_moe", "gemma3", "phi3, long", "gpt2"])
def test_a_tiny_model_quantized(name, tokenizers):
    save_model("in", name, tokenizers)
    run("quantize in model.gguf --scheme q8_0")
    tokens, logits = logits_by_llama_cpp("model.gguf")
    assert 0 < distance(logits, logits_by_transformers("in", tokens)) < 0.1


def test_the_text_model_of_gemma_3(tokenizers):
    from transformers import Gemma3Config, Gemma3ForConditionalGeneration

    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 28, "patch_size": 14}
    text = (
        SIZES | GEMMA | {"vocab_size": VOCABULARY, "initializer_range": 0.2, "num_hidden_layers": 6}
    )
    config = Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4)
    Gemma3ForConditionalGeneration(config).save_pretrained("in")
    shutil.copytree(tokenizers / "gemma", "in", dirs_exist_ok=True)
    assert "vision part was left out" in run("convert in model.gguf --to float32").stderr
    tokens, logits = logits_by_llama_cpp("model.gguf")
    assert distance(logits, logits_by_transformers("in", tokens)) < 2e-3


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.model_type)
def test_the_defaults_are_those_of_transformers(family):
    from transformers import AutoConfig

    config = AutoConfig.for_model(family.model_type).to_dict()
    parameters = config.get("rope_parameters") or {}
    config |= parameters.get("full_attention", parameters)
    config["rope_local_base_freq"] = parameters.get("sliding_attention", {}).get("rope_theta")
    assert {key: config[key] for key in family.defaults} == family.defaults
    for key, values in family.fixed.items():
        assert key in family.defaults or config.get(key, values[0]) in values


@pytest.mark.parametrize("name", [smollm.MODEL, "openai-community/gpt2"])
def test_a_real_model(name):
    folder = snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    assert_there_and_back(folder, [AWKWARD, "<|im_start|>user\nHi<|im_end|>\n<|endoftext|> x"])
