"""Models of one node, for operators with many optional inputs and attributes."""

import numpy as np
from onnx import helper, numpy_helper
from support import check_model, rng


class Weight:
    """Marks an input as an initializer."""

    def __init__(self, value, dtype=None):
        self.value = np.asarray(value, dtype)


def random_integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def describe_input(name, array, free_axes=()):
    shape = [f"{name}_{axis}" if axis in free_axes else size for axis, size in enumerate(array.shape)]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def model_of(nodes, inputs, outputs, weights, opset=21):
    graph = helper.make_graph(
        nodes,
        "test",
        inputs,
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    opsets = {node.domain: 1 for node in nodes} | {"": opset}
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid(*o) for o in opsets.items()])


def node_model(op, inputs, outputs=1, free_axes=(), version=21, **attributes):
    """Returns the model and its feed. `op` may start with a domain; None leaves an input out, and "" an output."""
    names = ["" if value is None else f"in{position}" for position, value in enumerate(inputs)]
    given = {name: value for name, value in zip(names, inputs, strict=True) if name}
    weights = {name: value.value for name, value in given.items() if isinstance(value, Weight)}
    feed = {name: np.asarray(value) for name, value in given.items() if name not in weights}
    results = [f"out{position}" for position in range(outputs)] if isinstance(outputs, int) else outputs
    domain, _, op_type = op.rpartition(".")
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    described = [describe_input(name, value, free_axes) for name, value in feed.items()]
    return model_of([node], described, results, weights, version), feed


def check_node(device, op, inputs, outputs=1, **options):
    """Compares with ONNX Runtime."""
    model, feed = node_model(op, inputs, outputs, **options)
    return check_model(model, feed, device=device)
