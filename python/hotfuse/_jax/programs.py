"""What the primitive computes: a traced body, and whatever JAX's transforms make of one.

Each is a value, which JAX's caches compare, and whose `repr` says all that it computes.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .. import _native
from .. import _operations as hf
from .._body import Body, instances, mapped_over
from .._dtype import DType
from .._expr import Expr, unwrap
from .._tracing.promotion import as_number

if TYPE_CHECKING:
    from .._native import Handle, Layout


def narrow(dtype: DType) -> DType:
    """What JAX has in its place without `jax_enable_x64`."""
    return DType[dtype.name.replace("64", "32")]


class Program:
    """A function of tensors alone."""

    @property
    def origin(self) -> Forward:
        """The user's function that it comes from."""
        raise NotImplementedError

    def apply(self, inputs: Sequence[Expr]) -> list[Expr]:
        """Puts it on the tape."""
        raise NotImplementedError

    def is_weak(self, output: int) -> bool:
        """Whether an output has a weak type, as JAX's own result would."""
        return False

    def selected(self, outputs: tuple[int, ...]) -> Program:
        """What gives only these outputs."""
        return Selected(self, outputs)

    def __call__(self, *handles: Handle) -> list[object]:
        """As the engine asks for it."""
        return list(map(unwrap, self.apply(list(map(Expr, handles)))))

    def __str__(self) -> str:
        return type(self).__name__.lower()


@functools.lru_cache(1024)
def outputs_of(program: Program, inputs: tuple[Layout, ...]) -> tuple[Layout, ...]:
    """The dtypes and shapes of its outputs."""
    return _native.Function().prepare(program, "reference", inputs, [], None).outputs


def joined(words: Expr, dtype: DType) -> Expr:
    """The 64-bit values that pairs of 32-bit words make."""
    return hf.bitcast(words, dtype)[..., 0]


@dataclass(frozen=True)
class Forward(Program):
    """A body. JAX may have no 64-bit arrays, so keys and numbers come as pairs of words.

    The body's arrays come first, and then one tensor with all of its numbers, if it has any.
    """

    body: Body
    # For each input of the body: `array`, `key`, or a number's dtype.
    kinds: tuple[str, ...]
    # Whether outputs may have 64 bits.
    is_wide: bool
    # The outputs whose type is weak.
    weak: tuple[int, ...]
    # Whether a kernel can meet a fault, once the numbers have been checked.
    checks_data: bool = field(compare=False, repr=False)

    @property
    def origin(self) -> Forward:
        return self

    def is_weak(self, output: int) -> bool:
        return output in self.weak

    def apply(self, inputs: Sequence[Expr]) -> list[Expr]:
        arrays, values, row = iter(inputs), list[Expr](), 0
        for kind in self.kinds:
            if kind in ("array", "key"):
                values.append(next(arrays) if kind == "array" else joined(next(arrays), DType.i64))
                continue
            value = joined(inputs[-1][row], DType.f64 if kind == "f64" else DType.i64)
            values.append(as_number(hf.cast(value, DType[kind])))
            row += 1
        outputs = self.body.apply(*values)
        return [hf.cast(y, y.dtype if self.is_wide else narrow(y.dtype)) for y in outputs]


@dataclass(frozen=True)
class _Derived(Program):
    inner: Program

    @property
    def origin(self) -> Forward:
        return self.inner.origin

    def __str__(self) -> str:
        return f"{super().__str__()}({self.inner})"


@dataclass(frozen=True)
class Selected(_Derived):
    """Some of the outputs."""

    outputs: tuple[int, ...]

    def is_weak(self, output: int) -> bool:
        return self.inner.is_weak(self.outputs[output])

    def apply(self, inputs: Sequence[Expr]) -> list[Expr]:
        outputs = self.inner.apply(inputs)
        return [outputs[number] for number in self.outputs]


@dataclass(frozen=True)
class Mapped(_Derived):
    """For each position along the first axis of the `mapped` inputs."""

    mapped: tuple[int, ...]

    def is_weak(self, output: int) -> bool:
        return self.inner.is_weak(output)

    def apply(self, inputs: Sequence[Expr]) -> list[Expr]:
        return mapped_over(self.inner, inputs, self.mapped)


def _with_sources(inputs: Sequence[Expr], numbers: Sequence[int]) -> tuple[list[Expr], list[Expr]]:
    """The inputs, and those of these numbers among them. A source must be this use of its value alone."""
    own = {number: inputs[number].clone() for number in numbers}
    return [own.get(number, x) for number, x in enumerate(inputs)], list(own.values())


def _gradients(outputs: Sequence[Expr], sources: Sequence[Expr], seeds: Sequence[Expr]) -> list[Expr]:
    return instances(hf.grad(list(outputs), list(sources), list(seeds)), Expr)


@dataclass(frozen=True)
class Pullback(_Derived):
    """The gradients by the `wanted` inputs. It takes the `count` inputs, and then a seed for each output."""

    count: int
    wanted: tuple[int, ...]

    def apply(self, inputs: Sequence[Expr]) -> list[Expr]:
        primals, sources = _with_sources(inputs[: self.count], self.wanted)
        return _gradients(self.inner.apply(primals), sources, inputs[self.count :])

    def selected(self, outputs: tuple[int, ...]) -> Program:
        return Pullback(self.inner, self.count, tuple(self.wanted[number] for number in outputs))


@dataclass(frozen=True)
class Pushforward(_Derived):
    """The tangents of the outputs. It takes the inputs, and then a tangent for each of the `moved` ones."""

    moved: tuple[int, ...]

    def is_weak(self, output: int) -> bool:
        return self.inner.is_weak(output)

    def apply(self, inputs: Sequence[Expr]) -> list[Expr]:
        # A pullback is linear in its seeds, so its own pullback by those pushes tangents forward.
        count = len(inputs) - len(self.moved)
        primals, sources = _with_sources(inputs[:count], self.moved)
        outputs = self.inner.apply(primals)
        seeds = [hf.zeros_like(y).clone() for y in outputs]
        return _gradients(_gradients(outputs, sources, seeds), seeds, inputs[count:])

    def selected(self, outputs: tuple[int, ...]) -> Program:
        return Pushforward(self.inner.selected(outputs), self.moved)
