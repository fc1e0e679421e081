"""A body of flat arguments, with its traces and its launchers."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from . import _native
from ._expr import Expr, unwrap
from ._hosts import Host, engine_for
from ._native import Error, Handle
from ._tree import Tree, flatten, unflatten

if TYPE_CHECKING:
    from ._native import Layout

# Past this many shapes, a program starts afresh, so that what it remembers stays bounded.
_MOST_TRACES = 4096


def is_output(value: object) -> bool:
    """Whether a leaf of a body's result becomes an array."""
    if not (value is None or isinstance(value, Expr | int | float)):
        unwrap(value)
        raise Error(f"a fused function returns expressions, and not a `{type(value).__name__}`")
    return value is not None


class Program:
    """`body` takes an expression for each array or scalar, and returns expressions in any containers."""

    def __init__(self, body: Callable[..., Any]) -> None:
        self.body = body
        # The programs that compute this one's gradients, by which of them are wanted.
        self.derived: dict[Hashable, Program] = {}
        self._dispatchers: dict[tuple[Host, tuple[bool, ...] | None], _native.Dispatcher] = {}
        # A cached plan is not traced again, so the containers of each trace's result are kept beside it.
        self._traces: tuple[_native.Function, dict[Hashable, Tree]] = _native.Function(), {}
        self._tracing: set[Hashable] = set()

    def launch(self, host: Host, inputs: Sequence[Any], out: Sequence[Any] | None) -> Any:
        """Runs on a host's arrays, unseen by its autograd."""
        given = None
        if out is not None:
            given = tuple(array is not None for array in out)
            inputs = [*inputs, *(array for array in out if array is not None)]
        dispatcher = self._dispatchers.get((host, given))
        if dispatcher is None:
            miss = functools.partial(self._prepare, host, given)
            dispatcher = self._dispatchers[host, given] = _native.Dispatcher(host.library, miss, None)
        return dispatcher(*inputs)

    def explain(self, host: Host, inputs: Sequence[Any], arch: int | None) -> str:
        """The plan of a call."""
        device, layouts = host.library.describe(tuple(inputs))
        return _native.Function().explain(lambda *handles: self._trace(handles)[1], device, arch, layouts)

    def _trace(self, handles: Sequence[Handle]) -> tuple[Tree, list[object]]:
        outputs: list[Any] = []
        tree = flatten(self.body(*map(Expr, handles)), is_output, outputs)
        return tree, [unwrap(output) for output in outputs]

    def _prepare(
        self,
        host: Host,
        given: tuple[bool, ...] | None,
        device: str,
        layouts: tuple[Layout, ...],
        addresses: list[int | None],
        stream: int | None,
    ) -> _native.Launcher:
        count = len(layouts) - sum(given or ())
        numbers = iter(range(count, len(layouts)))
        into = [next(numbers) if is_given else None for is_given in given or ()]
        # Planning for an output that is an input now saves planning again at the launch.
        inputs = {(addresses[number], layouts[number]): number for number in range(count)}
        places = [None if n is None else inputs.pop((addresses[n], layouts[n]), layouts[n]) for n in into]

        if len(self._traces[1]) >= _MOST_TRACES:
            self._traces = _native.Function(), {}
        function, trees = self._traces
        signature = tuple(layout[:2] for layout in layouts[:count])

        # A call waits for a trace of its signature that is under way, which must not be its own thread's.
        turn = threading.get_ident(), signature
        if turn in self._tracing:
            raise Error("a fused function calls itself without end")

        def body(*handles: Handle) -> list[object]:
            self._tracing.add(turn)
            try:
                trees[signature], outputs = self._trace(handles)
            finally:
                self._tracing.remove(turn)
            return outputs

        prepared = function.prepare(body, engine_for(device), layouts[:count], places, stream)
        made = len(prepared.outputs)
        if given is not None and len(given) != made:
            raise Error(f"`out` has {len(given)} entries, but the function has {made} outputs")
        return host.launcher(device, prepared, into or [None] * made, _packer(trees[signature], made))


def _packer(tree: Tree, count: int) -> Callable[[tuple[Any, ...]], object] | None:
    """What makes the result from the tuple of outputs. The usual ones run no Python."""
    if tree is None:
        return operator.itemgetter(0)
    return None if tree == (tuple, (), (None,) * count) else functools.partial(unflatten, tree)
