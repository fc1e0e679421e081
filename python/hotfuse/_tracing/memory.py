"""Which arrays share memory, so that an update through one is seen through the others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .. import _operations as hf
from .._body import Ref
from .._dtype import DType
from .._expr import Expr
from .._native import Error
from .._views import Detach, Expand, Pick, View
from .recording import Recording
from .trace import Maker

_UNCERTAIN = (
    "an update in place concerns a reshaped array, which its strides make either a view or a copy: "
    "update the array itself, or reshape a `copy()`"
)


class Picked(NamedTuple):
    """A view at a run-time index."""

    view: Pick
    at: Ref


class Place:
    """Where an array's elements are: in a buffer of their own, or in a view of another place."""

    def __init__(self, recording: Recording, value: Ref) -> None:
        self.recording = recording
        self._value = value
        self.layout = recording.layout(value)
        # A buffer counts its updates. A view has the count at which its value was taken.
        self.version = 0
        self._buffer: Place | None = None
        self._source: tuple[Place, View | Picked] | None = None
        self._is_certain = True
        # What makes the same view of a real array, one function after another.
        self.makers: tuple[Maker, ...] = ()

    @property
    def buffer(self) -> Place:
        """The place that owns the memory."""
        return self._buffer or self

    @property
    def is_detached(self) -> bool:
        """Whether its history is cut off from its buffer's."""
        return any(isinstance(view, Detach) for _, view in self._sources())

    @property
    def is_picked(self) -> bool:
        """Whether a run-time index decides where in its buffer it lies."""
        return any(isinstance(view, Picked) for _, view in self._sources())

    def _sources(self) -> Iterator[tuple[Place, View | Picked]]:
        """Each place on the way to the buffer, with the view that was taken of it."""
        place = self
        while place._source:
            yield place._source
            place = place._source[0]

    def view(self, views: Sequence[View | Picked], maker: Maker, is_certain: bool = True) -> Place:
        """A place in the same memory. Unless `is_certain`, the array library might have made a copy."""
        place = self
        for view in views:
            inner = Place(self.recording, self._take(view, place.read()))
            inner._buffer, inner._source, inner.version = self.buffer, (place, view), self.buffer.version
            inner._is_certain, inner.makers = is_certain, (*self.makers, maker)
            place = inner
        return place

    def read(self) -> Ref:
        """Its value now."""
        place, stale = self, []
        while place._source and place.version != self.buffer.version:
            stale.append((place, *place._source))
            place = place._source[0]
        for place, source, view in reversed(stale):
            if not place._is_certain:
                raise Error(_UNCERTAIN)
            place._value, place.version = self._take(view, source._value), source.version
        return self._value

    def write(self, value: Ref, is_disjoint: bool = False) -> None:
        """Gives it a new value of the same shape and dtype.

        If no two of its elements are known to share an address, it may be part of an expanded array.
        """
        apply, place, written = self.recording.apply, self, [(self, value)]
        is_expanded = is_disjoint and any(_repeats(*source) for source in self._sources())
        mask = apply(_filled, value, True) if is_expanded else None
        while place._source:
            if not place._is_certain:
                raise Error(_UNCERTAIN)
            place, view = place._source
            whole, part = place.read(), written[-1][1]
            if mask and isinstance(view, Expand) and _repeats(place, view):
                # The views so far have the new elements at one position only, so they are taken again.
                written = [(place, apply(view.put_some, whole, part, mask))]
                mask = apply(view.put_some, apply(_filled, whole, False), mask, mask)
            else:
                written.append((place, self._put(view, whole, part)))
                mask = mask and self._put(view, apply(_filled, whole, False), mask)
        version = self.buffer.version + 1
        for place, new in written:
            place._value, place.version = new, version

    def _take(self, view: View | Picked, whole: Ref) -> Ref:
        if isinstance(view, Picked):
            return self.recording.apply(view.view.take, whole, view.at)
        return self.recording.apply(view.take, whole)

    def _put(self, view: View | Picked, whole: Ref, part: Ref) -> Ref:
        if isinstance(view, Picked):
            return self.recording.apply(view.view.put, whole, part, view.at)
        return self.recording.apply(view.put, whole, part)


def _repeats(source: Place, view: View | Picked) -> bool:
    return isinstance(view, Expand) and view.repeats(source.layout[1] or ())


def _filled(like: Expr, value: bool) -> Expr:
    return hf.full(like.shape, value, dtype=DType.bool)
