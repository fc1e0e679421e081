"""What a user's `Function` leaves on its `ctx` for its `backward`. Each call has its own objects there."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._tracing.results import Results
from .._tracing.tree import Tree, flatten, unflatten

if TYPE_CHECKING:
    from .recorder import TorchRecorder


class Context(NamedTuple):
    """The attributes of one node, which are taken off it."""

    node: Any
    attributes: Tree
    # Each is an expression, a generator's state, or a position among the objects that a call finds.
    leaves: list[Any]

    @classmethod
    def take(cls, node: Any, recorder: TorchRecorder, results: Results) -> Context:
        """Leaves the node bare."""

        def is_leaf(value: object) -> bool:
            if type(value) is types.FunctionType and value.__closure__ and not results.is_leaf(value):
                recorder.reads.fickle = "a `Function` keeps a closure for its `backward`"
            return results.is_leaf(value)

        def kept(leaf: Any) -> Any:
            if recorder.keys.may_be_state(leaf):
                return leaf
            slot = recorder.reads.slot_of(leaf)
            return recorder.lift(leaf) if slot is None or results.is_array(leaf) else results.object(slot)

        leaves: list[Any] = []
        attributes = flatten(vars(node), is_leaf, leaves)
        vars(node).clear()
        return cls(node, attributes, list(map(kept, leaves)))


@contextlib.contextmanager
def restored(contexts: Sequence[Context], recorder: TorchRecorder, objects: Sequence[Any]) -> Iterator[None]:
    """Puts the attributes back for one backward pass, which may change them as it likes."""
    for node, attributes, leaves in contexts:
        recorder.reads.root(node._forward_cls)
        values = [objects[leaf] if type(leaf) is int else recorder.copy(leaf) for leaf in leaves]
        vars(node).update(unflatten(attributes, values))
    try:
        yield
    finally:
        for context in contexts:
            vars(context.node).clear()
