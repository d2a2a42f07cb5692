"""The back end of `torch.compile(model, backend="smelt")`."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from .._errors import UsageError
from .part import Part
from .partition import Partition
from .registry import decompositions
from .translate import example_of
from .watch import ContentWatch, RecordWatch, Watch

_OPTIONS = ("cache", "freeze", "on_notice", "precision", "threads", "timing_cache", "tune")


def compile_graph(
    module: GraphModule, example_inputs: list[Any], *, mode: str | None = None, options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` are keywords of `smelt.build`, and `freeze`: whether to trust PyTorch's record of writes."""
    options = dict(options or {})
    if unknown := options.keys() - set(_OPTIONS):
        raise UsageError(f"the back end has no option {', '.join(sorted(unknown))}; it has {', '.join(_OPTIONS)}")
    tell = options.pop("on_notice", None) or (lambda line: print(f"smelt: {line}", file=sys.stderr))
    freeze = options.pop("freeze", None)

    def for_inference(graph: GraphModule, inputs: list[Any]) -> Any:
        return divide(graph, _constants_of(graph, freeze), options, tell, RecordWatch if freeze else ContentWatch)

    def for_training(graph: GraphModule, inputs: list[Any]) -> Any:
        tell("gradients are on, so weights stay inputs and intermediate results are kept: torch.no_grad() is faster")
        return divide(graph, set(), options, tell)

    return aot_autograd(  # type: ignore[no-any-return]
        inference_compiler=for_inference,
        fw_compiler=for_training,
        bw_compiler=lambda graph, inputs: make_boxed_func(graph.forward),
        decompositions=decompositions(),
    )(module, example_inputs)


def _constants_of(module: GraphModule, freeze: bool | None) -> set[Node]:
    """Unless they are frozen, each call reads the constants to see that they are as they were.

    On the CPU that costs less than packing them again. On a GPU the host would have to wait for the answer, and a table
    that is only looked up gains nothing from being a constant.
    """
    if freeze is not None:
        return _weights_of(module) if freeze else set()
    examples = tree_leaves([example_of(node) for node in module.graph.nodes])
    if any(isinstance(example, torch.Tensor) and not example.is_cpu for example in examples):
        return set()
    look_up = torch.ops.aten.embedding.default
    return {node for node in _weights_of(module) if any(user.target is not look_up for user in node.users)}


def _weights_of(module: GraphModule) -> set[Node]:
    """Parameters, buffers and constants, but for those that the graph itself updates."""
    facts = torch._guards.TracingContext.get().fw_metadata
    inputs = module.graph.find_nodes(op="placeholder")
    nodes = [inputs[i] for i in facts.static_input_indices if i not in facts.mutated_inp_runtime_indices]
    return {
        node for node in (*nodes, *module.graph.find_nodes(op="get_attr")) if isinstance(example_of(node), torch.Tensor)
    }


def divide(
    module: GraphModule,
    weights: set[Node],
    options: dict[str, Any],
    tell: Callable[[str], Any],
    watch: type[Watch] = ContentWatch,
) -> Any:
    """The function that runs a functional ATen graph, with engines for what they can do."""
    module.graph.eliminate_dead_code()
    examples = tree_leaves([example_of(node) for node in module.graph.nodes])
    gpus = (example.device for example in examples if isinstance(example, torch.Tensor) and example.is_cuda)
    device = next(gpus, torch.device("cpu"))
    partition = Partition(module, weights, device)
    reasons = {reason for node, reason in partition.left.items() if node.target is not operator.getitem}
    if reasons:
        tell(f"PyTorch runs {'; '.join(sorted(reasons))}")
    return make_boxed_func(partition.rewrite(lambda group: Part(group, weights, device, options, tell, watch)).forward)
