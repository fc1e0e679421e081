"""Run-time numbers. Kernels take them as arguments, and Python may still ask what they are."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._body import Ref
from .._dtype import DType
from .._expr import Expr, refuse_value
from .guard import Guard
from .recording import Recording
from .slots import require_plain

# A function, and its arguments, in which a `Ref` is an earlier result. Without a function, an input's number.
Formula = tuple[Callable[..., Any] | None, tuple[Any, ...]]


@dataclass(frozen=True)
class Arithmetic:
    """Python's own arithmetic on a call's numbers."""

    formulas: tuple[Formula, ...]
    results: tuple[int, ...]

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        values: list[Any] = []
        for function, args in self.formulas:
            operands = (values[each.number] if isinstance(each, Ref) else each for each in args)
            values.append(function(*operands) if function else inputs[args[0]])
        return [values[number] for number in self.results]


class Numbers:
    """The numbers of one trace, and the answers that the body has had about them."""

    def __init__(self) -> None:
        self._formulas: list[Formula] = []
        self._values: list[Any] = []
        self.asked: list[Ref] = []

    def input(self, position: int, value: Any) -> Ref:
        """The call's input at this position."""
        return self._append((None, (position,)), value)

    def compute(self, function: Callable[..., Any], *args: Any) -> Ref:
        """A function of numbers."""
        operands = (self.value(each) if isinstance(each, Ref) else each for each in args)
        return self._append((function, args), function(*operands))

    def value(self, ref: Ref) -> Any:
        """A number's value in the call that is traced."""
        return self._values[ref.number]

    def ask(self, function: Callable[[Any], Any], ref: Ref) -> Any:
        """A function of a number. The trace then serves only the calls that give the same answer."""
        self.asked.append(self.compute(function, ref))
        return self.value(self.asked[-1])

    def require_answers(self, guard: Guard, inputs: Sequence[str]) -> None:
        """Adds the condition that the body would get the same answers from these inputs."""
        needed = {ref.number for ref in self.asked}
        for number in reversed(range(len(self._formulas))):
            needed.update(
                each.number
                for each in self._formulas[number][1]
                if number in needed and isinstance(each, Ref)
            )
        names: dict[int, str] = {}
        for number in sorted(needed):
            function, args = self._formulas[number]
            operands = (
                names[each.number] if isinstance(each, Ref) else guard.constant(each) for each in args
            )
            names[number] = guard.bind(
                f"{guard.constant(function)}({', '.join(operands)})" if function else inputs[args[0]]
            )
        for ref in self.asked:
            require_plain(guard, names[ref.number], self.value(ref))

    def arithmetic(self, results: Sequence[Ref]) -> Arithmetic:
        """What computes these numbers from any call's inputs."""
        count = max((ref.number + 1 for ref in results), default=0)
        return Arithmetic(tuple(self._formulas[:count]), tuple(ref.number for ref in results))

    def _append(self, formula: Formula, value: Any) -> Ref:
        self._formulas.append(formula)
        self._values.append(value)
        return Ref(len(self._values) - 1)


def _same(value: Any) -> Any:
    return value


def _asking(function: Callable[[Any], Any]) -> Callable[[Number], Any]:
    return lambda number: number.ask(function)


class Number(Expr):
    """A run-time scalar. It has a `formula` if Python's operators alone have made it."""

    __slots__ = ("formula", "numbers", "recording", "ref")

    def __init__(self, recording: Recording, ref: Ref, numbers: Numbers, formula: Ref | None) -> None:
        self.recording, self.ref, self.numbers, self.formula = recording, ref, numbers, formula

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` takes it for, besides an expression."""
        return {"bool": bool, "i64": int}.get(self.dtype.name, float)

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def dtype(self) -> DType:
        return DType[self.recording.layout(self.ref)[0]]

    def ask(self, function: Callable[[Any], Any] = _same) -> Any:
        """A function of its value, by default the value itself."""
        if self.formula is None:
            refuse_value(self)
        return self.numbers.ask(function, self.formula)

    def example(self) -> Any:
        """A value that it may have."""
        return self.__class__(1) if self.formula is None else self.numbers.value(self.formula)

    def __repr__(self) -> str:
        return f"Expr(a run-time {self.dtype} scalar)"

    def __str__(self) -> str:
        return repr(self) if self.formula is None else str(self.ask())

    def __format__(self, spec: str) -> str:
        return format(self.ask(), spec)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.ask(), digits)

    __bool__, __int__, __float__, __hash__ = _asking(bool), _asking(int), _asking(float), _asking(hash)
    __floor__, __ceil__, __trunc__ = _asking(math.floor), _asking(math.ceil), _asking(math.trunc)

    @classmethod
    def __torch_function__(cls, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        from .._torch.spellings import torch_function

        return torch_function(function, args, kwargs or {})

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        from .arrays import apply_ufunc

        return apply_ufunc(ufunc, method, operands, options)
