"""Whisper's encoder and decoder, on 30 seconds of a synthetic voice."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from .files import Adapted, Arrays, export
from .hub import transformers
from .text import tokenize

WHISPER = "openai/whisper-tiny"
RATE = 16_000
SECONDS = 30
TOKENS = 32


def sound() -> NDArray[np.float64]:
    """Harmonics that glide in pitch and swell like syllables, over faint noise."""
    time = np.arange(SECONDS * RATE) / RATE
    phase = 2 * np.pi * np.cumsum(140 + 30 * np.sin(4.4 * time)) / RATE
    voice = sum(np.sin(k * phase) * np.cos(0.7 * k * time) / k for k in range(1, 25))
    noise = np.random.default_rng(0).standard_normal(time.size)
    return np.asarray(0.1 * voice * np.sin(11 * time) ** 2 + 0.002 * noise)


def spectrogram() -> torch.Tensor:
    extract = transformers.WhisperFeatureExtractor.from_pretrained(WHISPER)
    return extract(sound(), sampling_rate=RATE, return_tensors="pt")["input_features"]


def encoder(path: Path) -> Arrays:
    half = transformers.WhisperModel.from_pretrained(WHISPER).encoder
    model = Adapted(half, lambda model, features: model(features).last_hidden_state)
    return export(model, {"input_features": spectrogram()}, ["last_hidden_state"], path)


def decoder(path: Path) -> Arrays:
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    with torch.no_grad():
        states = whisper.model.encoder(spectrogram()).last_hidden_state.contiguous()
    inputs = {"input_ids": tokenize(WHISPER, TOKENS)["input_ids"], "encoder_hidden_states": states}
    return export(Adapted(whisper, decode), inputs, ["logits"], path)


def decode(whisper: torch.nn.Module, ids: torch.Tensor, states: torch.Tensor) -> torch.Tensor:
    output = whisper.model.decoder(ids, encoder_hidden_states=states, use_cache=False)
    return whisper.proj_out(output.last_hidden_state)
