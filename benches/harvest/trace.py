"""What a region computes, as plain data: the operations that its lowerings call."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

import hotfuse as hf
from hotfuse import DType, Expr, _native
from hotfuse._body import instances, replace
from hotfuse._compile.region import Site
from hotfuse._expr import ACTIVE, operate, own_dtype, unwrap

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """The result of an operation or of one of Python's operators. Among its arguments are earlier values.

    An `input` has its number as its argument. An operation with several results has no dtype, and is read
    through `part`s.
    """

    operation: str
    args: tuple[Any, ...]
    dtype: str
    shape: Shape
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def operands(self) -> list[Value]:
        return instances((self.args, self.kwargs), Value)

    def then(self, operation: str, *args: object, shape: Sequence[int]) -> Value:
        """An operation on this value that keeps its dtype."""
        return Value(operation, (self, *args), self.dtype, tuple(shape))


@dataclass(frozen=True)
class Trace:
    """A region's outputs, with the strides that the model gives them and its inputs."""

    outputs: list[Value]
    output_strides: list[Shape]
    input_strides: list[Shape]


def in_order(outputs: Iterable[Value]) -> list[Value]:
    """All that the outputs need, each after its operands."""
    done: dict[Value, None] = {}

    def visit(value: Value) -> None:
        if value not in done:
            for operand in value.operands:
                visit(operand)
            done[value] = None

    for output in outputs:
        visit(output)
    return list(done)


def users(outputs: Iterable[Value]) -> dict[Value, list[Value]]:
    """For each value in order, those that read it, once for each time."""
    found: dict[Value, list[Value]] = {}
    for value in in_order(outputs):
        found[value] = []
        for operand in value.operands:
            found[operand].append(value)
    return found


def rewritten(outputs: Sequence[Value], rule: Callable[[Value], Value]) -> list[Value]:
    """Replaces each value by what the rule makes of it, once its operands have been replaced."""
    new: dict[Value, Value] = {}
    for value in in_order(outputs):
        args, kwargs = replace((value.args, value.kwargs), Value, new.__getitem__)
        is_same = all(new[operand] is operand for operand in value.operands)
        new[value] = rule(value if is_same else dataclasses.replace(value, args=args, kwargs=kwargs))
    return [new[output] for output in outputs]


def _softmax_backward(seed: Expr, y: Expr, dim: int) -> Expr:
    seed, y = hf.cast(seed, hf.f32), hf.cast(y, hf.f32)
    return y * (seed - hf.sum(seed * y, dim, True))


def _norm_backward(seed: Expr, unit: Expr, scale: Expr, dim: Any, centred: bool = True) -> Expr:
    rest = seed - hf.mean(seed, dim, True) if centred else seed
    return (rest - unit * hf.mean(seed * unit, dim, True)) * hf.cast(scale, seed.dtype)


# The lowerings use these, which the text language does not have. Each is defined as in src/ops/library.
_SPELLED_OUT: dict[str, Callable[..., Expr]] = {
    "_softmax_backward": _softmax_backward,
    "_norm_backward": _norm_backward,
    "_rounded_sum": lambda x, dim, dtype: hf.cast(hf.sum(x, dim), dtype),
}


class _Recorder:
    """Takes the place of a user's recorder, and so sees each operation on its way to the engine."""

    def __init__(self) -> None:
        self.values: dict[Expr, Value] = {}

    def call(self, function: functools.partial[Any], args: Any, kwargs: Any) -> Any:
        name = function.args[0]
        if name in _SPELLED_OUT:
            return _SPELLED_OUT[name](*args, **kwargs)
        ACTIVE.recorder, recorder = None, ACTIVE.recorder
        try:
            result = function(*args, **kwargs)
        finally:
            ACTIVE.recorder = recorder
        args, kwargs = replace(replace((tuple(args), kwargs), Expr, self.values.__getitem__), range, list)
        args, kwargs = replace((args, kwargs), torch.dtype, own_dtype)
        if isinstance(result, Expr):
            self.values[result] = Value(name, args, result.dtype.name, result.shape, kwargs)
        else:
            whole = Value(name, args, "", (len(result),), kwargs)
            for number, part in enumerate(result):
                self.values[part] = Value("part", (whole, number), part.dtype.name, part.shape)
        return result

    def operate(self, name: str, operands: Any) -> Any:
        return self.call(functools.partial(operate, name), operands, {})

    @property
    def host(self) -> _Recorder:
        """A dtype asks the recorder's host what it stands for, when it is hashed."""
        return self

    def dtype(self, dtype: DType) -> DType:
        return dtype


def record(site: Site) -> Trace:
    """Runs the region's lowerings, with the engine to give each result's dtype and shape."""
    outputs: list[Value] = []

    def body(*handles: _native.Handle) -> list[object]:
        recorder: Any = _Recorder()
        values: list[Any] = list(map(Expr, handles))
        for number, x in enumerate(values):
            recorder.values[x] = Value("input", (number,), x.dtype.name, x.shape)
        ACTIVE.recorder = recorder
        try:
            for step in site.body.steps:
                values.append(step.apply(values))
        finally:
            ACTIVE.recorder = None
        outputs[:] = [recorder.values[values[number]] for number in site.body.outputs]
        return [unwrap(values[number]) for number in site.body.outputs]

    _native.Function().prepare(body, "reference", site.inputs, [], None)
    places = [site.inputs[place] if isinstance(place, int) else place for place in site.places]
    return Trace(outputs, [layout[2] or () for layout in places], [layout[2] or () for layout in site.inputs])
