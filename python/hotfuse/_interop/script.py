"""A list of PyTorch's and hotfuse's operations as text, which means the same in any process."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .._body import Ref, replace
from .._dtype import DType
from .._native import Error

# A change to what a script means takes a new number, since exported programs and compilers' caches keep them.
_VERSION = 1

OWN = "hotfuse."
_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()  # noqa: SIM905
_OTHER_OPERATORS = "eq ne lt le gt ge neg pos abs invert not getitem setitem".split()  # noqa: SIM905
_ATTRIBUTES = ("T", "mT", "shape", "values", "indices", "real")
_CONSTANTS = (torch.dtype, torch.memory_format, torch.layout)


class Step(NamedTuple):
    """One call. In its arguments, a `Ref` is one of the inputs or, after those, an earlier step's result."""

    name: str
    args: Sequence[Any]
    kwargs: dict[str, Any]


class Result(NamedTuple):
    """A dense tensor in memory of its own."""

    value: int
    dtype: torch.dtype
    # Its axes, outermost first.
    order: Sequence[int]
    # The inputs that its gradient reaches.
    reaches: Sequence[int]


class Script(NamedTuple):
    """Its inputs are tensors, and then integers."""

    steps: Sequence[Step]
    results: Sequence[Result]
    # The inputs that are floats, each in a tensor on the host.
    floats: Sequence[int] = ()
    # For the CPU and for a GPU, autocast's dtype or None.
    autocasts: Sequence[torch.dtype | None] = (None, None)
    # A pullback has no steps. Its tensors are those of this script and then a seed for each of the `seeded`
    # results. Each of its results is the gradient by the input that its `value` names.
    forward: Script | None = None
    seeded: Sequence[int] = ()
    # Whether its first step is one of hotfuse's operations, and the others only take that one's result apart.
    is_single: bool = False

    def text(self) -> str:
        """It raises `TypeError` for an argument that no text can hold."""
        return json.dumps([_VERSION, encoded(self)], separators=(",", ":"))

    @property
    def is_own(self) -> bool:
        """Whether it is one of hotfuse's operations, or a pullback of one."""
        return self.forward.is_own if self.forward else self.is_single

    def sources(self) -> set[int]:
        """The inputs that it differentiates by."""
        return {each.value for each in self.results} | self.forward.sources() if self.forward else set()

    def apply(self, inputs: Sequence[Any], own: Callable[..., Any], device: torch.device | None) -> list[Any]:
        """Runs the steps, on any kind of tensor. `own` takes an operation's name and its arguments."""
        values = list(inputs)

        def found(argument: object) -> Any:
            return values[argument.number] if isinstance(argument, Ref) else device

        for name, *arguments in self.steps:
            args, kwargs = replace(arguments, (Ref, Here), found)
            function = functools.partial(own, name[len(OWN) :]) if name.startswith(OWN) else _function(name)
            values.append(function(*args, **kwargs))
        return [values[each.value] for each in self.results]


class Here:
    """Stands for the device of a call."""


@contextlib.contextmanager
def autocasting(dtypes: Sequence[torch.dtype | None]) -> Iterator[None]:
    """Sets autocast for the CPU and for a GPU. PyTorch's own block warns on a machine without one."""
    kinds = ("cpu", "cuda")
    before = [(torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)) for kind in kinds]
    had_cache = torch.is_autocast_cache_enabled()
    try:
        torch.set_autocast_cache_enabled(False)
        for kind, dtype in zip(kinds, dtypes, strict=True):
            torch.set_autocast_enabled(kind, dtype is not None)
            torch.set_autocast_dtype(kind, dtype or torch.get_autocast_dtype(kind))
        yield
    finally:
        torch.set_autocast_cache_enabled(had_cache)
        for kind, (was_on, old) in zip(kinds, before, strict=True):
            torch.set_autocast_enabled(kind, was_on)
            torch.set_autocast_dtype(kind, old)


_RECORDS: dict[str, Any] = {"script": Script, "step": Step, "result": Result}


