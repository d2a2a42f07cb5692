"""Makes a failing case as small as it can, one edit at a time."""

from dataclasses import replace

import numpy as np

from .builder import declared_shape
from .case import Node
from .operators import evaluate


def shrink(case, fails):
    """`fails` says whether a case still shows the failure."""
    while smaller := next((edit for edit in valid_edits(case) if fails(edit)), None):
        case = smaller
    return case


def values_of(case):
    with np.errstate(all="ignore"):
        return [evaluate(case.nodes, case.weights | feed) for feed in case.feeds]


def size_of(case):
    computing = [node for node in case.nodes if node.op != "Identity"]
    return len(computing), len(case.nodes), len(case.outputs), len(case.feeds)


def valid_edits(case):
    for edit in edits(case):
        edit = edit.pruned()
        if size_of(edit) < size_of(case):
            try:
                values_of(edit)
            except (ValueError, IndexError):
                continue
            yield edit


def edits(case):
    """The boldest first."""
    values = values_of(case)
    results = [name for node in case.nodes for name in node.outputs]
    for name in results:
        yield replace(case, outputs=[name])
    for name in case.outputs if len(case.outputs) > 2 else ():
        yield replace(case, outputs=[other for other in case.outputs if other != name])
    for feed in case.feeds:
        yield replace(case, feeds=[feed])
    for node in reversed(case.nodes):
        if set(node.outputs).isdisjoint(case.outputs):
            yield from made_inputs(case, node, values)
    for node in case.nodes:
        yield from bypassed(case, node, values)


def made_inputs(case, node, values):
    """The node's results are fed, or are constants if they are sizes that never change."""
    nodes = [other for other in case.nodes if other is not node]
    arrays = {name: [np.array(run[name], order="C") for run in values] for name in node.outputs}
    if all(a.dtype == np.int64 and a.ndim < 2 for a, *_ in arrays.values()):
        if all(np.array_equal(a, runs[0]) for runs in arrays.values() for a in runs):
            yield replace(case, nodes=nodes, weights=case.weights | {name: runs[0] for name, runs in arrays.items()})
        return
    feeds = [feed | {name: runs[i] for name, runs in arrays.items()} for i, feed in enumerate(case.feeds)]
    shapes = {name: declared_shape(runs, f"{name}_") for name, runs in arrays.items()}
    yield replace(case, nodes=nodes, feeds=feeds, shapes=case.shapes | shapes)


def bypassed(case, node, values):
    """An operand of the same type and shape takes the result's place."""
    if len(node.outputs) > 1:
        return
    (result,) = node.outputs
    for operand in sorted(node.reads()):
        if all((run[operand].dtype, run[operand].shape) == (run[result].dtype, run[result].shape) for run in values):
            rest = [other for other in case.nodes if other is not node]
            if result in case.outputs or any(other.regions() for other in rest):
                yield replace(
                    case, nodes=[Node("Identity", [operand], [result]) if n is node else n for n in case.nodes]
                )
            else:
                yield replace(
                    case, nodes=[replace(n, inputs=[operand if x == result else x for x in n.inputs]) for n in rest]
                )
