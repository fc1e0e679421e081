"""The layouts of the results of one of hotfuse's operations, on tensors whose sizes may be symbols."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _operations as hf
from .._body import Body, Outcome, Ref, Step, instances, outcomes, replace
from .._dtype import DType
from .._expr import own_dtype
from .._native import Error
from .._torch.host import DTYPES

# The engine is asked about each symbol at these values too, and at the one after its own.
_LEAST, _FAR = 2, 1_000_003


class Form(NamedTuple):
    """A dense tensor with no memory."""

    dtype: torch.dtype
    shape: Sequence[Any]
    # Its axes, outermost first.
    order: Sequence[int]

    def empty(self, like: Tensor, device: torch.device) -> Tensor:
        """A tensor of this form, which is of the kind that `like` is."""
        strides, count = [0] * len(self.shape), 1
        for axis in reversed(self.order):
            strides[axis], count = count, count * torch.sym_max(self.shape[axis], 1)
        return like.new_empty_strided(self.shape, strides, dtype=self.dtype, device=device)


def hint(number: Any) -> Any:
    """The value that a symbol has in the call that is being traced."""
    if not isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        return number
    if number.node.hint is None:
        raise Error("hotfuse's operations do not take a size or a number that depends on data while tracing")
    return number.node.hint


def order_of(strides: Sequence[Any]) -> list[int]:
    """The axes of a layout, outermost first. One that has no order of its own is row-major."""
    known = [stride.node.hint if isinstance(stride, torch.SymInt) else stride for stride in strides]
    axes = list(range(len(known)))
    return sorted(axes, key=lambda axis: -known[axis]) if all(known) else axes


def forms(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """An operation's value, with a `Form` for each tensor.

    The engine knows only numbers. An extent stays a symbol if it follows one of the arguments' at every size
    that is tried. Otherwise the symbols that it depends on are fixed, so that a new size is traced again.
    """
    tensors = instances((args, kwargs), Tensor)
    shapes = [list(each.shape) for each in tensors]
    sizes = [*(n for shape in shapes for n in shape), *instances((args, kwargs), torch.SymInt)]
    symbolic = [n for n in sizes if isinstance(n, torch.SymInt) and n.node.expr.free_symbols]

    def ask(value: Callable[[Any], int], with_strides: bool = False) -> Any:
        refs = iter(map(Ref, range(len(tensors))))
        given = replace((tuple(args), dict(kwargs)), Tensor, lambda _: next(refs))
        given = replace(replace(given, torch.SymInt, value), torch.SymFloat, hint)
        step = Step(hf.named(name), given[0], given[1], default_float=DTYPES[torch.get_default_dtype()].name)
        strides = [tuple(map(hint, x.stride())) if with_strides else None for x in tensors]
        layouts = tuple(
            (_dtype(x), tuple(map(value, shape)), steps)
            for x, shape, steps in zip(tensors, shapes, strides, strict=True)
        )
        return outcomes(Body.of(len(tensors), [step], [len(tensors)]), layouts)

    found = ask(hint, with_strides=True)
    if any(each.is_number for each in instances(found, Outcome)):
        raise Error(f"while PyTorch traces or transforms, `hotfuse.{name}` must be given a tensor")
    extents = iter(_followed(found, ask, symbolic, shapes))

    def form(outcome: Outcome) -> Form:
        dtype, shape, strides = outcome.layout
        return Form(
            getattr(torch, DType[dtype].value), [next(extents) for _ in shape or ()], order_of(strides or ())
        )

    return replace(found, Outcome, form)


def _dtype(tensor: Tensor) -> str:
    dtype = own_dtype(tensor.dtype)
    assert dtype is not None
    return dtype.name


def _shapes(found: Any) -> list[tuple[int, ...]]:
    return [each.layout[1] or () for each in instances(found, Outcome)]


def _followed(found: Any, ask: Callable[..., Any], symbolic: list[Any], shapes: list[list[Any]]) -> list[Any]:
    """The extents of all results in turn."""
    extents = [n for shape in _shapes(found) for n in shape]
    if not symbolic:
        return extents
    known = symbolic[0].node.shape_env
    hints = {s: int(_hint_of(known, s)) for n in symbolic for s in n.node.expr.free_symbols}
    spans = [(shape, a, b) for shape in shapes for b in range(len(shape) + 1) for a in range(b - 1)]
    products = [math.prod(shape[a:b]) for shape, a, b in spans]
    # For each extent, what it may still be.
    options = [[n, *(each for each in [*symbolic, *products] if hint(each) == n)] for n in extents]
    for symbol, own in hints.items():
        narrowed = options
        for trial in (own + 1, _FAR, _LEAST):

            def value(n: Any, values: Any = hints | {symbol: trial}) -> int:
                return int(n.node.expr.xreplace(values)) if isinstance(n, torch.SymInt) else int(n)

            try:
                there = _shapes(ask(value))
            except Error:
                if trial == _LEAST:
                    continue
                there = None
            if there is None or list(map(len, there)) != list(map(len, _shapes(found))):
                narrowed = [[]]
                break
            pairs = zip(narrowed, (n for shape in there for n in shape), strict=True)
            narrowed = [[each for each in left if value(each) == n] for left, n in pairs]
        if all(narrowed):
            options = narrowed
        else:
            known.evaluate_expr(symbol)
    return [left[0] for left in options]


def _hint_of(known: Any, symbol: Any) -> Any:
    values = known.backed_var_to_val if hasattr(known, "backed_var_to_val") else known.var_to_val
    return values[symbol]
