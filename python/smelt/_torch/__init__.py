"""PyTorch's graphs as engines. Only `smelt.from_torch` and `torch.compile` import this, so PyTorch stays optional."""
