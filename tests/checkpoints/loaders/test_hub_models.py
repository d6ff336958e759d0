"""Published models of different kinds, quantized, and used as their model cards say."""

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download

from fastops import checkpoints
from tests.checkpoints import smollm

pytestmark = pytest.mark.loaders


def quantized(name, scheme, **options):
    """Returns the folder of the original. The result is `out`."""
    source = snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    report = checkpoints.quantize(source, "out", scheme, **options)
    assert report.loaders["transformers"].status == "opens"
    return source


def cosines(a, b):
    return torch.nn.functional.cosine_similarity(a.float(), b.float(), dim=-1)


def test_a_chat_model():
    from transformers import pipeline

    quantized(smollm.MODEL, "fp8_block")
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    answer = pipeline("text-generation", "out")(chat, max_new_tokens=10, do_sample=False)
    assert "Paris" in answer[0]["generated_text"][-1]["content"]


def test_a_masked_language_model():
    from transformers import pipeline

    source, text = quantized("distilbert/distilbert-base-uncased", "fp8"), "I drink [MASK] daily."
    found, expected = (pipeline("fill-mask", path)(text, top_k=3) for path in ("out", source))
    assert found[0]["token"] == expected[0]["token"]
    assert found[0]["score"] == pytest.approx(expected[0]["score"], rel=0.3)


def test_an_encoder_decoder():
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    quantized("google/flan-t5-small", "int8")
    tokenizer = AutoTokenizer.from_pretrained("out")
    inputs = tokenizer("translate English to German: The house is small.", return_tensors="pt")
    tokens = AutoModelForSeq2SeqLM.from_pretrained("out").generate(**inputs, max_new_tokens=10)
    assert "Haus" in tokenizer.decode(tokens[0])


def test_a_sentence_encoder():
    """sentence-transformers calls `forward` directly."""
    from transformers import AutoModel, AutoTokenizer

    source = quantized("sentence-transformers/all-MiniLM-L6-v2", "nvfp4")
    inputs = AutoTokenizer.from_pretrained("out")("Cats sleep all day.", return_tensors="pt")
    found, expected = (AutoModel.from_pretrained(p).forward(**inputs)[0] for p in ("out", source))
    assert cosines(found.mean(1), expected.mean(1)) > 0.95


def test_a_speech_recognizer():
    from transformers import AutoFeatureExtractor, AutoModelForSpeechSeq2Seq

    source = quantized("openai/whisper-tiny", "int8")
    tone = np.sin(np.arange(16000) * 0.2, dtype=np.float32)
    extractor = AutoFeatureExtractor.from_pretrained("out")
    inputs = extractor(tone, sampling_rate=16000, return_tensors="pt")
    options = {"max_new_tokens": 1, "language": "en"}
    found, expected = (
        AutoModelForSpeechSeq2Seq.from_pretrained(path).generate(**inputs, **options)
        for path in ("out", source)
    )
    assert torch.equal(found, expected)


def test_an_image_classifier():
    from transformers import AutoModelForImageClassification

    source = quantized("google/vit-base-patch16-224", "int4", keep="*.layer.0.*")
    ramp = torch.linspace(-9, 9, 224)
    image = (ramp[:, None] * ramp).sin().expand(1, 3, 224, 224)
    load = AutoModelForImageClassification.from_pretrained
    assert cosines(load("out")(image).logits, load(source)(image).logits) > 0.95
