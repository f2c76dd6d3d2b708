"""An object detector with YOLOv8n's architecture and seeded random weights, on a photograph."""

from pathlib import Path

import torch

from .files import Arrays, export
from .vision import calibrate, picture, torchvision

SIDE = 640
CLASSES = 80
BINS = 16
"""The distance from a cell to each edge of its box is a distribution over this many values."""
STRIDES = [8, 16, 32]


def yolov8n(photograph: Path, path: Path) -> Arrays:
    torch.manual_seed(0)
    model = Detector().eval()
    pixels = torchvision.transforms.ToTensor()(picture(photograph).resize((SIDE, SIDE)))[None]
    calibrate(model, pixels)
    return export(model, {"images": pixels}, ["output0"], path)


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> torch.nn.Module:
    return torch.nn.Sequential(
        torch.nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        torch.nn.BatchNorm2d(outputs),
        torch.nn.SiLU(),
    )


class C2f(torch.nn.Module):  # type: ignore[misc]
    """Half of the channels pass through a chain of bottlenecks, and every result is merged."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        half = outputs // 2
        self.residual = residual
        self.entry = conv(inputs, outputs, 1)
        self.bottlenecks = torch.nn.ModuleList(
            torch.nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(depth)
        )
        self.merge = conv((2 + depth) * half, outputs, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.entry(x).chunk(2, 1))
        for bottleneck in self.bottlenecks:
            result = bottleneck(parts[-1])
            parts.append(parts[-1] + result if self.residual else result)
        return self.merge(torch.cat(parts, 1))


class PoolingPyramid(torch.nn.Module):  # type: ignore[misc]
    """SPPF: three max pools in a row, and every result is merged."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.entry = conv(channels, channels // 2, 1)
        self.merge = conv(2 * channels, channels, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = [self.entry(x)]
        for _ in range(3):
            parts.append(torch.nn.functional.max_pool2d(parts[-1], 5, stride=1, padding=2))
        return self.merge(torch.cat(parts, 1))


def stage(inputs: int, depth: int) -> torch.nn.Module:
    """Halves the height and width, and doubles the channels."""
    outputs = 2 * inputs
    return torch.nn.Sequential(
        conv(inputs, outputs, 3, stride=2), C2f(outputs, outputs, depth, residual=True)
    )


def branch(inputs: int, outputs: int) -> torch.nn.Module:
    return torch.nn.Sequential(
        conv(inputs, outputs, 3), conv(outputs, outputs, 3), torch.nn.Conv2d(outputs, outputs, 1)
    )


class Head(torch.nn.Module):  # type: ignore[misc]
    """For each cell of each scale: a box's centre and size in pixels, then the classes' scores."""

    def __init__(self, channels: list[int]) -> None:
        super().__init__()
        self.boxes = torch.nn.ModuleList(branch(inputs, 4 * BINS) for inputs in channels)
        self.classes = torch.nn.ModuleList(branch(inputs, CLASSES) for inputs in channels)
        cells = [
            (x + 0.5, y + 0.5, stride)
            for stride in STRIDES
            for y in range(SIDE // stride)
            for x in range(SIDE // stride)
        ]
        centres, strides = torch.tensor(cells).T[None].split([2, 1], 1)
        self.register_buffer("centres", centres.contiguous())
        self.register_buffer("strides", strides.contiguous())
        self.register_buffer("bins", torch.arange(float(BINS)).view(1, BINS, 1, 1))

    def forward(self, *scales: torch.Tensor) -> torch.Tensor:
        predictions = [
            torch.cat([boxes(x), classes(x)], 1).flatten(2)
            for x, boxes, classes in zip(scales, self.boxes, self.classes, strict=True)
        ]
        edges, logits = torch.cat(predictions, 2).split([4 * BINS, CLASSES], 1)
        return torch.cat([self.decode(edges), logits.sigmoid()], 1)

    def decode(self, edges: torch.Tensor) -> torch.Tensor:
        probabilities = edges.view(1, 4, BINS, -1).transpose(1, 2).softmax(1)
        # The usual export takes each distribution's mean with a convolution.
        distances = torch.nn.functional.conv2d(probabilities, self.bins).view(1, 4, -1)
        before, after = distances.chunk(2, 1)
        low, high = self.centres - before, self.centres + after
        return torch.cat([(low + high) / 2, high - low], 1) * self.strides


class Detector(torch.nn.Module):  # type: ignore[misc]
    """YOLOv8n. The number in a layer's name is the stride of its features, in pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone8 = torch.nn.Sequential(conv(3, 16, 3, stride=2), stage(16, 1), stage(32, 2))
        self.backbone16 = stage(64, 2)
        self.backbone32 = torch.nn.Sequential(stage(128, 1), PoolingPyramid(256))
        self.upsample = torch.nn.Upsample(scale_factor=2)
        self.top_down16 = C2f(256 + 128, 128)
        self.top_down8 = C2f(128 + 64, 64)
        self.downsample8 = conv(64, 64, 3, stride=2)
        self.bottom_up16 = C2f(64 + 128, 128)
        self.downsample16 = conv(128, 128, 3, stride=2)
        self.bottom_up32 = C2f(128 + 256, 256)
        self.head = Head([64, 128, 256])

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        x8 = self.backbone8(images)
        x16 = self.backbone16(x8)
        x32 = self.backbone32(x16)
        x16 = self.top_down16(torch.cat([self.upsample(x32), x16], 1))
        x8 = self.top_down8(torch.cat([self.upsample(x16), x8], 1))
        x16 = self.bottom_up16(torch.cat([self.downsample8(x8), x16], 1))
        x32 = self.bottom_up32(torch.cat([self.downsample16(x16), x32], 1))
        return self.head(x8, x16, x32)
