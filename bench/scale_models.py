"""Models of any size, for scale.py."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

WIDTH = 16


class Graph:
    """Takes and gives rows of floats."""

    def __init__(self, shape: list[int | str]) -> None:
        self.proto = helper.make_graph([], "scale", [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)], [])
        self.random = np.random.default_rng(0)

    def add(self, operator: str, *inputs: str, **attributes: object) -> str:
        name = f"v{len(self.proto.node)}"
        self.proto.node.append(helper.make_node(operator, inputs, [name], f"{operator}_{name}", **attributes))  # type: ignore[arg-type]
        return name

    def weight(self, *shape: int) -> str:
        name = f"w{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(self.random.random(shape, np.float32) / WIDTH, name))
        return name

    def finish(self, output: str) -> bytes:
        self.proto.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, None))
        model = helper.make_model(self.proto, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
        return bytes(model.SerializeToString())


def residual_layer(graph: Graph, x: str) -> str:
    product = graph.add("MatMul", x, graph.weight(WIDTH, WIDTH))
    active = graph.add("Relu", graph.add("Add", product, graph.weight(WIDTH)))
    return graph.add("Softmax", graph.add("Add", active, x))


def layers(count: int) -> bytes:
    """Residual layers, one after another."""
    graph, x = Graph([8, WIDTH]), "x"
    while len(graph.proto.node) < count:
        x = residual_layer(graph, x)
    return graph.finish(x)


def arithmetic(count: int) -> bytes:
    """One chain of elementwise steps, all of which could fuse."""
    graph, x = Graph([8, WIDTH]), "x"
    while len(graph.proto.node) < count:
        x = graph.add("Tanh", graph.add("Add", x, graph.weight(WIDTH)))
    return graph.finish(x)


def branches(count: int) -> bytes:
    """Branches side by side, whose results are all alive until they are joined."""
    graph = Graph([8, WIDTH])
    ends = [residual_layer(graph, "x") for _ in range(count // 5)]
    while len(ends) > 1:
        ends = [graph.add("Sum", *ends[first : first + 8]) for first in range(0, len(ends), 8)]
    return graph.finish(ends[0])


FAMILIES: dict[str, Callable[[int], bytes]] = {"layers": layers, "arithmetic": arithmetic, "branches": branches}


def any_shape() -> bytes:
    graph = Graph(["batch", "length", WIDTH])
    return graph.finish(graph.add("ReduceMean", residual_layer(graph, "x")))


def write_huge(folder: Path, size: float, is_transposed: bool) -> Path:
    """Dense layers with `size` bytes of weights in a file beside the model. PyTorch stores such weights transposed."""
    side = 4096
    graph, x = Graph([1, side]), "x"
    block = (graph.random.random((side, side), np.float32) - 0.5) / 16
    with (folder / "weights").open("wb") as file:
        while file.tell() < size:
            weight = graph.proto.initializer.add(name=f"w{file.tell()}", data_type=TensorProto.FLOAT, dims=block.shape)
            weight.data_location = TensorProto.EXTERNAL
            for key, value in ("location", "weights"), ("offset", file.tell()):
                weight.external_data.add(key=key, value=str(value))
            block[0, 0] += 1e-3
            block.tofile(file)
            x = graph.add("Gemm", x, weight.name, transB=1) if is_transposed else graph.add("MatMul", x, weight.name)
            x = graph.add("Tanh", x)
    (folder / "model.onnx").write_bytes(graph.finish(x))
    return folder / "model.onnx"
