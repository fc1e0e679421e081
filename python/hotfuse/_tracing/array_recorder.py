"""Records a body that works on the arrays of NumPy, CuPy or JAX."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .. import _operations as hf
from .._body import Ref, instances, replace
from .._dtype import DType
from .._expr import Expr, operate, plain_number
from .._hosts import Host, numpy_host
from .._native import Error
from .arrays import Array
from .memory import Place
from .promotion import (
    COMPARISONS,
    HALVES,
    Type,
    Typed,
    kind,
    rounded_constant,
    rounded_number,
    type_of_number,
)
from .reads import Reads
from .recorder import Input, Operand, Recorder
from .results import Results
from .scalars import Number
from .slots import Slot
from .trace import Runner

if TYPE_CHECKING:
    from .._native import Layout
    from .._program import Program


class ArrayRecorder(Recorder):
    """Records a body whose operations are all the engine's."""

    def __init__(self, host: Host, reads: Reads) -> None:
        super().__init__(host, reads)
        self._owners: dict[Place, Array] = {}
        # Each array that the body has made for itself with the copy that stands for it, and those of views.
        self._made: list[tuple[Any, Input]] = []
        self._views: list[Input] = []

    def call(self, target: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        args, kwargs = replace((args, kwargs), Operand, self.lift)
        result = self.recording.accept(self.recording.propose(self.step(target, args, kwargs)))
        arrays = [each for each in instances((args, kwargs), Operand) if type(each) is not Number]
        is_row_major = all(each._is_row_major or each.ndim < 2 for each in arrays)

        def made(ref: Ref) -> Expr:
            is_scalar = self.host.has_scalars and not self.recording.shape(ref)
            if (number := self.number(ref)) is not None:
                return number
            place = Place(self.recording, ref)
            return self._owners.setdefault(place, Array(self, place, is_row_major, not is_scalar))

        return replace(result, Ref, made)

    def argument(self, slot: Slot) -> Any:
        traced = super().argument(slot)
        if isinstance(type_of_number(slot.given), Typed):
            traced.formula = self.numbers.compute(type(slot.given), traced.formula)
        return traced

    def operate(self, name: str, operands: Sequence[Any]) -> Any:
        """Computes in the dtype that the library would."""
        if name == "getitem" or len(operands) != 2:
            return super().operate(name, operands)
        operands = [self.lift(each) if isinstance(each, Operand) else each for each in operands]
        types = [found for each in operands if (found := self._type_of(each)) is not None]
        if len(types) != 2 or not any(isinstance(each, Typed) for each in types):
            return super().operate(name, operands)
        has_array = any(isinstance(each, Array) for each in operands)
        is_for_python = not has_array and all(each.formula for each in instances(operands, Number))
        try:
            common = (numpy_host() if is_for_python else self.host).promoted(name, types)
        except (TypeError, ValueError, OverflowError) as error:
            raise Error(f"{self.host.name} refuses this operator: {error}") from None
        if common is None:
            return super().operate(name, operands)
        if is_for_python:
            return self._on_scalars(name, operands, common.dtype)

        def converted(x: Any) -> Any:
            if not isinstance(x, Expr):
                return rounded_constant(x, common.dtype)
            if isinstance(x, Array):
                is_ready = x._own_dtype is common.dtype
            else:
                # The engine gives a number beside a half type the precision of f32.
                is_ready = has_array and kind(x.dtype) == kind(common.dtype) and common.dtype not in HALVES
            return x if is_ready else hf.cast(x, common.dtype)

        left, right = map(converted, operands)
        # A power by an int is a product of that many factors, whatever the dtype can count.
        right = operands[1] if name == "pow" and type(plain_number(operands[1])) is int else right
        return self._operated(super().operate(name, [left, right]), common)

    def _on_scalars(self, name: str, operands: Sequence[Any], dtype: DType) -> Any:
        """NumPy's own arithmetic on its scalars, which rounds to their dtype."""

        def rounded(x: Any) -> Any:
            if type(x) is not Number:
                return rounded_constant(x, dtype)
            return self.number(self.recording.apply(rounded_number, x.ref, dtype))

        result = self.call(functools.partial(operate, name), list(map(rounded, operands)), {})
        return self._with_formula(result if name in COMPARISONS else rounded(result), name, operands)

    def _type_of(self, operand: Any) -> Type | None:
        if isinstance(operand, Array):
            return Typed(operand._own_dtype)
        return type_of_number(operand.example() if type(operand) is Number else operand)

    def _operated(self, result: Array, common: Typed) -> Array:
        """Hears of an operator's result, and of the type that it was computed in."""
        return result

    def _stand_in(self, source: Input, place: Place) -> Any:
        return Array(self, place, self.host.has_updates and source.real.flags.c_contiguous)

    def _unreached(self, real: Any) -> Any:
        # The body has made it, from constants or from arrays whose contents are guarded. It may change it
        # again, so each use takes a copy, until an expression has been written to it.
        for made, copy in self._made:
            if made is real and copy.traced._place.version:
                return copy.traced
        if any(each.place and each.place.version and self._has_other_names(each) for each in self.inputs):
            raise Error(
                f"{self.host.name} itself may have read an array after an expression was written to it: "
                "pass that array as an argument, and use it by that name alone"
            )
        self._made.append((real, copy := self._input(real.copy(), None)))
        self._views += [copy] * (getattr(real, "base", None) is not None)
        return copy.traced

    def _has_other_names(self, each: Input) -> bool:
        if each.slot:
            return each.slot.is_shared or each.slot not in self.reads.leaves
        return any(copy is each and id(made) in self.still_named for made, copy in self._made)

    def finish(self, results: Results) -> None:
        if any(copy.traced._place.version for copy in self._views):
            raise Error("a view of an array that is not an argument is updated in place: pass the array")

    def may_stay_a_view(self, traced: Any) -> bool:
        # Where nothing can be changed, nothing shows that two arrays share memory.
        return self.host.has_updates

    def layout(self, traced: Any) -> Layout | None:
        return (
            None
            if self.host.has_strides
            else (self.recording.layout(self.read(traced))[0], traced.shape, None)
        )

    def owner(self, buffer: Place) -> Any:
        return self._owners.get(buffer)

    def runner(
        self, program: Callable[[bool], Program], inputs: list[Input], outputs: list[Any], updated: list[int]
    ) -> Runner:
        return Runner(program(True))
