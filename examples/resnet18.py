"""Writes ResNet-18 as an ONNX graph from its weights alone, so that the demo needs no PyTorch."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

CLASSES = 1000
SIDE = 224

# Gives the tensor with this name in timm's and torchvision's checkpoints.
Weights = Callable[[str, tuple[int, ...]], NDArray[Any]]


def random_weights(seed: int = 0) -> Weights:
    random = np.random.default_rng(seed)

    def draw(name: str, shape: tuple[int, ...]) -> NDArray[Any]:
        if len(shape) > 1:
            return random.standard_normal(shape) / math.sqrt(math.prod(shape[1:]))
        return np.full(shape, 1.0 if name.endswith(("weight", "running_var")) else 0.0)

    return draw


class Writer:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def weight(self, name: str, *shape: int) -> str:
        self.initializers.append(numpy_helper.from_array(self.weights(name, shape).astype(np.float32), name))
        return name

    def node(self, operator: str, name: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def conv_norm(self, x: str, conv: str, norm: str, inputs: int, outputs: int, side: int, stride: int) -> str:
        kernel = self.weight(f"{conv}.weight", outputs, inputs, side, side)
        x = self.node("Conv", conv, x, kernel, strides=[stride] * 2, pads=[side // 2] * 4)
        vectors = [self.weight(f"{norm}.{part}", outputs) for part in ("weight", "bias", "running_mean", "running_var")]
        return self.node("BatchNormalization", norm, x, *vectors)

    def block(self, x: str, name: str, inputs: int, outputs: int) -> str:
        stride = outputs // inputs
        y = self.conv_norm(x, f"{name}.conv1", f"{name}.bn1", inputs, outputs, 3, stride)
        y = self.node("Relu", f"{name}.act1", y)
        y = self.conv_norm(y, f"{name}.conv2", f"{name}.bn2", outputs, outputs, 3, 1)
        if stride > 1:
            x = self.conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", inputs, outputs, 1, stride)
        return self.node("Relu", f"{name}.act2", self.node("Add", f"{name}.add", x, y))


def resnet18(weights: Weights) -> onnx.ModelProto:
    """Takes `image`, any number of normalised 3x224x224 images, and gives `logits`."""
    writer = Writer(weights)
    channels = 64
    x = writer.node("Relu", "act1", writer.conv_norm("image", "conv1", "bn1", 3, channels, 7, 2))
    x = writer.node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer, width in enumerate((64, 128, 256, 512), start=1):
        x = writer.block(writer.block(x, f"layer{layer}.0", channels, width), f"layer{layer}.1", width, width)
        channels = width
    x = writer.node("Flatten", "flatten", writer.node("GlobalAveragePool", "pool", x))
    matrix, bias = writer.weight("fc.weight", CLASSES, channels), writer.weight("fc.bias", CLASSES)
    writer.node("Gemm", "logits", x, matrix, bias, transB=1)

    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, SIDE, SIDE])
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", CLASSES])
    graph = helper.make_graph(writer.nodes, "resnet18", [image], [logits], writer.initializers)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
