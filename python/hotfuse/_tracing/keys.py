"""Gives each random draw of a body its key.

Usually all keys are made from one, which each call takes from the array library's generator.
A body that reads or sets that generator must find it where its draws so far would have left it. So each
of its draws takes a key as it is traced, and the trace serves only that call.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from .. import _native
from .._body import Ref
from .trace import Key

if TYPE_CHECKING:
    from .recorder import Input, Recorder


class Keys:
    """The keys of one run of a body."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.taken: list[Ref] = []
        # Whether each draw takes its key as it is traced.
        self.follows_generator = recorder.reads.has_generator
        self._shared: Input | None = None
        recorder.reads.on_generator = self.follow_generator

    def take(self) -> Ref:
        """The key for a step that draws, which is an i64 with no axes."""
        if self.follows_generator:
            self.taken.append(self._drawn())
            return self.taken[-1]
        if self._shared is None:
            example, draw = self._source()
            self._shared = self._recorder.own_input(example)
            self._shared.draw = draw
        # No step has more draws than a program has steps.
        offset = len(self.taken) * _native.MOST_STEPS
        self.taken.append(self._recorder.recording.apply(operator.add, self._shared.ref, offset))
        return self.taken[-1]

    def follow_generator(self) -> None:
        """Hears that the body is about to use the generator, and gives the draws so far keys from it."""
        if self.follows_generator:
            return
        self.follows_generator = True
        self._recorder.reads.fickle = "it reads or sets the state of a random generator"
        if self._shared:
            self._shared.draw = None
        for key in self.taken:
            self._recorder.recording.redirect(key, self._drawn())

    def _source(self) -> Key:
        return Key(*self._recorder.host.keys())

    def _drawn(self) -> Ref:
        return self._recorder.own_input(self._source().draw()).ref
