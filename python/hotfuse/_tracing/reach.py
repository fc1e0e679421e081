"""Follows names from object to object, and guards each step."""

from __future__ import annotations

import functools
import gc
import types
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any

from .._dtype import DType
from .._expr import Expr
from .._hosts import host_of, is_array_class
from .._native import Error
from .bytecode import Names, Use
from .guard import Guard
from .libraries import is_fickle, is_generator, is_library, namespaces
from .slots import (
    ABSENT,
    MAPPINGS,
    SEQUENCES,
    WRAPPERS,
    Slot,
    has_identity,
    is_plain,
    require_class,
    require_identity,
    require_plain,
)

# Past this many objects, running the guard would cost more than tracing again.
_MOST_SLOTS = 50_000

MEMOISED = type(functools.cache(print))


class Reach:
    """The objects that some names lead to, and the guard for them."""

    def __init__(self) -> None:
        self.guard = Guard()
        self.slots: list[Slot] = []
        # The arrays and run-time numbers among the arguments, and all arrays.
        self.leaves: list[Slot] = []
        self.arrays: list[Slot] = []
        # For each array that is not an argument, what tells whether another has the same elements.
        self.contents: dict[Slot, Callable[[Any], bool] | None] = {}
        # Why the trace can serve only this call, if that is so.
        self.fickle = ""
        # Why the run may have an effect that cannot be undone, if that is so.
        self.lasting = ""
        # What takes back the effects that are on none of the user's objects.
        self.undos: list[Callable[[], object]] = []
        # Whether the body can get at a random generator, and who is told of that before it does.
        self.has_generator = False
        self.on_generator: Callable[[], None] = lambda: None
        self._is_watching = False
        self._by_identity: dict[int, Slot] = {}
        self._uses: dict[str, set[Hashable]] = {}
        self._codes: dict[int, tuple[types.CodeType, Names | None]] = {}
        self._globals: dict[int, set[str]] = {}
        # The code of functions whose closures are watched, or that watched code has defined.
        self._accounted: set[int] = set()

    def slot_of(self, value: object) -> Slot | None:
        """The slot of an object that has been reached, or of the body's copy of one."""
        return self._by_identity.get(id(value))

    def root(self, value: object, is_argument: bool = False) -> Slot:
        """Watches an object that every call shares."""
        if slot := self.slot_of(value):
            return slot
        slot = self._add(self.guard.constant(value), value, is_argument=is_argument, uses={Use.ANY})
        if is_array_class(type(value)):
            self._reach_array(slot, is_leaf=False)
        return slot

    def parameter(self, name: str, value: object) -> Slot:
        """Watches one of the guard's parameters, none of whose parts is a leaf."""
        return self._reach(name, value, False, {Use.ANY})

    def _hold(self, values: Iterable[Any]) -> None:
        """Watches objects that a container has in a way that no guard can follow."""
        for value in values:
            if not (isinstance(value, Expr) or is_plain(value)):
                self.root(value)

    def require_distinct(self) -> None:
        """Objects that are told by their parts must also be as many as they were."""
        classes: dict[type, list[str]] = {}
        for slot in self.slots:
            if slot in self.arrays or not is_library(type(slot.value).__module__):
                classes.setdefault(object if slot in self.arrays else type(slot.value), []).append(slot.name)
        for names in classes.values():
            self.guard.require_distinct(names)

    def attribute(self, holder: Slot, name: str) -> Any:
        """Watches one attribute of an array, and gives it or `ABSENT`."""
        value = self._attribute(holder, name).value
        self._expand_all()
        return value

    def _attribute(self, holder: Slot, name: str) -> Slot:
        if name not in holder.children:
            expression = f"getattr({holder.name}, {self.guard.constant(name)}, {self.guard.constant(ABSENT)})"
            self._child(holder, name, expression, getattr(holder.value, name, ABSENT), {Use.ANY})
            holder.members.append(name)
        return holder.children[name]

    def _add(self, name: str, value: Any, **fields: Any) -> Slot:
        slot = self._by_identity[id(value)] = Slot(name, value, **fields)
        self.slots.append(slot)
        return slot

    def _reach(
        self, expression: str, value: Any, is_argument: bool, uses: set[Hashable], is_leaf: bool = False
    ) -> Slot:
        """The slot for the value of an expression, whose kind is guarded from now on."""
        guard = self.guard
        if isinstance(value, Expr):
            # An earlier trace has left it here, and any use of it is refused.
            require_class(guard, guard.bind(expression), value)
            return Slot(expression, value)
        name = guard.bind(expression)
        if is_fickle(value):
            self._note_fickle(value, f"a `{getattr(value, '__name__', type(value).__name__)}`")
        if is_plain(value):
            self._check_keys(value if isinstance(value, frozenset) else ())
            require_plain(guard, name, value)
            return Slot(name, value)
        known = self.slot_of(value)
        if known and not isinstance(value, (tuple, *WRAPPERS)):
            guard.require(f"{name} is {known.name}")
            known.is_log = False
            known.uses |= uses
            known.is_shared |= known.is_argument and self._is_watching
            return known
        slot = self._add(name, value, is_argument=is_argument, uses=uses)
        # A call's own tuple and dict are always those.
        if not isinstance(value, type | types.ModuleType) and name not in ("args", "kwargs"):
            require_class(guard, name, value)
        if is_array_class(type(value)):
            self._reach_array(slot, is_leaf)
        elif type(value) is types.FunctionType and not has_identity(value):
            guard.require(f"{name}.__code__ is {guard.constant(value.__code__)}")
            guard.require(f"{name}.__globals__ is {guard.constant(value.__globals__)}")
        elif isinstance(value, types.BuiltinMethodType):
            guard.require_answer(name, value)
            if not isinstance(value.__self__, types.ModuleType | None):
                self.root(value.__self__)
        elif has_identity(value):
            require_identity(guard, name, value)
        return slot

    def _reach_array(self, slot: Slot, is_leaf: bool) -> None:
        self.arrays.append(slot)
        if is_leaf:
            self.leaves.append(slot)
            return
        try:
            host = host_of(slot.value)
        except Error:
            host = None
        self.contents[slot] = host.same_contents(slot.value) if host else None

    def _items(self, slot: Slot) -> list[tuple[Hashable, str, Any]]:
        """Guards a container's length or keys, and gives each key with its expression and its item."""
        guard, container, slot.is_whole = self.guard, slot.value, True
        items = container if slot.before is None else slot.before
        if not isinstance(container, MAPPINGS):
            guard.require(f"len({slot.name}) == {len(items)}")
            return [(index, f"{slot.name}[{index}]", item) for index, item in enumerate(items)]
        self._check_keys(items)
        if all(map(is_plain, items)):
            keys = f"tuple({slot.name}) == {guard.constant(tuple(items))}" if items else f"not {slot.name}"
            guard.require(keys)
        else:
            guard.require_answer(f"tuple(map(id, {slot.name}))", tuple(map(id, items)))
        return [(key, self._lookup(slot, key), item) for key, item in items.items()]

    def _note_fickle(self, value: object, name: str) -> None:
        if is_generator(value):
            self.has_generator = True
            self.on_generator()
        self.fickle = self.lasting = f"it reads {name}, which changes unseen"

    def _check_keys(self, keys: Any) -> None:
        self._hold(keys)
        if any(is_array_class(type(key)) for key in keys):
            self.fickle = "it reads a container whose keys are arrays"
        if any(isinstance(key, DType) for key in keys):
            raise Error(
                "an array's dtype is its library's, so it is not found in a set or a dict of "
                "hotfuse's dtypes: use a tuple, or the library's dtypes"
            )

    def _lookup(self, slot: Slot, key: Hashable) -> str:
        constant = self.guard.constant(key)
        if type(slot.value) in (dict, types.MappingProxyType) and key in slot.before:
            return f"{slot.name}[{constant}]"
        # A subclass may make what it lacks.
        return f"dict.get({slot.name}, {constant}, {self.guard.constant(ABSENT)})"

    def _expand_all(self) -> None:
        """Follows every name that is known by now, from every object that is reached by now."""
        progress = None
        while progress != (progress := (len(self.slots), sum(len(s.uses) + len(s.via) for s in self.slots))):
            for slot in self.slots:
                if len(self.slots) > _MOST_SLOTS:
                    self.fickle = self.lasting = f"it can reach more than {_MOST_SLOTS} objects"
                    return
                self._expand(slot)

    def _expand(self, slot: Slot) -> None:
        value = slot.value
        uses = slot.uses.union(*(self._uses.get(name, ()) for name in slot.via))
        inherited: set[Hashable] = {Use.ANY, *(uses & {Use.COMPUTED})}
        if slot.is_namespace:
            # Code that gets at the dictionary itself may read any of it.
            self._expand_namespace(slot, takes_all=bool(uses))
            return
        if slot.is_log:
            return
        if isinstance(value, (*SEQUENCES, *MAPPINGS)):
            self._expand_container(slot, uses, inherited)
        elif isinstance(value, set) and not slot.is_whole:
            slot.is_whole = True
            self._check_keys(value)
            self.guard.require_answer(slot.name, slot.before)
        elif isinstance(value, types.ModuleType) and is_library(value.__name__):
            self._expand_library(value)
        elif type(value) is types.FunctionType:
            self._expand_function(slot)
        elif type(value) in WRAPPERS:
            for part in WRAPPERS[type(value)]:
                self._child(slot, part, f"{slot.name}.{part}", getattr(value, part), inherited)
        elif type(value).__module__ == "hotfuse" and hasattr(value, "__wrapped__"):
            self._child(slot, "", f"{slot.name}.__wrapped__", value.__wrapped__, inherited)
        elif isinstance(value, MEMOISED) and not slot.is_whole:
            slot.is_whole = True
            self._hold(remembered_by(value))
        if type(value) not in (*SEQUENCES, dict, set, types.CellType, *WRAPPERS):
            self._expand_attributes(slot, uses & {Use.COMPUTED})

    def _child(self, parent: Slot, key: Hashable, expression: str, value: Any, uses: set[Hashable]) -> Slot:
        if key not in parent.children:
            if key in parent.tallies:
                self.fickle = self.lasting = "it reads what it has counted in or appended to"
            parent.children[key] = self._reach(expression, value, parent.is_argument, set(uses))
        parent.children[key].uses |= uses
        return parent.children[key]

    def _named(
        self, parent: Slot, name: str, expression: Callable[[], str], value: Any, is_any: bool
    ) -> None:
        """Watches what code gets at by name, unless it is only a tally that is not among the arguments."""
        is_tally = not is_any and not parent.is_argument and _is_tally(self._uses[name], value)
        if child := parent.children.get(name):
            child.uses.update([Use.ANY] * is_any)
            if child.is_log and not is_tally:
                child.is_log = False
                self.fickle = self.lasting = "it reads what it has appended to"
        elif is_tally and not (self._uses[name] == {Use.APPEND} and type(value) is list):
            parent.tallies.add(name)
        else:
            is_new = not self.slot_of(value)
            child = self._child(parent, name, expression(), value, {Use.ANY} if is_any else set())
            child.via.add(name)
            child.is_log = is_tally and (is_new or child.is_log)

    def _expand_container(self, slot: Slot, uses: set[Hashable], inherited: set[Hashable]) -> None:
        if slot.is_whole:
            for child in slot.children.values():
                child.uses |= inherited
        elif (
            isinstance(slot.value, dict)
            and not slot.is_argument
            and not any(isinstance(u, Use) for u in uses)
        ):
            for key in sorted(use[0] for use in uses if isinstance(use, tuple)):
                if key not in slot.children:
                    self._child(slot, key, self._lookup(slot, key), slot.before.get(key, ABSENT), inherited)
        else:
            for key, expression, item in self._items(slot):
                self._child(slot, key, expression, item, inherited)

    def _expand_namespace(self, slot: Slot, takes_all: bool) -> None:
        # Code that has a module's globals for its own names them, and other code names them as attributes.
        known = self._uses.keys() if slot.is_whole else self._globals[id(slot.value)]
        names = (slot.before.keys() & known) | (public_names(slot.before) if takes_all else set())
        if slot.owner:
            names |= {name for name, each in slot.before.items() if self._is_called(each)}
        for name in sorted(names):
            is_any = takes_all or name not in self._uses
            self._named(slot, name, lambda: self._lookup(slot, name), slot.before[name], is_any)  # noqa: B023

    def _is_called(self, value: object) -> bool:
        return type(value) is types.FunctionType and id(value.__code__) in self._codes

    def _expand_library(self, module: types.ModuleType) -> None:
        for name in sorted(vars(module).keys() & self._uses.keys()):
            value = vars(module)[name]
            if is_fickle(value):
                self._note_fickle(value, f"`{module.__name__}.{name}`")
            elif isinstance(value, types.ModuleType) or (module.__name__, name) == ("os", "environ"):
                self.root(value)

    def _expand_function(self, slot: Slot) -> None:
        function = slot.value
        if is_library(function.__globals__.get("__name__")):
            # A decorator of a library's may hold a function of the user's.
            if wrapped := vars(function).get("__wrapped__"):
                self._child(slot, "", f"{slot.name}.__wrapped__", wrapped, {Use.ANY})
            return
        if not self._is_called(function):
            return
        self._accounted.add(id(function.__code__))
        for part in ("__defaults__", "__kwdefaults__"):
            if getattr(function, part):
                self._child(slot, part, f"{slot.name}.{part}", getattr(function, part), {Use.ANY})
        for index, (name, cell) in enumerate(zip(function.__code__.co_freevars, function.__closure__ or ())):  # noqa: B905
            if name in self._uses:
                if index not in slot.children:
                    found, known = self.guard.bind(f"{slot.name}.__closure__[{index}]"), self.slot_of(cell)
                    slot.children[index] = known or self._add(found, cell)
                    if known:
                        self.guard.require(f"{found} is {known.name}")
                self._expand_cell(slot.children[index], name)

    def _expand_cell(self, slot: Slot, name: str) -> None:
        if slot.before is None:
            slot.before = {name: contents_of(slot.value)}
        if slot.before.get(name, ABSENT) is not ABSENT:
            self._named(slot, name, lambda: f"{slot.name}.cell_contents", slot.before[name], False)

    def _expand_attributes(self, slot: Slot, uses: set[Hashable]) -> None:
        value = slot.value
        is_class = isinstance(value, type)
        for cls in [*(value.__mro__ if is_class else ()), *type(value).__mro__]:
            if not is_library(cls.__module__):
                self._class_namespace(cls).uses |= uses
                self._expand_members(slot, cls, bool(uses))
        if is_class or (isinstance(value, types.ModuleType) and is_library(value.__name__)):
            return
        if not hasattr(value, "__dict__") or slot in self.leaves:
            return
        if (attributes := vars(value)) is value:
            return
        # These seldom have attributes of their own, and are too common to pay for that.
        is_bare = type(value) is types.FunctionType or slot in self.contents
        if is_bare and not (
            attributes.keys() & self._uses.keys() or self._uses.keys() & {"getattr", "hasattr"}
        ):
            return
        own = self._namespace(slot, "__dict__", f"{slot.name}.__dict__", attributes, uses)
        for name in namespaces(value):
            self._namespace(slot, (name,), self._lookup(own, name), attributes[name], uses)

    def _expand_members(self, slot: Slot, cls: type, takes_all: bool) -> None:
        """The attributes that a class keeps in its `__slots__`."""
        for name, member in vars(cls).items() if isinstance(slot.value, cls) else ():
            if type(member) is types.MemberDescriptorType and (takes_all or name in self._uses):
                self._attribute(slot, name)

    def _namespace(
        self, parent: Slot, key: Hashable, expression: str, value: Any, uses: set[Hashable]
    ) -> Slot:
        if key not in parent.children:
            slot = self._add(
                self.guard.bind(expression), value, is_argument=parent.is_argument, is_namespace=True
            )
            # A new attribute may hide one of the class, or be one that was looked for in vain.
            if has_identity(parent.value):
                self.guard.require(f"len({slot.name}) == {len(value)}")
            else:
                self.guard.require_answer(f"tuple({slot.name})", tuple(value))
            slot.is_whole, parent.children[key] = True, slot
        parent.children[key].uses |= uses
        return parent.children[key]

    def names(self) -> Collection[str]:
        """Every name that watched code has."""
        return self._uses.keys()

    def _class_namespace(self, cls: type) -> Slot:
        owner = self.root(cls)
        if "" not in owner.children:
            self._namespace(owner, "", self.guard.constant(namespace := vars(cls)), namespace, set())
            owner.children[""].owner, owner.children[""].is_argument = owner, False
        return owner.children[""]


def remembered_by(function: Any) -> list[Any]:
    """The keys and results that `functools.lru_cache` has kept, which only the collector can list."""
    parts = [each for each in gc.get_referents(function) if each is not vars(function)]
    found = [item for each in parts for item in (each.values() if type(each) is dict else [each])]
    return [each for each in found if not callable(each) or hasattr(each, "__dlpack__")]


def contents_of(cell: types.CellType) -> Any:
    """What a closure's variable holds, or `ABSENT`."""
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def public_names(namespace: Mapping[str, Any]) -> set[str]:
    """Those that are not Python's own."""
    return {name for name in namespace if isinstance(name, str) and not name.startswith("__")}


def _is_tally(uses: set[Hashable], value: Any) -> bool:
    if uses == {Use.APPEND}:
        return isinstance(value, list | set)
    counts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return uses == {Use.COUNT} and all(type(each) is int for each in counts)
