"""Further image classifiers, measured like the real models."""

from ..settings import Settings
from .models import tables

CASES = [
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


def measure(settings: Settings) -> str:
    return tables(CASES, settings)
