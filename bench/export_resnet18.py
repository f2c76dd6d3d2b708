"""Export a trained ResNet-18 to ONNX, and preprocess a photograph for it.

Writes resnet18.onnx (PyTorch's default exporter), resnet18-legacy.onnx (the TorchScript
exporter) and photo.npz. Needs torch, timm and onnxscript, so it runs in a Python of its own.
"""

import argparse
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

MODEL = "timm/resnet18.a1_in1k"
INPUT = "input"
OUTPUT = "logits"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    folder: Path = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)

    model = timm.create_model(f"hf_hub:{MODEL}", pretrained=True).eval()
    preprocess = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with Image.open(arguments.photograph) as image:
        batch = preprocess(image.convert("RGB")).unsqueeze(0)

    for name, dynamo in [("resnet18.onnx", True), ("resnet18-legacy.onnx", False)]:
        torch.onnx.export(
            model,
            (batch,),
            folder / name,
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamo=dynamo,
        )
    # Last, so that its presence means a finished export.
    np.savez(folder / "photo.npz", **{INPUT: batch.numpy()})


if __name__ == "__main__":
    main()
