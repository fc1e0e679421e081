"""Which inputs Dynamo's graph updates, and what follows for their overlaps and their version counters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor

from .._body import instances
from .._interop.stretch import memory_of

# Where every spelling of a batch norm has `training`.
_TRAINING = 5


def example(node: object) -> Any:
    """The fake value that Dynamo has traced a node with."""
    return node.meta.get("example_value") if isinstance(node, fx.Node) else None


def is_plain(x: Any) -> bool:
    """Whether it is a fake tensor with strides."""
    return type(x) is FakeTensor and x.layout is torch.strided and not x.is_nested


def graphs_of(module: fx.GraphModule) -> list[fx.GraphModule]:
    """The graph, and the bodies of its higher-order operators."""
    return [each for each in module.modules() if isinstance(each, fx.GraphModule)]


def mend(module: fx.GraphModule, change: Callable[[fx.Node], bool]) -> None:
    """Offers each node of those graphs to a function, which says whether it changed anything."""
    for each in graphs_of(module):
        if sum(map(change, list(each.graph.nodes))):
            each.recompile()


def places_of(tensors: Iterable[torch.Tensor]) -> list[tuple[int, Any]]:
    """For each tensor, the number of its storage among theirs, and where it starts there."""
    numbers: dict[int, int] = {}
    return [(numbers.setdefault(memory_of(x), len(numbers)), x.storage_offset()) for x in tensors]


def updated_memory(module: fx.GraphModule) -> set[int]:
    """The fake storages that the graph writes. Every view is asked, since `x.data` counts its own updates."""
    values = filter(is_plain, map(example, module.graph.nodes))
    counted = [x for x in values if not x.is_inference() and x._version]
    return set(map(memory_of, [*counted, *_in_lists(module), *_statistics(module)]))


def _calls(module: fx.GraphModule) -> Iterator[tuple[str, fx.Node]]:
    for node in (node for each in graphs_of(module) for node in each.graph.nodes):
        if node.op == "call_function":
            yield getattr(getattr(node.target, "overloadpacket", node.target), "__name__", ""), node


def _fakes(arguments: object) -> list[torch.Tensor]:
    return list(
        filter(is_plain, instances([list(map(example, instances(arguments, fx.Node)))], torch.Tensor))
    )


def _in_lists(module: fx.GraphModule) -> Iterator[torch.Tensor]:
    """What operations on lists may update. Their fake kernels count no version, where real ones may."""
    for name, node in _calls(module):
        if name.startswith(("_foreach_", "_fused_", "_amp_")) and name.endswith("_"):
            is_first_only = name.startswith("_foreach_") and node.args
            yield from _fakes(node.args[:1] if is_first_only else (node.args, node.kwargs))


def _statistics(module: fx.GraphModule) -> Iterator[torch.Tensor]:
    """The running statistics that batch norms update. No kernel counts a version for that."""
    for name, node in _calls(module):
        training = node.args[_TRAINING] if len(node.args) > _TRAINING else node.kwargs.get("training")
        if name.endswith("batch_norm") and training is True:
            first = 1 if node.target is torch.nn.functional.batch_norm else 3
            named = [node.kwargs.get("running_mean"), node.kwargs.get("running_var")]
            yield from _fakes([*node.args[first : first + 2], *named])


def uncounted(module: fx.GraphModule) -> list[int]:
    """The positions of the inputs that eager updates with no new version, as it does through `x.data`.

    AOTAutograd counts one, and so spoils any earlier step of autograd that has saved such a tensor.
    """
    examples = enumerate(map(example, module.graph.find_nodes(op="placeholder")))
    inputs = {n: x for n, x in examples if is_plain(x) and not x.is_inference()}
    # Eager counts an update of a list's tensor, unless the list has its `data`.
    data = {id(example(node)) for name, node in _calls(module) if name == "_get_data_attr"}
    counted = [x for x in inputs.values() if x._version] + [x for x in _in_lists(module) if id(x) not in data]
    memory = updated_memory(module) - set(map(memory_of, counted))
    return [n for n, x in inputs.items() if memory_of(x) in memory]


def keeping_versions(compiled: Callable[..., Any], positions: Sequence[int]) -> Callable[..., Any]:
    """The same function, which leaves the versions of these arguments as they were."""

    def run(*args: Any) -> Any:
        tensors = tuple([args[n] for n in positions if not args[n].is_inference()])
        versions = tuple([x._version for x in tensors])
        results = compiled(*args)
        torch._C._autograd._unsafe_set_version_counter(tensors, versions)
        return results

    return run if positions else compiled


def overlap_test(module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[[Sequence[Any]], bool] | None:
    """What tells whether an updated input shares storage in another way than when the graph was traced.

    AOTAutograd guards neither a new overlap, nor the offsets of inputs that shared storage then.
    """
    examples = list(map(example, module.graph.find_nodes(op="placeholder")))
    tensors = [
        n
        for n, x in enumerate(inputs)
        if type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout is torch.strided
    ]
    memory = updated_memory(module)
    updated = [n for n in tensors if memory_of(examples[n]) in memory]
    others = [n for n in tensors if n not in updated]

    def overlaps(args: Sequence[Any]) -> bool:
        # A storage has one object in Python for as long as that is held.
        written = {args[n].untyped_storage() for n in updated}
        return len(written) < len(updated) or not written.isdisjoint(
            [args[n].untyped_storage() for n in others]
        )

    if not updated or len(tensors) < 2:
        return None
    if not overlaps(inputs):
        return overlaps
    traced = places_of(inputs[n] for n in tensors)
    return lambda args: places_of(args[n] for n in tensors) != traced
