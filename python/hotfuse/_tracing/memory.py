"""Which arrays share memory, so that an update through one is seen through the others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._body import Ref
from .._native import Error
from .._views import View
from .recording import Recording

_UNCERTAIN = (
    "an update in place concerns a reshaped array, which its strides make either a view or a copy: "
    "update the array itself, or reshape a `copy()`"
)


class Place:
    """Where an array's elements are: in a buffer of their own, or in a view of another place."""

    def __init__(self, recording: Recording, value: Ref) -> None:
        self.recording = recording
        self._value = value
        self.layout = recording.layout(value)
        # A buffer counts its updates. A view has the count at which its value was taken.
        self.version = 0
        self._buffer: Place | None = None
        self._source: tuple[Place, View] | None = None
        self._is_certain = True
        # What makes the same view of a real array, one function after another.
        self.makers: tuple[Callable[[Any], Any], ...] = ()

    @property
    def buffer(self) -> Place:
        """The place that owns the memory."""
        return self._buffer or self

    def view(self, views: Sequence[View], maker: Callable[[Any], Any], is_certain: bool = True) -> Place:
        """A place in the same memory. Unless `is_certain`, the array library might have made a copy."""
        place = self
        for view in views:
            inner = Place(self.recording, self.recording.apply(view.take, place.read()))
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
            place._value, place.version = self.recording.apply(view.take, source._value), source.version
        return self._value

    def write(self, value: Ref) -> None:
        """Gives it a new value of the same shape and dtype."""
        place, written = self, [(self, value)]
        while place._source:
            if not place._is_certain:
                raise Error(_UNCERTAIN)
            place, view = place._source
            written.append((place, self.recording.apply(view.put, place.read(), written[-1][1])))
        version = self.buffer.version + 1
        for place, new in written:
            place._value, place.version = new, version