def encoded(value: Any) -> Any:
    """A value as JSON can hold it."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in _RECORDS.values():
        return {type(value).__name__.lower(): list(map(encoded, value))}
    if isinstance(value, list | tuple):
        items = list(map(encoded, value))
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, dict):
        return {"dict": [[key, encoded(item)] for key, item in value.items()]}
    if isinstance(value, slice):
        return {"slice": encoded([value.start, value.stop, value.step])}
    if isinstance(value, Ref):
        return {"ref": value.number}
    if isinstance(value, DType):
        return {"torch": value.value}
    if isinstance(value, _CONSTANTS):
        return {"torch": str(value).removeprefix("torch.")}
    if value is ... or isinstance(value, Here):
        return {"ellipsis" if value is ... else "here": None}
    raise TypeError(f"a `{type(value).__name__}` cannot be an argument here")


def _decoded(entry: dict[str, Any]) -> Any:
    ((kind, parts),) = entry.items()
    if kind in _RECORDS:
        return _RECORDS[kind](*parts)
    if kind == "torch" and isinstance(constant := vars(torch)[parts], _CONSTANTS):
        return constant
    makers: dict[str, Callable[[Any], Any]] = {"tuple": tuple, "dict": dict, "ref": Ref}
    makers |= {"slice": lambda parts: slice(*parts), "ellipsis": lambda _: ..., "here": lambda _: Here()}
    return makers[kind](parts)


@functools.lru_cache(4096)
def parsed(text: str) -> Script:
    """The inverse of `Script.text`."""
    try:
        version, script = json.loads(text, object_hook=_decoded)
    except (ValueError, TypeError, KeyError):
        version = script = None
    if version != _VERSION or not isinstance(script, Script):
        raise Error("this version of hotfuse cannot read the script of a `hotfuse::call`: export it again")
    return script


def _attribute(value: object, name: str) -> Any:
    if name not in _ATTRIBUTES:
        raise Error(f"a script cannot read the attribute `{name}`")
    return getattr(value, name)


def _method(name: str, receiver: object, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(receiver, name)(*args, **kwargs)


@functools.cache
def _functions() -> dict[str, Any]:
    """All that a step may call besides ATen's operations. A script may come from a file."""
    table: dict[str, Any] = {"getattr": _attribute}
    native: Any = torch._C
    holders = {"torch": native._VariableFunctions, "nn": native._nn, "special": native._special}
    holders |= {"linalg": native._linalg, "F": torch.nn.functional, "functional": torch.functional}
    for prefix, holder in holders.items():
        for name in dir(holder):
            function = getattr(holder, name)
            home = str(getattr(function, "__module__", None) or "torch")
            if callable(function) and not isinstance(function, type) and home.startswith("torch"):
                table[f"{prefix}.{name}"] = function
    names = [*_OPERATORS, *(f"i{name}" for name in _OPERATORS), *_OTHER_OPERATORS]
    table |= {f"operator.{name}": getattr(operator, f"__{name}__") for name in names}
    table |= {f"math.{name}": getattr(math, name) for name in ["sqrt", "floor", "ceil", "trunc"]}
    for name in ["sym_float", "sym_int", "sym_max", "sym_min", "sym_sum", "sym_sqrt", "_sym_sqrt"]:
        table |= {f"torch.{name}": getattr(torch, name)} if hasattr(torch, name) else {}
    special = {f"__{side}{name}__" for name in [*_OPERATORS, *_OTHER_OPERATORS] for side in ("", "r", "i")}
    for name in dir(torch.Tensor):
        if callable(getattr(torch.Tensor, name)) and (name in special or not name.startswith("_")):
            table[f"Tensor.{name}"] = functools.partial(_method, name)
    return table


@functools.cache
def _names() -> dict[int, str]:
    return {id(function): name for name, function in reversed(_functions().items())}


def name_of(target: object, args: Sequence[Any]) -> str | None:
    """What a step calls a function, or the method of this name, if it can call it at all."""
    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(target) if str(target).startswith("aten.") else None
    if isinstance(target, str):
        return f"Tensor.{target}" if f"Tensor.{target}" in _functions() else None
    if target is getattr:
        return "getattr" if len(args) == 2 and args[1] in _ATTRIBUTES else None
    return _names().get(id(target))


def _function(name: str) -> Any:
    if name.startswith("aten."):
        with contextlib.suppress(AttributeError):
            found = operator.attrgetter(name)(torch.ops)
            if isinstance(found, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
                return found
    if name not in _functions():
        raise Error(f"a script calls `{name}`, which this version of PyTorch lacks: export it again")
    return _functions()[name]
