"""A part of the graph as one function of hotfuse's."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .. import _native
from .. import _operations as hf
from .._body import Body, Ref, Step, replace
from .._dtype import DType
from .._hosts import engine_for
from .._native import Error
from .._torch.host import TORCH
from .._torch.lowerings import LOWERINGS, NEED_STRIDES, without_placement
from . import reuse
from .graph import Kind, Node

if TYPE_CHECKING:
    from .._native import Layout

Shapes = tuple[tuple[int, ...] | None, ...]


@functools.lru_cache(4096)
def _function(body: Body, first_shapes: Shapes, tuned: bool) -> _native.Function:
    """A function stops compiling extents in once it has seen a few. That suits a layer whose size changes,
    and not the many layers that each have their own, so those are told apart by their first shapes."""
    return _native.Function(tuned)


@functools.lru_cache(4096)
def _fault(body: Body, inputs: tuple[Layout, ...], outputs: tuple[Layout, ...]) -> str:
    try:
        made = _native.Function().prepare(body, "reference", inputs, [], None).outputs
    except (Error, TypeError) as error:
        return str(error)
    for (dtype, shape, _), (recorded_dtype, recorded_shape, _) in zip(made, outputs, strict=True):
        if (dtype, shape) != (recorded_dtype, recorded_shape):
            return f"hotfuse gives {dtype}{shape} for {recorded_dtype}{recorded_shape}"
    return ""


class Region:
    """Computes `outputs` from `inputs`, through `nodes`.

    `heirs` has a dead input for some of the outputs. Each such input is passed in its output's shape.
    """

    def __init__(
        self,
        inputs: list[Node],
        nodes: list[Node],
        outputs: list[Node],
        heirs: dict[Node, Node] | None = None,
    ) -> None:
        self.inputs, self.nodes, self.outputs, self._heirs = inputs, nodes, outputs, heirs or {}
        self.reshaped = {
            source: output.layout()
            for output, source in self._heirs.items()
            if output.layout() != source.layout()
        }
        steps = [Step(hf.reshape, (Ref(inputs.index(node)), node.layout()[1]), {}) for node in self.reshaped]
        numbers = {node: number for number, node in enumerate([*inputs, *self.reshaped, *nodes])}
        steps += [_step(node, numbers) for node in nodes]
        self._body = Body.of(len(inputs), steps, [numbers[node] for node in outputs])

    @classmethod
    def around(cls, members: list[Node], dead: set[Node]) -> Region:
        """The region of these nodes, with the views that they read through. Nothing after it reads `dead`."""
        nodes, inputs, pending = set(members), dict[Node, None](), members[::-1]
        while pending:
            for source in pending.pop().inputs:
                if source.kind is Kind.VIEW and source not in nodes:
                    nodes.add(source)
                    pending.append(source)
                elif source not in nodes:
                    inputs[source] = None
        outputs = [node for node in members if node.is_store or not nodes.issuperset(node.readers())]
        heirs = reuse.pairs(list(inputs), outputs, dead)
        return cls(list(inputs), sorted(nodes, key=lambda node: node.index), outputs, heirs)

    def fault(self) -> str:
        """Why hotfuse cannot compute it as recorded, if it cannot."""
        inputs, outputs = (
            tuple((*node.layout()[:2], None) for node in nodes) for nodes in (self.inputs, self.outputs)
        )
        return _fault(self._body, inputs, outputs)

    def site(self, seen: dict[int, Shapes], tuned: bool) -> Site:
        """All that a call needs, equal for regions that are alike. `seen` serves one graph at all sizes."""
        inputs = tuple(self.reshaped.get(node) or node.layout() for node in self.inputs)
        first_shapes = seen.setdefault(self.outputs[0].index, tuple(shape for _, shape, _ in inputs))
        places = [self.inputs.index(n.args[0]) if n.is_store else n.layout() for n in self.outputs]
        device = next(node.tensor.device for node in self.outputs if node.tensor)
        spares = tuple((self.outputs.index(new), self.inputs.index(old)) for new, old in self._heirs.items())
        return Site(self._body, first_shapes, device, inputs, tuple(places), spares, tuned)


def _step(node: Node, numbers: dict[Node, int]) -> Step:
    tensor = node.tensor
    # A norm in evaluation has empty statistics on some devices.
    if tensor and not tensor.count and node.target is operator.getitem:
        return Step(hf.zeros, (tensor.shape,), {"dtype": DType[tensor.dtype]})
    kwargs = without_placement(node.kwargs)
    if node.target in NEED_STRIDES:
        kwargs["strides"] = node.args[0].tensor.strides
    args, kwargs = replace((node.args, kwargs), Node, lambda source: Ref(numbers[source]))
    key = Ref(numbers[node.key]) if node.key else None
    return Step(
        LOWERINGS[node.target], args, kwargs, tensor.dtype if tensor else None, node.default_float, key
    )


@dataclass(frozen=True)
class Site:
    """A body with the layouts that were recorded. Each output goes over an input, or has a layout."""

    body: Body
    first_shapes: Shapes
    device: str
    inputs: tuple[Layout, ...]
    places: tuple[int | Layout, ...]
    # Outputs that have a layout, each with a dead input of that layout which it may go over.
    spares: tuple[tuple[int, int], ...]
    tuned: bool

    def prepare(self, inputs: tuple[Layout, ...], stream: int | None) -> _native.Prepared:
        """Compiles for these inputs. PyTorch's kernels may lay a result out otherwise than it recorded."""
        function = _function(self.body, self.first_shapes, self.tuned)
        return function.prepare(self.body, engine_for(self.device), inputs, _places(self, inputs), stream)

    def dispatcher(self) -> _native.Dispatcher:
        """Takes the inputs, and gives a tuple of the outputs."""

        def miss(device: str, inputs: tuple[Layout, ...], _: object, stream: int | None) -> _native.Launcher:
            into = [place if isinstance(place, int) else None for place in _places(self, inputs)]
            return TORCH.launcher(device, self.prepare(inputs, stream), into, None)

        return _native.Dispatcher(TORCH.library, miss, self.device)


@functools.lru_cache(4096)
def _places(site: Site, inputs: tuple[Layout, ...]) -> tuple[int | Layout, ...]:
    """An output goes over its spare if that is laid out as recorded, and no copy is needed."""
    spares = {output: spare for output, spare in site.spares if _is_alike(inputs[spare], site.inputs[spare])}

    def places() -> tuple[int | Layout, ...]:
        return tuple(spares.get(output, place) for output, place in enumerate(site.places))

    if spares:
        function = _function(site.body, site.first_shapes, site.tuned)
        for output in function.delayed(site.body, engine_for(site.device), inputs, places()):
            spares.pop(output, None)
    return places()


def _is_alike(given: Layout, recorded: Layout) -> bool:
    """Nothing depends on the stride of an axis of extent 1."""
    axes = zip(given[1] or (), given[2] or (), recorded[2] or (), strict=False)
    return given[:2] == recorded[:2] and all(extent == 1 or ours == theirs for extent, ours, theirs in axes)
