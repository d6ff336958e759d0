"""A transformers folder as the GGUF file that llama.cpp runs, and the way back.

Both directions give a view whose tensors are read lazily. Whatever llama.cpp would compute in
another way than transformers is refused.
"""
