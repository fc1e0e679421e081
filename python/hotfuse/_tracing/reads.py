"""Watches what a body may read, and writes the guard for it.

Python reports each function that starts. Its code names the globals, variables and attributes that it can
read, and those names are followed from the arguments, the globals and the closures, before the function runs.
So a few things are guarded that were not read, but nothing is read unguarded.
"""

from __future__ import annotations

import contextlib
import gc
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._expr import OUTSIDE, Expr, plain_number
from .._hosts import host_of
from .._native import Error
from .bytecode import Names, Use, names_of
from .libraries import is_library, is_watched
from .reach import Reach, public_names
from .slots import (
    Slot,
    rebuilder,
)


class Reads(Reach):
    """All that one run of a body can see."""

    def __init__(self) -> None:
        super().__init__()
        # What to do when some code starts, by its identity and by its name.
        self.hooks: dict[int, Callable[[types.FrameType], None]] = {}
        self.observed: dict[str, Callable[[types.FrameType], None]] = {}
        # The code that needs nothing more when it starts again.
        self._ignored: set[int] = set()

    def arguments(self, name: str, value: Any, run_time: tuple[type, ...]) -> Slot:
        """Watches one of the guard's parameters. Numbers of the `run_time` classes in it are inputs."""
        name = self.guard.bind(name)
        if isinstance(value, Expr):
            raise Error(OUTSIDE)
        if isinstance(value, set | bytearray):
            raise Error(f"a `{type(value).__name__}` cannot be an argument, since it is not hashable")
        if type(number := plain_number(value)) in run_time:
            cls, convert = self.guard.constant(type(number)), self.guard.constant(plain_number)
            plain = self.guard.bind(f"{name} if type({name}) is {cls} else {convert}({name})")
            self.guard.require(f"type({plain}) is {cls}")
            self.leaves.append(slot := Slot(plain, number))
            return slot
        is_new = not self.slot_of(value)
        slot = self._reach(name, value, is_argument=True, uses={Use.ANY}, is_leaf=bool(host_of(value)))
        if is_new and isinstance(value, list | tuple | dict):
            for key, expression, item in self._items(slot):
                slot.children[key] = self.arguments(expression, item, run_time)
        return slot

    def substitute(self, slot: Slot, traced: Mapping[Slot, Any]) -> Any:
        """An argument as the body gets it, with these expressions for its leaves."""
        if slot in traced or slot.live is not slot.value or not slot.is_whole:
            return traced.get(slot, slot.live)
        parts = {key: self.substitute(child, traced) for key, child in slot.children.items()}
        is_same = all(parts[key] is child.value for key, child in slot.children.items())
        if not is_same or isinstance(slot.value, list | dict):
            slot.use(rebuilder(slot.value)(parts.items() if isinstance(slot.value, dict) else parts.values()))
            self._by_identity[id(slot.live)] = slot
        return slot.live

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watches the code that this thread runs. A debugger or a coverage tool sees none of it."""
        self._expand_all()
        outer, ours = sys.gettrace(), self._on_call
        sys.settrace(ours)
        try:
            yield
        finally:
            if sys.gettrace() is not ours:
                self.fickle = "a debugger has stopped in it"
            sys.settrace(outer)

    def expect(self, function: Any) -> None:
        """Watches a function as if it had been called, to learn what it can reach."""
        function = getattr(function, "__func__", function)
        self._expand_all()
        if type(function) is types.FunctionType:
            self._watch(function.__code__, function.__globals__)

    def _on_call(self, frame: types.FrameType, event: str, argument: object) -> None:
        code = frame.f_code
        if id(code) in self._ignored:
            return
        if hook := self.hooks.get(id(code)):
            hook(frame)
        if observer := self.observed.get(code.co_name):
            observer(frame)
        names = self._codes[id(code)][1] if id(code) in self._codes else self._watch(code, frame.f_globals)
        if not (hook or (names and names.computes_names) or code.co_name in self.observed):
            self._ignored.add(id(code))
        if names and names.computes_names:
            for value in list(frame.f_locals.values()):
                if slot := self.slot_of(value):
                    slot.uses.add(Use.COMPUTED)
            self._expand_all()

    def _watch(self, code: types.CodeType, module: dict[str, Any]) -> Names | None:
        names = names_of(code) if is_watched(code, module.get("__name__")) else None
        self._codes[id(code)] = code, names
        if names is None:
            return None
        is_users = not is_library(module.get("__name__"))
        for name, uses in names.uses.items():
            self._uses.setdefault(name, set()).update(
                uses, [Use.COMPUTED] * (names.computes_names and is_users)
            )
        self._accounted.update(map(id, names.nested))
        namespace = self.slot_of(module) or self._add(self.guard.constant(module), module, is_namespace=True)
        if namespace.is_namespace and not namespace.is_whole:
            reads_all = names.uses.keys() & {"globals", "eval", "exec"}
            self._globals.setdefault(id(module), set()).update(
                public_names(module) if reads_all else names.globals
            )
        for name in names.imports & sys.modules.keys():
            self.root(sys.modules[name])
        self._expand_all()
        has_closure = any(not name.startswith("__") for name in code.co_freevars)
        if is_users and has_closure and id(code) not in self._accounted:
            # It was reached through code that is not watched, and a frame does not tell its function.
            for function in gc.get_referrers(code):
                if type(function) is types.FunctionType:
                    self.root(function)
            self._expand_all()
        return names
