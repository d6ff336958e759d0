"""Derives what fastops knows of each model type from transformers and vLLM, and checks it."""
