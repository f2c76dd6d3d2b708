"""Greedy decoding with a key/value cache, three times from the same prompt."""

from functools import partial

import numpy as np

from ..arrays import Array, Arrays
from .runtime import Figures, Session, timed

# How many tokens each request generates.
REQUESTS = {"first": 128, "second": 128, "long": 1000}


def run(session: Session, inputs: Arrays, saved_outputs: Arrays | None) -> Figures:
    figures: Figures = {}
    for request, count in REQUESTS.items():
        scores: list[Array] | None = None if saved_outputs is None else []
        tokens, ms = timed(partial(generate, session, inputs, count, scores))
        figures |= {f"{request}_ms": ms, f"{request}_tokens": tokens}
        if saved_outputs is not None:
            saved_outputs[request] = np.array(scores)
    return figures


def generate(session: Session, prompt: Arrays, count: int, scores: list[Array] | None) -> list[int]:
    """Returns the new tokens, and appends the logits of each step to `scores` if it is given."""
    # The cache inputs are in the same order as the outputs that follow the logits.
    cache = [name for name in prompt if name.startswith("past_key_values.")]
    start = prompt["input_ids"].shape[1]
    feeds, tokens = prompt, []
    for position in range(start, start + count):
        logits, *present = session.run(None, feeds)
        tokens.append(int(logits[0, -1].argmax()))
        if scores is not None:
            scores.append(logits[0, -1].copy())
        feeds = {
            "input_ids": np.array([tokens[-1:]], np.int64),
            "attention_mask": np.ones((1, position + 1), np.int64),
            "position_ids": np.array([[position]], np.int64),
            **dict(zip(cache, present, strict=True)),
        }
    return tokens
