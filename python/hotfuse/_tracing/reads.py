"""Watches what a body may read, and writes the guard for it.

Python reports each function that starts. Its code names the globals, variables and attributes that it can
read, and those names are followed from the arguments, the globals and the closures, before the function runs.
So a few things are guarded that were not read, but nothing is read unguarded.
"""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._body import instances
from .._expr import OUTSIDE, Expr, plain_number
from .._hosts import host_of
from .._native import Error
from .bytecode import Names, Use, names_of
from .copies import attributes_of, rebuilder
from .libraries import is_library, is_method, is_watched
from .reach import MEMOISED, Reach, public_names, remembered_by
from .slots import Slot, require_class


class Reads(Reach):
    """All that one run of a body can see."""

    def __init__(self) -> None:
        super().__init__()
        # What to do when some code starts, by its identity and by its name.
        self.hooks: dict[int, Callable[[types.FrameType], None]] = {}
        self.observed: dict[str, Callable[[types.FrameType], None]] = {}
        # The code that needs nothing more when it starts again.
        self._ignored: set[int] = set()
        # The containers among the arguments that are being gone through.
        self._open: list[Slot] = []
        self._missing_modules: set[str] = set()
        self._is_importing = False
        self.compares_identity = False

    def arguments(self, name: str, value: Any, run_time: tuple[type, ...]) -> Slot:
        """Watches one of the guard's parameters. Numbers of the `run_time` classes in it are inputs."""
        name = self.guard.bind(name)
        if isinstance(value, Expr):
            raise Error(OUTSIDE)
        if isinstance(value, set | bytearray):
            raise Error(f"a `{type(value).__name__}` cannot be an argument, since it is not hashable")
        if type(number := plain_number(value)) in run_time:
            require_class(self.guard, name, value)
            if type(value) is not type(number):
                name = self.guard.bind(f"{self.guard.constant(plain_number)}({name})")
            self.leaves.append(slot := Slot(name, number, given=value))
            return slot
        is_new = not self.slot_of(value)
        slot = self._reach(name, value, is_argument=True, uses={Use.ANY}, is_leaf=bool(host_of(value)))
        if is_new and isinstance(value, list | tuple | dict):
            self._open.append(slot)
            for key, expression, item in self._items(slot):
                slot.children[key] = self.arguments(expression, item, run_time)
            self._open.pop()
        elif slot in self._open:
            raise Error(f"an argument is a `{type(value).__name__}` that holds itself")
        return slot

    def substitute(self, slot: Slot, traced: Mapping[Slot, Any]) -> Any:
        """An argument as the body gets it, with these expressions for its leaves."""
        if slot in traced or slot.live is not slot.value or not slot.is_whole:
            return traced.get(slot, slot.live)
        value, keys = slot.value, slot.before if isinstance(slot.value, dict) else range(len(slot.value))
        parts = {key: self.substitute(slot.children[key], traced) for key in keys}
        if isinstance(value, list | dict) or any(parts[key] is not slot.children[key].value for key in keys):
            items = parts.items() if isinstance(value, dict) else parts.values()
            # The copy has the very attributes of the original, so that a change to one is seen there.
            attributes = {
                k: v for k, v in attributes_of(value).items() if k not in getattr(value, "__dict__", ())
            }
            attributes |= {"__dict__": vars(value)} if hasattr(value, "__dict__") else {}
            slot.use(rebuilder(value)(items, *[attributes.items()] * bool(attributes)))
            self._by_identity[id(slot.live)] = slot
        return slot.live

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watches the code that this thread runs. A debugger or a coverage tool sees none of it."""
        self._is_watching = True
        self._expand_all()
        outer, ours = sys.gettrace(), self._on_call
        sys.settrace(ours)
        try:
            yield
        finally:
            if sys.gettrace() is not ours:
                self.fickle = "a debugger has stopped in it"
            sys.settrace(outer)
            self._forget_expressions()
            if self._missing_modules & sys.modules.keys():
                self.fickle = "it has imported a module"

    def _forget_expressions(self) -> None:
        """A cache that was filled during the trace would hand expressions to every later caller."""
        for function in (slot.value for slot in self.slots if isinstance(slot.value, MEMOISED)):
            if instances(remembered_by(function), Expr):
                function.cache_clear()

    def expect(self, function: Any) -> None:
        """Watches a function as if it had been called, to learn what it can reach."""
        function = getattr(function, "__func__", function)
        self._is_watching = True
        self._expand_all()
        if type(function) is types.FunctionType:
            self._watch(function.__code__, function.__globals__)

    def _on_call(self, frame: types.FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if id(code) in self._ignored or self._is_importing:
            return None
        # What an import runs, it runs once, so no later call depends on what that reads.
        if code.co_name == "_find_and_load" and code.co_filename == "<frozen importlib._bootstrap>":
            self._is_importing = True
            return self._in_import
        self._on_start(frame, code)
        return None

    def _in_import(self, frame: types.FrameType, event: str, argument: object) -> Any:
        self._is_importing = event != "return"
        if not self._is_importing:
            # A library may load a part of itself only when that is used, as NumPy does `random`.
            self._expand_all()
        return self._in_import

    def _on_start(self, frame: types.FrameType, code: types.CodeType) -> None:
        if hook := self.hooks.get(id(code)):
            hook(frame)
        if observer := self.observed.get(code.co_name):
            observer(frame)
        names = (
            self._codes[id(code)][1] if id(code) in self._codes else self._watch(code, frame.f_globals, frame)
        )
        may_be_watched = names is None and is_method(frame)
        if may_be_watched and (slot := self.slot_of(frame.f_locals.get("self"))) and slot not in self.arrays:
            names = self._learn(code, names_of(code))
            self._expand_all()
        if names and (names.computes_names or names.examined):
            self._look_at(frame, names)
        elif not (hook or observer or (may_be_watched and names is None)):
            self._ignored.add(id(code))

    def _look_at(self, frame: types.FrameType, names: Names) -> None:
        """Does what depends on the arguments of a function that starts."""
        for name, value in list(frame.f_locals.items()):
            if (
                isinstance(value, Expr)
                and name in names.examined
                and not is_library(frame.f_globals.get("__name__"))
            ):
                raise Error(
                    f"`{names.examined[name]}({name})` would be that of a stand-in while the function is "
                    "traced: use `isinstance`, or ask outside the fused function"
                )
            if names.computes_names and (slot := self.slot_of(value)):
                slot.uses.add(Use.COMPUTED)
        self._expand_all()

    def _learn(self, code: types.CodeType, names: Names, is_computed: bool = False) -> Names:
        self._codes[id(code)] = code, names
        for name, uses in names.uses.items():
            self._uses.setdefault(name, set()).update(uses, [Use.COMPUTED] * is_computed)
        self._accounted.update(map(id, names.nested))
        return names

    def _watch(
        self, code: types.CodeType, module: dict[str, Any], frame: types.FrameType | None = None
    ) -> Names | None:
        if not is_watched(code, module.get("__name__")):
            self._codes[id(code)] = code, None
            return None
        is_users = not is_library(module.get("__name__"))
        # What it returns may go to a caller that computes the names of attributes.
        _, caller = self._codes.get(id(frame and frame.f_back and frame.f_back.f_code), (None, None))
        is_computed = names_of(code).computes_names or bool(caller and caller.computes_names)
        names = self._learn(code, names_of(code), is_computed and is_users)
        self.compares_identity |= names.compares_identity and is_users
        namespace = self.slot_of(module) or self._add(self.guard.constant(module), module, is_namespace=True)
        if namespace.is_namespace and not namespace.is_whole:
            reads_all = names.uses.keys() & {"globals", "eval", "exec"}
            self._globals.setdefault(id(module), set()).update(
                public_names(module) if reads_all else names.globals
            )
        for name in names.imports:
            with contextlib.suppress(ImportError):
                name = importlib.util.resolve_name(name, module.get("__package__"))
            self.root(sys.modules[name]) if name in sys.modules else self._missing_modules.add(name)
        self._expand_all()
        has_closure = any(not name.startswith("__") for name in code.co_freevars)
        if is_users and has_closure and id(code) not in self._accounted:
            # It was reached through code that is not watched, and a frame does not tell its function.
            for function in gc.get_referrers(code):
                if type(function) is types.FunctionType:
                    self.root(function)
            self._expand_all()
        return names
