"""Write models as NAME.onnx, each with valid inputs in NAME.npz."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from . import classical, detector, language, speech, text, vision, voice_detector
from .files import Arrays


def writers(photograph: Path) -> dict[str, Callable[[Path], Arrays]]:
    """Maps each model's name to a function that writes it to a path and returns its inputs."""
    return {
        "resnet18": partial(vision.from_timm, "timm/resnet18.a1_in1k", photograph),
        "resnet18-open": partial(vision.with_open_size, "timm/resnet18.a1_in1k", photograph),
        "resnet50": partial(vision.from_timm, "timm/resnet50.a1_in1k", photograph),
        "vit": partial(vision.vit, photograph),
        "mobilenetv2": partial(vision.calibrated, "mobilenet_v2", photograph),
        "yolov8n": partial(detector.yolov8n, photograph),
        "minilm": text.minilm,
        "minilm-int8": partial(text.minilm, file="model_quantized.onnx"),
        "distilgpt2": text.distilgpt2,
        "distilgpt2-cache": text.distilgpt2_with_cache,
        "whisper-tiny": speech.encoder,
        "whisper-tiny-decoder": speech.decoder,
        "smollm2": language.smollm2,
        "sklearn-pipeline": classical.pipeline,
        **{name: partial(classical.boosted, name) for name in ("lightgbm", "xgboost")},
        "silero-vad": voice_detector.silero,
        **{name: partial(vision.calibrated, name, photograph) for name in vision.TORCHVISION},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", metavar="NAME")
    arguments = parser.parse_args()
    known = writers(arguments.photograph)
    for name in arguments.names:
        if name not in known:
            parser.error(f"no model `{name}`: choose from {', '.join(known)}")

    folder: Path = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        # The inputs are written last, so that their presence means that the export finished.
        inputs = folder / f"{name}.npz"
        inputs.unlink(missing_ok=True)
        np.savez(inputs, allow_pickle=False, **known[name](folder / f"{name}.onnx"))


if __name__ == "__main__":
    main()
