"""fastops' functions on PyTorch's tensors."""
