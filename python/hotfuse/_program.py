"""A body with its launchers, and the engine's functions that bodies share."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from . import _native
from ._body import Body
from ._hosts import Host, engine_for

if TYPE_CHECKING:
    from ._native import Layout

Pack = Callable[[tuple[Any, ...]], object] | None


class Functions:
    """The engine's functions for the traces of one of the user's.

    The engine knows one body for each set of shapes and dtypes, and stops compiling extents in once a
    function has met a few. So traces of other shapes share a function, and only those that differ at the same
    shapes are kept apart.
    """

    def __init__(self) -> None:
        self._functions: dict[int, _native.Function] = {}
        self._chosen: dict[tuple[Hashable, Body], _native.Function] = {}
        self._bodies: dict[Hashable, itertools.count[int]] = {}

    def serving(self, body: Body, inputs: Sequence[Layout]) -> _native.Function:
        """The function for a body at these shapes and dtypes."""
        signature = tuple(layout[:2] for layout in inputs)
        if found := self._chosen.get((signature, body)):
            return found
        number = next(self._bodies.setdefault(signature, itertools.count()))
        return self._chosen.setdefault(
            (signature, body), self._functions.setdefault(number, _native.Function())
        )


class Program:
    """Runs a body on a host's arrays, unseen by its autograd.

    `places` has for each output the input that it goes over, or its layout, or None to let the engine choose.
    """

    def __init__(
        self, host: Host, functions: Functions, body: Body, places: Sequence[int | Layout | None]
    ) -> None:
        self.host, self.functions, self.body, self._places = host, functions, body, places
        self._dispatchers: dict[tuple[int, ...], _native.Dispatcher] = {}

    def on(self, host: Host) -> Program:
        """The same, for the arrays of another host."""
        return Program(host, self.functions, self.body, self._places)

    def places(self, inputs: Sequence[Layout]) -> Sequence[int | Layout | None]:
        """Those for inputs of these layouts."""
        return self._places

    def launch(self, inputs: Sequence[Any], out: dict[int, Any] | None = None) -> tuple[Any, ...]:
        """Gives the outputs. `out` has arrays for some of them, by their numbers."""
        given = tuple(out or ())
        dispatcher = self._dispatchers.get(given)
        if dispatcher is None:
            miss = functools.partial(self.launcher, given, None)
            dispatcher = self._dispatchers[given] = _native.Dispatcher(self.host.library, miss, None)
        outputs: tuple[Any, ...] = dispatcher(*inputs, *out.values()) if out else dispatcher(*inputs)
        return outputs

    def dispatcher(self, pack: Pack = None) -> _native.Dispatcher:
        """What takes the inputs and gives new outputs, with no Python between."""
        return _native.Dispatcher(self.host.library, functools.partial(self.launcher, (), pack), None)

    def explain(self, inputs: Sequence[Any], arch: int | None) -> str:
        """The plan of a call."""
        device, layouts = self.host.library.describe(tuple(inputs))
        return _native.Function().explain(self.body, device, arch, layouts)

    def launcher(
        self,
        given: tuple[int, ...],
        pack: Pack,
        device: str,
        layouts: tuple[Layout, ...],
        addresses: list[int | None],
        stream: int | None,
    ) -> _native.Launcher:
        """Compiles for the inputs, which are followed by an array for each of the `given` outputs."""
        count = len(layouts) - len(given)
        places = list(self.places(layouts[:count]))
        into = [place if isinstance(place, int) else None for place in places]
        # Planning for an output that is an input now saves planning again at the launch.
        inputs = {(addresses[n], layouts[n]): n for n in range(count) if n not in into}
        for argument, output in enumerate(given, count):
            into[output] = argument
            places[output] = inputs.pop((addresses[argument], layouts[argument]), layouts[argument])
        function = self.functions.serving(self.body, layouts[:count])
        prepared = function.prepare(self.body, engine_for(device), layouts[:count], places, stream)
        return self.host.launcher(device, prepared, into, pack)
