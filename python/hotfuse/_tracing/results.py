"""Decides where each leaf of what a body gave comes from, so that results share memory as they would."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._body import Ref
from .._expr import Expr
from .._hosts import host_of
from .memory import Place
from .recorder import Recorder
from .scalars import Number
from .slots import Slot
from .trace import INPUT, NUMBER, OBJECT, OUTPUT, IndexedMaker, Maker, Source

if TYPE_CHECKING:
    from .._native import Layout


class Results:
    """The outputs, numbers and objects that some leaves need."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.outputs: list[Any] = []
        self.places: list[int | Layout | None] = []
        self.numbers: list[Ref] = []
        self.objects: list[Slot] = []
        self._made: dict[int, Source] = {}
        self._sharers: Counter[Place] = Counter()

    def is_leaf(self, value: Any) -> bool:
        """Whether a value differs from call to call."""
        if isinstance(value, Expr) or host_of(value):
            return True
        slot = self._recorder.reads.slot_of(value)
        return slot is not None and not (slot.is_namespace or isinstance(value, tuple))

    def is_array(self, leaf: Any) -> bool:
        """Whether a leaf is an array that kernels can write."""
        return leaf.formula is None if type(leaf) is Number else isinstance(leaf, Expr) or bool(host_of(leaf))

    def output(self, traced: Any, place: int | Layout | None) -> Source:
        """A new output of the program."""
        self.outputs.append(traced)
        self.places.append(place)
        return Source(OUTPUT, len(self.outputs) - 1)

    def object(self, slot: Slot) -> int:
        """The position of an object among those that each call finds."""
        if slot not in self.objects:
            self.objects.append(slot)
        return self.objects.index(slot)

    def sources(self, leaves: Sequence[Any]) -> list[Source]:
        """The source of each leaf."""
        lifted = [self._recorder.lift(leaf) if self.is_array(leaf) else leaf for leaf in leaves]
        arrays: dict[int, Any] = {
            id(leaf): leaf for leaf in lifted if isinstance(leaf, Expr) and type(leaf) is not Number
        }
        self._sharers.update(array._place.buffer for array in arrays.values())
        return list(map(self._source, lifted))

    def _source(self, leaf: Any) -> Source:
        if id(leaf) not in self._made:
            self._made[id(leaf)] = self._new_source(leaf)
        return self._made[id(leaf)]

    def _new_source(self, leaf: Any) -> Source:
        recorder = self._recorder
        if not issubclass(type(leaf), Expr):
            slot = recorder.reads.slot_of(leaf)
            assert slot is not None
            return Source(OBJECT, self.object(slot))
        if type(leaf) is Number:
            recorder.lift(leaf)
            if leaf.formula is None:
                return self.output(leaf, None)
            self.numbers.append(leaf.formula)
            return Source(NUMBER, len(self.numbers) - 1)
        has_own_history = recorder.has_own_history(leaf)
        view = self._as_view(leaf) if has_own_history or recorder.may_stay_a_view(leaf) else None
        if view and not has_own_history:
            return view
        output = self.output(leaf, recorder.layout(leaf))
        return view._replace(history=output.position) if view else output

    def _as_view(self, leaf: Any) -> Source | None:
        """An array as a view of an input or of another result, if it shares its memory."""
        recorder, place = self._recorder, leaf._place
        position = recorder.input_at(place.buffer)
        if position is not None and recorder.inputs[position].slot:
            return Source(INPUT, position, self._makers(place))
        owner = recorder.owner(place.buffer)
        is_shared = self._sharers[place.buffer] > 1 or recorder.overlaps_itself(leaf)
        if is_shared and owner is not None and owner is not leaf:
            return self._source(owner)._replace(makers=self._makers(place))
        return None

    def _makers(self, place: Place) -> tuple[Maker, ...]:
        """What makes a view in each call. A run-time index that it needs becomes an output."""
        return tuple(
            each._replace(at=self._source(each.at).position) if isinstance(each, IndexedMaker) else each
            for each in place.makers
        )
