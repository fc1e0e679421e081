"""The traces of one function, by their guards and then by the layouts of their inputs."""

from __future__ import annotations

import functools
import logging
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native
from ._program import Functions
from ._tracing.guard import Reader
from ._tracing.slots import has_identity
from ._tracing.trace import Trace
from ._tracing.tracer import Traced, trace_call

if TYPE_CHECKING:
    from ._native import Layout

_log = logging.getLogger("hotfuse")

# The guards that one call may have to try in turn.
_MOST_ALIKE = 256
# A function that is traced for one call alone this many times is reported.
_MOST_SPENT = 16


def _no_call(*args: object) -> None:
    return None


class Shortcut(NamedTuple):
    """A trace whose result is `pack(run(*inputs))`."""

    run: Callable[..., Any]
    pack: Callable[[Any], Any]


class Variant:
    """The traces that share a guard."""

    def __init__(self, traced: Traced) -> None:
        self.fingerprint: Hashable = traced.fingerprint()
        self.read = traced.guard.reader(traced.input_names)
        self.objects = traced.guard.reader(traced.object_names) if traced.object_names else None
        self.traces: dict[tuple[str, tuple[Layout, ...]], Trace] = {}
        host = traced.trace.runner.program.host
        self.library = host.library
        # Gives the result, or a `Trace` or a `Shortcut` to run, or None for layouts that are new.
        self.call = host.dispatcher(functools.partial(_find, self.traces, not self.objects))

        forget = functools.partial(_forget, weakref.ref(self))
        self._watchers = [weakref.ref(each, forget) for each in traced.guard.referents() if each is not None]

    def run(self, trace: Trace, inputs: tuple[Any, ...], args: Any, kwargs: Any, out: Any) -> Any:
        """Runs one of its traces."""
        if trace.plain:
            return trace.plain(*args, **kwargs)
        return trace.run(inputs, out, (self.objects and self.objects(args, kwargs, out)) or ())


def _forget(reference: weakref.ref[Variant], _: object) -> None:
    """Frees the traces that were for an object which has gone."""
    if variant := reference():
        variant.traces.clear()
        variant.read, variant.call, variant.fingerprint = _no_call, _no_call, None


def _find(
    traces: dict[tuple[str, tuple[Layout, ...]], Trace],
    needs_no_objects: bool,
    device: str,
    layouts: tuple[Layout, ...],
    addresses: list[int | None],
    stream: int | None,
) -> object:
    trace = traces.get((device, layouts))
    if trace is None or not trace.is_only_outputs:
        return trace
    if not trace.runner.only_launches:
        direct = trace.runner.direct() if needs_no_objects else None
        return Shortcut(direct, trace.pack() or tuple) if direct else trace
    return trace.runner.program.launcher((), trace.pack(), device, layouts, addresses, stream)


class _Nothing:
    read: Reader = staticmethod(_no_call)


class Cache:
    """Calls a body through its traces. Numbers of the `run_time` classes among the arguments are inputs."""

    def __init__(self, body: Callable[..., Any], run_time: tuple[type, ...]) -> None:
        self._body, self._run_time = body, run_time
        self._locks: dict[int, threading.RLock] = {}
        self._spent = 0
        self._clear()

    def _clear(self) -> None:
        # The variant of the last call, which the next one tries first.
        self.last: Any = _Nothing
        self._variants: dict[Hashable, list[Variant]] = {}
        self._functions, self._count = Functions(), 0

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Sequence[Any] | None) -> Any:
        """Runs the trace that fits, and makes one if there is none."""
        key = (*map(_token, args), *kwargs, *map(_token, kwargs.values()))
        for variant in self._variants.get(key, ()):
            inputs = variant.read(args, kwargs, out)
            if inputs is not None and (result := variant.call(*inputs)) is not None:
                self.last = variant
                if type(result) is Shortcut:
                    return result.pack(result.run(*inputs))
                return variant.run(result, inputs, args, kwargs, out) if type(result) is Trace else result
        trace, inputs, objects = self._miss(key, args, kwargs, out)
        return trace.plain(*args, **kwargs) if trace.plain else trace.run(inputs, out, objects)

    def trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Sequence[Any] | None) -> Traced:
        """Traces a call, and keeps nothing of it."""
        return trace_call(self._body, self._run_time, self._functions, args, kwargs, out)

    def _miss(
        self, key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any], out: Sequence[Any] | None
    ) -> tuple[Trace, tuple[Any, ...], Sequence[Any]]:
        # A forked child lacks the thread that may have held its parent's lock.
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            # Another thread may have traced meanwhile.
            for variant in self._variants.get(key, ()):
                inputs = variant.read(args, kwargs, out)
                if inputs is not None and (trace := variant.traces.get(variant.library.describe(inputs))):
                    return trace, inputs, (variant.objects and variant.objects(args, kwargs, out)) or ()
            if self._count >= _native.cache_entries():
                self._clear()
            self._count += 1
            traced = self.trace(args, kwargs, out)
            self._keep(key, traced)
            return traced.trace, traced.inputs, traced.objects

    def _keep(self, key: Hashable, traced: Traced) -> None:
        if traced.fickle:
            self._note_spent(traced.fickle)
            return
        fingerprint, alike = traced.fingerprint(), self._variants.get(key, [])
        variant = next((each for each in alike if each.fingerprint == fingerprint), None) or Variant(traced)
        variant.traces[variant.library.describe(traced.inputs)] = traced.trace
        others = [each for each in alike if each is not variant and each.traces]
        # Other threads may be going through the old list.
        self._variants[key] = [variant, *others[: _MOST_ALIKE - 1]]
        if len(others) >= _MOST_ALIKE:
            self._note_spent("a number or an object that it reads keeps changing")

    def _note_spent(self, reason: str) -> None:
        self._spent += 1
        if self._spent == _MOST_SPENT:
            name = getattr(self._body, "__qualname__", "a function")
            _log.warning("`%s` is traced again at each call, which is slow, because %s", name, reason)


def _token(value: object) -> Hashable:
    """What narrows the search for a guard, at little cost."""
    cls: Any = type(value)
    if cls is int or cls is str:
        return value
    return id(value) if cls.__eq__ is object.__eq__ and has_identity(value) else cls
