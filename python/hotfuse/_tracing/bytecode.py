"""The names that a piece of code may read, and how it uses each. It errs only towards reading more."""

from __future__ import annotations

import dis
import enum
import itertools
import types
import weakref
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field


class Use(enum.Enum):
    """What is done with a value, other than taking a constant key of it."""

    ANY = "anything"
    COUNT = "adding a constant to it, or to an item of it"
    APPEND = "adding an item to it"
    COMPUTED = "anything, and reading attributes whose names are computed"


@dataclass
class Names:
    """What a code object and those inside it say."""

    # For each name of an attribute, a global or a closed-over variable: `Use`s, and 1-tuples of constant
    # keys.
    uses: dict[str, set[Hashable]] = field(default_factory=dict)
    globals: set[str] = field(default_factory=set)
    # The modules that it imports, with a leading dot for each level.
    imports: set[str] = field(default_factory=set)
    nested: list[types.CodeType] = field(default_factory=list)
    computes_names: bool = False
    # Whether it uses `is` on anything but a constant.
    compares_identity: bool = False
    # Its own variables whose `id` it takes, or whose exact `type` it compares.
    examined: dict[str, str] = field(default_factory=dict)


_READS = {
    "LOAD_GLOBAL",
    "LOAD_NAME",
    "LOAD_DEREF",
    "LOAD_CLASSDEREF",
    "LOAD_FROM_DICT_OR_DEREF",
    "IMPORT_FROM",
}
_READS |= {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "LOAD_FROM_DICT_OR_GLOBALS"}
_WRITES = {f"{verb}_{kind}" for verb in ("STORE", "DELETE") for kind in ("ATTR", "GLOBAL", "DEREF")}
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_FILLERS = ("EXTENDED_ARG", "PRECALL", "PUSH_NULL", "SWAP", "ROT_TWO", "NOT_TAKEN", "NOP")
_BY_NAME = ("getattr", "hasattr", "setattr", "delattr")
_ALL_AT_ONCE = (
    "vars",
    "__dict__",
    "globals",
    "eval",
    "exec",
    "attrgetter",
    "methodcaller",
    "__getattribute__",
)

_KNOWN: weakref.WeakKeyDictionary[types.CodeType, Names] = weakref.WeakKeyDictionary()


def names_of(code: types.CodeType) -> Names:
    """The names of a code object, with those of the functions that it defines."""
    if (names := _KNOWN.get(code)) is None:
        names = Names(nested=list(_inside(code)))
        for each in [code, *names.nested]:
            _scan(each, names)
        _KNOWN[code] = names
    return names


def _inside(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _inside(constant)


def _scan(code: types.CodeType, names: Names) -> None:
    instructions = [each for each in dis.get_instructions(code) if each.opname not in _FILLERS]
    tallied = -1
    for position, instruction in enumerate(instructions):
        name, following = instruction.argval, instructions[position + 1 : position + 9]
        if instruction.opname in _READS or (instruction.opname in _WRITES and position != tallied):
            use = _use(name, following) if instruction.opname in _READS else Use.ANY
            tallied = position + 3 if use is Use.COUNT and _counts(name, following) else tallied
            names.uses.setdefault(name, set()).add(use)
            if "GLOBAL" in instruction.opname or instruction.opname == "LOAD_NAME":
                names.globals.add(name)
            names.computes_names |= name in _ALL_AT_ONCE or (
                name in _BY_NAME and not _is_given_name(following)
            )
        elif instruction.opname == "IMPORT_NAME":
            names.imports.add("." * instructions[position - 2].argval + name)
        elif instruction.opname == "MATCH_CLASS":
            names.computes_names = True
        elif instruction.opname == "IS_OP":
            names.compares_identity |= instructions[position - 1].opname not in _CONSTANTS
        if instruction.opname == "LOAD_GLOBAL" and _examines(name, following) and code not in names.nested:
            names.examined[following[0].argval] = name
    if any(name in _BY_NAME for name in code.co_names):
        for constant in code.co_consts:
            if isinstance(constant, str):
                names.uses.setdefault(constant, set()).add(Use.ANY)


def _use(name: str, following: Sequence[dis.Instruction]) -> Hashable:
    if len(following) < 2:
        return Use.ANY
    first, second = following[:2]
    if first.opname in ("LOAD_ATTR", "LOAD_METHOD") and first.argval in ("append", "extend", "add"):
        return Use.APPEND
    rest = list(itertools.dropwhile(_fetches_item, following[1:]))
    counts_item = (
        first.opname in _CONSTANTS and second.opname in ("COPY", "DUP_TOP_TWO") and _adds_constant(rest)
    )
    if counts_item or _counts(name, following):
        return Use.COUNT
    is_key = first.opname in _CONSTANTS and type(first.argval) is str and _is_subscript(second)
    return (first.argval,) if is_key else Use.ANY


def _is_subscript(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_SUBSCR" or (instruction.opname, instruction.argrepr) == (
        "BINARY_OP",
        "[]",
    )


def _fetches_item(instruction: dis.Instruction) -> bool:
    return instruction.opname in ("COPY", "DUP_TOP_TWO") or _is_subscript(instruction)


def _adds_constant(following: Sequence[dis.Instruction]) -> bool:
    if len(following) < 3 or following[0].opname not in _CONSTANTS:
        return False
    return following[1].opname.endswith("_ADD") or following[1].argrepr in ("+", "+=")


def _counts(name: str, following: Sequence[dis.Instruction]) -> bool:
    """Whether a constant is added to the value, and the sum stored under the same name."""
    return _adds_constant(following) and following[2].opname in _WRITES and following[2].argval == name


def _examines(name: str, following: Sequence[dis.Instruction]) -> bool:
    """Whether the function of this name is `id` or `type`, of a variable, and a type is then compared."""
    if name not in ("id", "type") or len(following) < 3 or not following[1].opname.startswith("CALL"):
        return False
    rest = itertools.dropwhile(lambda each: each.opname.startswith(("LOAD_", "BUILD_")), following[2:])
    is_compared = next(rest, following[0]).opname in ("IS_OP", "COMPARE_OP", "CONTAINS_OP")
    return following[0].opname.startswith(("LOAD_FAST", "LOAD_DEREF")) and (name == "id" or is_compared)


def _is_given_name(following: Sequence[dis.Instruction]) -> bool:
    """Whether the arguments of `getattr` or its kin start with a dotted name and then a constant string."""
    rest = list(itertools.dropwhile(lambda each: each.opname == "LOAD_ATTR", following[1:]))
    is_single = bool(following) and not isinstance(following[0].argval, tuple)
    if not is_single or len(rest) < 2 or rest[0].opname != "LOAD_CONST":
        return False
    ends = rest[1:2] if rest[1].opname not in _CONSTANTS else rest[2:3]
    return any(each.opname.startswith("CALL") for each in ends)
