"""Tiny language models with a tokenizer of bytes, which need no download."""

from pathlib import Path
from pydoc_data.topics import topics

_SIZES = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "head_dim": 32}
_SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64}
_SIZES |= {"vocab_size": 288, "bos_token_id": 256, "eos_token_id": 256, "pad_token_id": 256}
_SIZES |= {"num_local_experts": 4, "num_experts": 4, "n_routed_experts": 4, "sliding_window": 16}
_SIZES |= {"moe_intermediate_size": 128, "shared_expert_intermediate_size": 128}
_SIZES |= {"num_experts_per_tok": 2, "intermediate_size_mlp": 256, "ffn_dim": 256}


def save_tokenizer(path):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>").save_pretrained(path)


def save_model(path, model_type="llama", change=lambda model: None, **settings):
    """Its weights are random. As in a trained model, a few directions carry most of the signal."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    defaults = AutoConfig.for_model(model_type)
    known = {*defaults.to_dict(), *defaults.attribute_map}
    sizes = {key: value for key, value in _SIZES.items() if key in known}
    config = AutoConfig.for_model(model_type, **sizes | settings)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    with torch.no_grad():
        for x in model.parameters():
            if x.ndim >= 2 and min(x.shape[-2:]) >= 32:
                rank = min(x.shape[-2:])
                left, right = torch.randn(*x.shape[:-1], rank), torch.randn(rank, x.shape[-1])
                values = left / torch.arange(4, rank + 4) @ right
                x.copy_(values / values.std() * x.shape[-1] ** -0.5)
        change(model)
    model.to(torch.bfloat16).save_pretrained(path)
    save_tokenizer(path)


def save_text(path, topic="debugger", characters=8192):
    Path(path).write_bytes(" ".join(topics[topic].split()).encode("ascii", "ignore")[:characters])
