"""What transformers and vLLM make of each tensor in a model folder."""
