"""Image classifiers, at batch 1, on a photograph."""

from importlib import import_module
from pathlib import Path

import timm
import torch
from PIL import Image

from .files import Adapted, Arrays, export
from .hub import transformers

torchvision = import_module("torchvision")

VIT = "google/vit-base-patch16-224"
TORCHVISION = [
    "squeezenet1_1",
    "densenet121",
    "efficientnet_b0",
    "mobilenet_v3_large",
    "shufflenet_v2_x1_0",
    "googlenet",
    "resnext50_32x4d",
    "convnext_tiny",
    "regnet_y_800mf",
]
CALIBRATION_BATCH = 4


def picture(photograph: Path) -> Image.Image:
    with Image.open(photograph) as image:
        return image.convert("RGB")


def from_timm(name: str, photograph: Path, path: Path, **options: object) -> Arrays:
    model = timm.create_model(f"hf_hub:{name}", pretrained=True)
    preprocess = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return export(
        model, {"input": preprocess(picture(photograph))[None]}, ["logits"], path, **options
    )


def with_open_size(name: str, photograph: Path, path: Path) -> Arrays:
    sides = {2: torch.export.Dim("height"), 3: torch.export.Dim("width")}
    return from_timm(name, photograph, path, dynamic_shapes=(sides,))


def vit(photograph: Path, path: Path) -> Arrays:
    classifier = transformers.ViTForImageClassification.from_pretrained(VIT)
    preprocess = transformers.AutoImageProcessor.from_pretrained(VIT)
    pixels = preprocess(picture(photograph), return_tensors="pt")["pixel_values"].contiguous()
    model = Adapted(classifier, lambda model, pixels: model(pixels).logits)
    return export(model, {"pixel_values": pixels}, ["logits"], path)


def calibrated(name: str, photograph: Path, path: Path) -> Arrays:
    """A torchvision network with seeded random weights that keep activations near unit size."""
    torch.manual_seed(0)
    options = {"aux_logits": False, "init_weights": True} if name == "googlenet" else {}
    model = torchvision.models.get_model(name, weights=None, **options).eval()
    image = picture(photograph)
    crop = timm.data.create_transform(224, is_training=True)
    batch = timm.data.create_transform(224)(image)[None]
    calibrate(model, torch.cat([batch, *(crop(image)[None] for _ in range(CALIBRATION_BATCH))]))
    return export(model, {"input": batch}, ["logits"], path)


def calibrate(model: torch.nn.Module, batch: torch.Tensor) -> None:
    """In one pass, scales each layer so that its outputs on the batch are of unit size."""
    hooks = []
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            # At their initial values, these parameters would hide a dropped bias or branch.
            if name.endswith("bias"):
                parameter.normal_(0, 0.1)
            elif name.endswith("layer_scale"):
                parameter.uniform_(0.1, 0.5)
        for layer in model.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
                hooks.append(layer.register_forward_pre_hook(scale_weights))
            elif isinstance(layer, torch.nn.BatchNorm2d):
                hooks.append(layer.register_forward_pre_hook(take_statistics))
        model(batch)
    for hook in hooks:
        hook.remove()


def scale_weights(layer: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
    bias, layer.bias = layer.bias, None
    layer.weight /= layer.forward(*inputs).square().mean().sqrt()
    layer.bias = bias


def take_statistics(layer: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
    # Subtracting all of the mean would amplify rounding errors from layer to layer.
    layer.running_mean.copy_(inputs[0].mean((0, 2, 3)) / 4)
    squares = (inputs[0] - layer.running_mean[:, None, None]).square().mean((0, 2, 3))
    # A channel that this batch barely excites must not get a huge gain.
    layer.running_var.copy_((squares + squares.mean()) / 2)
