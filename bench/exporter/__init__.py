"""Exports the real models. It needs PyTorch, so it runs in a Python of its own."""
