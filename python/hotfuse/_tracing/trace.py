"""What is kept of one run of a body: enough to do the same for another call."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._native import Error
from .._program import Pack, Program
from .changes import Setter
from .scalars import Arithmetic
from .tree import Branch, Leaf, Tree, unflatten


class Runner:
    """Runs a program, and does what its array library needs besides."""

    def __init__(self, program: Program) -> None:
        self.program = program

    @property
    def only_launches(self) -> bool:
        """Whether a call that writes to no array of the user's needs nothing besides."""
        return True

    def run(self, inputs: Sequence[Any], out: dict[int, Any] | None, objects: Sequence[Any]) -> Sequence[Any]:
        """Gives the outputs, and updates the inputs."""
        return self.program.launch(inputs, out)

    def explain(self, inputs: Sequence[Any], arch: int | None) -> str:
        """The plan of a call."""
        return self.program.explain(inputs, arch)

    def direct(self) -> Callable[..., Sequence[Any]] | None:
        """What does all of `run` from the inputs alone, if there is such a thing."""
        return None

    def arrange(self, sources: list[Source], leaves: Sequence[Any]) -> list[Source]:
        """Hears of the expression that each source stands for. It may take over the making of some."""
        return sources

    def with_history(self, view: Any, output: Any) -> Any:
        """An array in the memory of `view`, whose gradient goes to an output of the same value."""
        raise NotImplementedError


class Key(NamedTuple):
    """Stands among a trace's constants for the key of its random draws, which is an i64 with no axes."""

    example: Any
    # Takes a new one from the array library's generator.
    draw: Callable[[], Any]


def with_keys(constants: Sequence[Any]) -> tuple[Any, ...]:
    """The values that a trace's constants have in one call."""
    return tuple(each.draw() if type(each) is Key else each for each in constants)


class IndexedMaker(NamedTuple):
    """Makes a view from an array and a run-time index."""

    make: Callable[[Any, Any], Any]
    # While tracing, the index's expression. In a source, the number of the output that has its value.
    at: Any


Maker = Callable[[Any], Any] | IndexedMaker


class Source(NamedTuple):
    """Where a call finds one leaf of what the body gave."""

    # The number of the sequence that has it, and its position there.
    kind: int
    position: int
    # What makes it from that, if it is a view.
    makers: tuple[Maker, ...] = ()
    # The output that takes the view's gradient, if that does not go to what it is a view of.
    history: int | None = None

    def make(self, found: Sequence[Sequence[Any]], runner: Runner) -> Any:
        """The leaf, from a call's sequences."""
        kind, position, makers, history = self
        leaf = found[kind][position]
        for maker in makers:
            leaf = (
                maker.make(leaf, found[OUTPUT][maker.at]) if isinstance(maker, IndexedMaker) else maker(leaf)
            )
        return leaf if history is None else runner.with_history(leaf, found[OUTPUT][history])


OUTPUT, INPUT, NUMBER, OBJECT = range(4)


class Effect(NamedTuple):
    """A change to one of the objects that a call finds."""

    holder: int
    setter: Setter
    key: Any
    value: Tree


@dataclass(eq=False)
class Trace:
    """A program, and how a call's result and effects follow from its outputs."""

    runner: Runner
    # The values of the inputs that follow those of the call.
    constants: tuple[Any, ...]
    updated: list[int]
    # For each array in the result, its output, if the call has `out`.
    targets: list[int]
    arithmetic: Arithmetic
    sources: list[Source]
    result: Tree
    effects: list[Effect]
    # The body, if a call must run that on its own arguments, and not this trace.
    plain: Callable[..., Any] | None = None

    @property
    def is_only_outputs(self) -> bool:
        """Whether the outputs are the leaves of the result, and only the runner has anything to do."""
        has_more = self.constants or self.updated or self.targets or self.effects or not self.sources
        in_order = self.sources == [Source(OUTPUT, number) for number in range(len(self.sources))]
        return in_order and not (has_more or self.plain)

    @functools.cached_property
    def _firsts(self) -> list[int]:
        """Where each leaf first comes. A view that is returned twice is one array."""
        firsts: dict[Source, int] = {}
        return [firsts.setdefault(source, number) for number, source in enumerate(self.sources)]

    def pack(self) -> Pack:
        """What makes the result from the outputs of one launch. The usual ones run no Python."""
        if isinstance(self.result, Leaf):
            return operator.itemgetter(0)
        is_flat = self.result == Branch(tuple, tuple(map(Leaf, range(len(self.sources)))))
        return None if is_flat else functools.partial(unflatten, self.result)

    def run(self, inputs: tuple[Any, ...], out: Sequence[Any] | None, objects: Sequence[Any]) -> Any:
        """Does what the body would.

        `objects` are those that it gives back, changes or keeps for its gradient.
        """
        if self.updated and (pair := self.runner.program.host.library.overlap(inputs, self.updated)):
            raise Error(
                f"the function updates its input {pair[0]} in place, which shares memory with its input "
                f"{pair[1]}: pass a copy of one"
            )
        if self.constants:
            inputs += with_keys(self.constants)
        given = out and {n: array for n, array in zip(self.targets, out, strict=True) if array is not None}
        numbers = self.arithmetic(inputs) if self.arithmetic.results else ()
        found = self.runner.run(inputs, given or None, objects), inputs, numbers, objects
        leaves: list[Any] = []
        for source, first in zip(self.sources, self._firsts, strict=True):
            leaves.append(leaves[first] if first < len(leaves) else source.make(found, self.runner))
        for effect in self.effects:
            effect.setter(objects[effect.holder], effect.key, unflatten(effect.value, leaves))
        return unflatten(self.result, leaves)
