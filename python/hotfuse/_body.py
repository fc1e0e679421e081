"""A straight-line list of operations, which can be put on the engine's tape any number of times."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native
from ._dtype import DType
from ._expr import ACTIVE, Expr, call, unwrap

if TYPE_CHECKING:
    from ._native import Handle, Layout


class Ref:
    """One of a body's inputs, or after those, one of its steps' results. It equals only itself."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number

    def __repr__(self) -> str:
        return f"%{self.number}"


class Step(NamedTuple):
    """A function of expressions. In its arguments, `Ref`s stand for earlier values."""

    target: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # The result's dtype, where the function may leave the last rounding of a half type to us.
    dtype: str | None = None
    default_float: str = "f32"
    # For one that draws random numbers: its key.
    key: Ref | None = None

    def renumbered(self, new: Callable[[Ref], object]) -> Step:
        """The same step, on other values."""
        args, kwargs = replace(self.args, Ref, new), self.kwargs and replace(self.kwargs, Ref, new)
        return Step(
            self.target,
            args,
            kwargs,
            self.dtype,
            self.default_float,
            self.key and replace(self.key, Ref, new),
        )

    def apply(self, values: Sequence[Any]) -> Any:
        """Puts it on the tape."""
        _native.set_default_float(self.default_float)
        if self.key:
            _native.lend_key(values[self.key.number]._handle)
        args, kwargs = replace((self.args, self.kwargs), Ref, lambda ref: values[ref.number])
        result = self.target(*args, **kwargs)
        if self.dtype in ("f16", "bf16") and result.dtype is DType.f32:
            return call("cast", result, DType[self.dtype])
        return result


@dataclass(frozen=True)
class Body:
    """What a program computes. Equal bodies can share their plans."""

    # Comparing the steps themselves would take 1 for 1.0, and 0.0 for -0.0.
    text: str
    steps: Sequence[Step] = field(compare=False, repr=False)
    outputs: Sequence[int] = field(compare=False, repr=False)

    @classmethod
    def of(cls, input_count: int, steps: Sequence[Step], outputs: Sequence[int]) -> Body:
        """`outputs` are the numbers of values."""
        described = [(_describe(step.target), *step[1:]) for step in steps]
        return cls(repr((input_count, described, outputs)), steps, outputs)

    def apply(self, *inputs: Expr) -> list[Any]:
        """Puts it on the tape, and gives its outputs."""
        values: list[Any] = list(inputs)
        outer, ACTIVE.recorder, ACTIVE.plain = (ACTIVE.recorder, ACTIVE.plain), None, None
        try:
            for step in self.steps:
                values.append(step.apply(values))
        finally:
            ACTIVE.recorder, ACTIVE.plain = outer
        return [values[number] for number in self.outputs]

    def __call__(self, *handles: Handle) -> list[object]:
        """As the engine asks for it."""
        return list(map(unwrap, self.apply(*map(Expr, handles))))


def mapped_over(
    body: Callable[..., list[object]], inputs: Sequence[Expr], mapped: Sequence[int]
) -> list[Expr]:
    """A body's outputs for each position along the first axis of the `mapped` inputs."""

    def each(*handles: Handle) -> list[object]:
        examples = dict(zip(mapped, handles, strict=True))
        return body(*(examples.get(number, x._handle) for number, x in enumerate(inputs)))

    return list(map(Expr, _native.vmap([inputs[number]._handle for number in mapped], each)))


def _describe(target: Callable[..., Any]) -> object:
    return (target.func, target.args) if isinstance(target, functools.partial) else target


class Outcome(NamedTuple):
    """What the engine makes of one result of a step."""

    layout: Layout
    is_number: bool


@functools.lru_cache(512)
def outcomes(body: Body, inputs: tuple[Layout, ...]) -> Any:
    """The value of a body of one output, with an `Outcome` for each expression in it."""
    found: list[Any] = []
    expressions: list[Expr] = []
    numbers: list[bool] = []

    def note(expression: Expr) -> Ref:
        expressions.append(expression)
        numbers.append(expression._handle.is_number)
        return Ref(len(numbers) - 1)

    def trace(*handles: Handle) -> list[object]:
        found.append(replace(body.apply(*map(Expr, handles))[0], Expr, note))
        return list(map(unwrap, expressions))

    made = _native.Function().prepare(trace, "reference", inputs, [], None).outputs
    return replace(found[0], Ref, lambda ref: Outcome(made[ref.number], numbers[ref.number]))


# These are most of all arguments, and are never what is looked for.
_ATOMS = frozenset([int, float, bool, str, type(None)])


def replace(value: Any, cls: Any, substitute: Callable[[Any], object]) -> Any:
    """An argument, with a substitute for each instance of `cls` in it."""
    kind = type(value)
    if kind is tuple or kind is list:
        return kind([item if type(item) in _ATOMS else replace(item, cls, substitute) for item in value])
    if kind is dict:
        return {key: replace(item, cls, substitute) for key, item in value.items()} if value else {}
    if isinstance(value, cls):
        return substitute(value)
    if isinstance(value, list | tuple | dict):
        base: Any = next(each for each in (list, tuple, dict) if isinstance(value, each))
        plain = replace(base(value), cls, substitute)
        return kind(*plain) if hasattr(kind, "_make") else plain
    if kind is slice:
        return slice(*replace((value.start, value.stop, value.step), cls, substitute))
    return value


def instances(value: Any, cls: Any) -> list[Any]:
    """The instances of `cls` in an argument, in order."""
    found, pending = list[Any](), [value]
    while pending:
        kind = type(value := pending.pop())
        if kind is tuple or kind is list:
            pending += value[::-1]
        elif kind is dict:
            pending += reversed(value.values())
        elif kind not in _ATOMS:
            replace(value, cls, found.append)
    return found
