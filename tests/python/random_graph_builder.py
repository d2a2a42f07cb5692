"""Grows a seeded random ONNX graph. ONNX Runtime runs each new node alone, at every size that the graph will be given:
that rejects invalid nodes, and yields the expected values."""

import numpy as np
import onnxruntime
from node_support import describe_input, model_of
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors
from support import ints

RUNS = 3
SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 33)
MOST_ELEMENTS = 40_000
LARGEST_VALUE = 100


class UnfitError(Exception):
    """The step does not suit the values that it was given."""


class RandomGraph:
    """A value is a name. `arrays` has its contents in each run; a size that differs between runs is dynamic."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights, self.arrays = [], [], {}, {}
        self.pool = [self.new_input(self.random_shapes())]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high, count=None):
        return self.rng.integers(low, high + 1, count).tolist()

    def chance(self, probability):
        return self.rng.random() < probability

    def normal(self, shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale, np.float32)

    def random_shapes(self):
        rank, is_dynamic, may_be_empty = self.pick((1, 2, 2, 3, 3, 4, 4, 4, 5)), self.chance(0.6), self.chance(0.15)
        choices = SIZES[: 7 if rank == 5 else None] + (0, 0, 0) * may_be_empty
        axes = []
        for _ in range(rank):
            sizes = [self.pick(choices) for _ in range(RUNS)]
            axes.append(sizes if is_dynamic and self.chance(0.4) else sizes[:1] * RUNS)
        shapes = list(zip(*axes, strict=True))
        return shapes if np.prod(shapes, axis=1).max() <= MOST_ELEMENTS // 4 else self.random_shapes()

    def store(self, arrays):
        name = f"v{len(self.arrays)}"
        self.arrays[name] = arrays
        return name

    def new_input(self, shapes):
        name = self.store([self.normal(shape) for shape in shapes])
        free_axes = [axis for axis in range(self.rank(name)) if self.size(name, axis) is None]
        self.inputs.append(describe_input(name, self.arrays[name][0], free_axes))
        return name

    def constant(self, array):
        name = self.store([np.asarray(array)] * RUNS)
        self.weights[name] = np.asarray(array)
        return name

    def integers(self, *values):
        return self.constant(ints(*values))

    def weight(self, *shape, scale=1.0):
        return self.constant(self.normal(shape, scale))

    def shapes(self, x):
        return [array.shape for array in self.arrays[x]]

    def rank(self, x):
        return self.arrays[x][0].ndim

    def size(self, x, axis):
        sizes = {shape[axis] for shape in self.shapes(x)}
        return sizes.pop() if len(sizes) == 1 else None

    def least(self, x, axis):
        return min(shape[axis] for shape in self.shapes(x))

    def is_ever_empty(self, x):
        return any(array.size == 0 for array in self.arrays[x])

    def axis(self, x):
        need(self.rank(x) > 0)
        return self.between(-self.rank(x), self.rank(x) - 1)

    def add_all(self, op, inputs, count, captures=(), **attributes):
        outputs = [f"v{len(self.arrays) + position}" for position in range(count)]
        node = helper.make_node(op, inputs, outputs, name=f"{op}_{outputs[0]}", **attributes)
        arrays = {name: self.arrays[name] for name in (*inputs, *captures) if name}
        described = [describe_input(name, runs[0], range(runs[0].ndim)) for name, runs in arrays.items()]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            source = model_of([node], described, outputs, {}).SerializeToString()
            session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
            results = [session.run(None, {name: runs[i] for name, runs in arrays.items()}) for i in range(RUNS)]
        except (ort_errors.Fail, ort_errors.InvalidArgument, ort_errors.RuntimeException) as error:
            raise UnfitError from error
        for array in (array for result in results for array in result):
            need(array.size <= MOST_ELEMENTS and array.ndim <= 6)
            need(array.dtype.kind != "f" or np.abs(array).max(initial=0) <= LARGEST_VALUE)
        self.nodes.append(node)
        return [self.store(list(runs)) for runs in zip(*results, strict=True)]

    def add(self, op, *inputs, **attributes):
        return self.add_all(op, list(inputs), 1, **attributes)[0]

    def subgraph(self, grow, inputs=()):
        """Takes the nodes that `grow` adds out into a graph. Returns it, and the outer names that it reads."""
        start = len(self.nodes)
        try:
            outputs = grow()
            nodes = self.nodes[start:]
        finally:
            del self.nodes[start:]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(nodes, f"graph_of_{outputs[-1]}", list(inputs), results)
        return graph, outer_names(graph)

    def partner(self, x):
        """A value that broadcasts with `x`."""
        shapes = self.shapes(x)
        if self.chance(0.5):
            fitting = [y for y in self.pool if all(map(broadcasts, shapes, self.shapes(y)))]
            return self.pick(fitting) if fitting else x
        kept = [self.chance(0.6) for _ in range(self.between(0, self.rank(x)))]
        axes = range(-len(kept), 0)
        if self.chance(0.3):
            return self.new_input([[shape[axis] if kept[axis] else 1 for axis in axes] for shape in shapes])
        return self.weight(*(self.size(x, axis) or 1 if kept[axis] else 1 for axis in axes))

    def grow(self, steps, count):
        """Returns the model, and the feed and the expected outputs of each run."""
        while len(self.pool) < count:
            x = self.pool[-1] if self.chance(0.7) else self.pick(self.pool)
            try:
                result = self.pick(steps)(self, x)
            except UnfitError:
                continue
            self.pool += result if isinstance(result, list) else [result]
        read = {name for node in self.nodes for name in names_read_by(node)}
        outputs = [x for x in self.pool[1:] if x not in read or self.chance(0.1)]
        feeds = [{value.name: self.arrays[value.name][i] for value in self.inputs} for i in range(RUNS)]
        expected = [{name: self.arrays[name][i] for name in outputs} for i in range(RUNS)]
        return model_of(self.nodes, self.inputs, outputs, self.weights), feeds, expected


def names_read_by(node):
    return set(node.input).union(*(outer_names(attribute.g) for attribute in node.attribute))


def outer_names(graph):
    own = {value.name for value in graph.input}.union(*(node.output for node in graph.node))
    return sorted(set().union(*map(names_read_by, graph.node)) - own - {""})


def need(condition):
    if not condition:
        raise UnfitError


def broadcasts(a, b):
    return all(x == y or 1 in (x, y) for x, y in zip(reversed(a), reversed(b), strict=False))
