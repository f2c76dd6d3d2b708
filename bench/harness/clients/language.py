"""A prompt and the steps that follow it, twice. Every runtime is fed the same tokens."""

from functools import partial

import numpy as np

from ..arrays import Arrays
from .runtime import Figures, Session, timed


def run(session: Session, inputs: Arrays, saved_outputs: Arrays | None) -> Figures:
    following = inputs.pop("following")
    # The cache inputs are in the same order as the outputs that follow the logits.
    cache = [name for name in inputs if name.startswith("past_key_values.")]
    figures: Figures = {}
    for request in ("first", "second"):
        outputs, prompt_ms = timed(partial(session.run, None, inputs))
        logits, *present = outputs
        scores, steps_ms = [logits[0, -1].copy()], 0.0
        for length, token in enumerate(following, inputs["input_ids"].size + 1):
            feeds = {
                "input_ids": np.array([[token]], np.int64),
                "attention_mask": np.ones((1, length), np.int64),
                **dict(zip(cache, present, strict=False)),
            }
            outputs, ms = timed(partial(session.run, None, feeds))
            logits, *present = outputs
            steps_ms += ms
            if saved_outputs is not None:
                scores.append(logits[0, -1].copy())
        figures |= {f"{request}_prompt_ms": prompt_ms, f"{request}_steps_ms": steps_ms}
        if saved_outputs is not None:
            saved_outputs["logits"] = np.array(scores)
    return figures
