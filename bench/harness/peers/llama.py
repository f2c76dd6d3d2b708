"""llama.cpp at its default settings, behind the interface of a session."""

import ctypes
from importlib import import_module
from pathlib import Path

import numpy as np

from ..arrays import Array, Arrays

llama = import_module("llama_cpp")

CONTEXT_TOKENS = 512


class Session:
    """Reads the GGUF file beside an ONNX model. It keeps the cache itself, so it returns none."""

    def __init__(self, model: Path, threads: int) -> None:
        llama.llama_backend_init()
        file = bytes(model.with_suffix(".gguf"))
        weights = llama.llama_model_load_from_file(file, llama.llama_model_default_params())
        settings = llama.llama_context_default_params()
        settings.n_ctx = CONTEXT_TOKENS
        settings.n_threads = settings.n_threads_batch = threads
        self._context = llama.llama_init_from_model(weights, settings)
        self._words = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(weights))

    def run(self, names: None, feeds: Arrays, /) -> list[Array]:
        """Returns the logits of the last token alone, which are all that llama.cpp computes."""
        ids = feeds["input_ids"][0].astype(np.int32)
        if len(ids) == feeds["attention_mask"].size:
            llama.llama_memory_clear(llama.llama_get_memory(self._context), False)
        tokens = ids.ctypes.data_as(ctypes.POINTER(ctypes.c_int32))
        if llama.llama_decode(self._context, llama.llama_batch_get_one(tokens, len(ids))):
            raise SystemExit("llama.cpp could not decode")
        logits = llama.llama_get_logits_ith(self._context, -1)
        return [np.ctypeslib.as_array(logits, (1, 1, self._words))]
