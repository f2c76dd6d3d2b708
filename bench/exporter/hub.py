"""The Hugging Face libraries, which are too large to install for a type check."""

from importlib import import_module

huggingface_hub = import_module("huggingface_hub")
transformers = import_module("transformers")
