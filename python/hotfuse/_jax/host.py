"""JAX's arrays and tracers, as a trace meets them. It reads only their types, and XLA does the rest."""

from __future__ import annotations

import contextlib
import functools
import struct
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import _native
from .. import _operations as hf
from .._body import instances, replace
from .._dtype import DType
from .._expr import own_dtype
from .._hosts import Host, host_of, numpy_host
from .._native import Error
from .._program import Program
from .._tracing.array_recorder import ArrayRecorder
from .._tracing.arrays import Array
from .._tracing.memory import Place
from .._tracing.promotion import Type, Typed, as_number, is_array, kind, number_of, probe
from .._tracing.reads import Reads
from .._tracing.recorder import Input, Operand, Recorder
from .._tracing.trace import Runner
from .custom_call import layout_of, name_of
from .primitive import call
from .programs import Forward, joined, narrow

if TYPE_CHECKING:
    from .._native import Layout

_NUMBERS: dict[type, Layout] = {
    float: ("f64", None, None),
    int: ("i64", None, None),
    bool: ("bool", None, None),
}

# Where an operation takes only i64 indices, as in PyTorch, by position and keyword. JAX's are i32.
_LONG_INDICES = {
    "one_hot": (0, "tensor"),
    "nll_loss": (1, "target"),
    "cross_entropy": (1, "target"),
    "take": (1, "index"),
    "take_along_dim": (1, "indices"),
    "index_copy": (2, "index"),
    "index_fill": (2, "index"),
}

# The operations whose results have a strong type in JAX, whatever they are given.
_STRONG = frozenset(
    """sum prod mean max min amax amin argmax argmin var std cumsum cumprod
    astype to type type_as float double half bfloat16 short int long""".split()  # noqa: SIM905
)


def _is_key(aval: Any) -> bool:
    return jnp.issubdtype(aval.dtype, jax.dtypes.prng_key)


@functools.lru_cache(4096)
def _layout(aval: Any) -> Layout:
    return ("i64", aval.shape, None) if _is_key(aval) else layout_of(aval)


class _Types:
    """Stands for the engine's reader of arrays, which a tracer has no memory for."""

    def describe(self, args: tuple[Any, ...]) -> tuple[str, tuple[Layout, ...]]:
        """No trace depends on the device, and each on whether JAX has 64-bit dtypes."""
        layouts = tuple([_NUMBERS.get(type(x)) or _layout(jax.typeof(x)) for x in args])
        return "wide" if jax.enable_x64.value else "narrow", layouts


class _Jax(Host):
    name = "JAX"
    array_class = jax.Array
    library: Any = _Types()
    has_updates = has_strides = False
    takes_numpy = True

    def recorder(self, reads: Reads) -> Recorder:
        return _Recorder(self, reads)

    def class_shown_to(self, asker: FrameType) -> type:
        # An array of JAX's on the left of an operator defers only to what it does not take for another.
        return Array if str(asker.f_globals.get("__name__")).startswith("jax._src.numpy") else jax.Array

    def require_own(self, array: Any) -> None:
        if host_of(array) is numpy_host():
            numpy_host().require_own(array)
        else:
            super().require_own(array)

    def answers(self, array: Any) -> dict[str, object]:
        # A key has the layout of an i64.
        names = ["weak_type", "dtype"] if _layout(jax.typeof(array))[0] == "i64" else ["weak_type"]
        return {name: getattr(array, name) for name in names if hasattr(array, name)}

    def same_contents(self, array: Any) -> Callable[[Any], bool] | None:
        reference = weakref.ref(array)
        return lambda other: other is reference()

    def dtype(self, dtype: DType) -> Any:
        return jnp.dtype(dtype.value)

    def promoted(self, name: str, types: Sequence[Type]) -> Typed | None:
        is_wide = jax.enable_x64.value
        # A value that has come to have 64 bits within the body keeps them, where JAX has only 32.
        kept = [x.dtype for x in types if is_array(x) and not is_wide and x.dtype is not narrow(x.dtype)]
        common = _promoted(name, is_wide, *(1 if kept and type(x) is int else x for x in types))
        return common._replace(dtype=next((x for x in kept if narrow(x) is common.dtype), common.dtype))


@functools.lru_cache(1024, typed=True)
def _promoted(name: str, is_wide: bool, *types: Type) -> Typed:
    """JAX traces its own operator."""

    def example(x: Typed) -> Any:
        dtype = x.dtype if is_wide else narrow(x.dtype)
        return jax.ShapeDtypeStruct((), jnp.dtype(dtype.value), weak_type=x.is_weak)

    def apply(*arrays: Any) -> Any:
        given = iter(arrays)
        return probe(name)(*(next(given) if is_array(x) else number_of(x) for x in types))

    found = jax.eval_shape(apply, *(example(x) for x in types if is_array(x)))
    return Typed(DType(found.dtype.name), found.weak_type)


JAX = _Jax()


def _refuse_ref(frame: FrameType) -> None:
    if str(frame.f_globals.get("__name__")).startswith("jax."):
        raise Error("a fused function cannot read a `jax.Ref`: pass `ref[...]` as an argument")


class _Recorder(ArrayRecorder):
    def __init__(self, host: Host, reads: Reads) -> None:
        super().__init__(host, reads)
        # The buffers whose type is weak, as that of a number is once `jit` has traced it.
        self._weak: set[Place] = set()
        reads.observed["axis_size"] = lambda _: setattr(reads, "fickle", "it reads the size of a named axis")
        reads.observed["ref_get"] = _refuse_ref

    def running(self) -> contextlib.AbstractContextManager[Any]:
        # What the body makes with JAX's own functions stays in the trace, and so must not be a tracer.
        return jax.ensure_compile_time_eval()

    def _stand_in(self, source: Input, place: Place) -> Any:
        if jax.typeof(source.real).weak_type:
            self._weak.add(place)
        stand_in = Array(self, place, False)
        stand_in._is_mutable = isinstance(source.real, np.ndarray) and source.slot is not None
        return stand_in

    def _unreached(self, real: Any) -> Any:
        if isinstance(real, jax.core.Tracer):
            self.reads.fickle = "it gives a traced array to one of JAX's own functions"
        return super()._unreached(real)

    def call(self, target: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        args, kwargs = replace((list(args), dict(kwargs)), Operand, self.lift)
        if isinstance(target, functools.partial) and target.args[0] in _LONG_INDICES:
            position, keyword = _LONG_INDICES[target.args[0]]
            holder, key = (args, position) if position < len(args) else (kwargs, keyword)
            if (holder is args or key in kwargs) and getattr(holder[key], "dtype", None) == np.int32:
                holder[key] = hf.cast(holder[key], DType.i64)
        if isinstance(raw := kwargs.get("key"), Array) and (raw.dtype, raw.shape) == (np.uint32, (2,)):
            kwargs["key"] = joined(raw, DType.i64)
        return self._with_weak(target, args, kwargs) if self._weak else super().call(target, args, kwargs)

    def _with_weak(self, target: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        """One of the engine's operations. A weak operand with no axes does not widen another of those."""
        name = target.args[0] if isinstance(target, functools.partial) else ""
        arrays = instances((args, kwargs), Array)
        strong = [x for x in arrays if not self._is_weak(x)]

        def demoted(x: Array) -> Any:
            rivals = {y._own_dtype for y in strong if not y.shape} - {x._own_dtype}
            if (
                x.shape
                or name == "grad"
                or not self._is_weak(x)
                or kind(x._own_dtype) not in map(kind, rivals)
            ):
                return x
            return self.number(self.recording.apply(as_number, self.read(x)))

        result = super().call(target, *replace((args, kwargs), Array, demoted))
        if name not in _STRONG and not any(map(own_dtype, [*args, *kwargs.values()])):
            # Masks and indices have no say in the type of what they choose.
            sources = arrays[:1] if name in ("getitem", "take") else arrays
            for y in instances(result, Array):
                alike = [x for x in sources if kind(x._own_dtype) == kind(y._own_dtype)]
                if any(x.dtype == y.dtype for x in alike) and all(map(self._is_weak, alike)):
                    self._weak.add(y._place)
        return result

    def _is_weak(self, x: Any) -> bool:
        """A view has the type of its buffer, unless it is of the bits."""
        buffer = x._place.buffer if isinstance(x, Array) else None
        return buffer is not None and buffer in self._weak and buffer.layout[0] == x._own_dtype.name

    def _type_of(self, operand: Any) -> Type | None:
        return Typed(operand._own_dtype, True) if self._is_weak(operand) else super()._type_of(operand)

    def _operated(self, result: Array, common: Typed) -> Array:
        self._weak.discard(result._place)
        if common.is_weak and result._own_dtype is not DType.bool:
            self._weak.add(result._place)
        return result

    def may_stay_a_view(self, traced: Any) -> bool:
        """An input needs no copy, and no kernel can make a key."""
        position = self.input_at(traced._place.buffer)
        return position is not None and (not traced._place.makers or _is_key(self.inputs[position].real))

    def runner(
        self, program: Callable[[bool], Program], inputs: list[Input], outputs: list[Any], updated: list[int]
    ) -> Runner:
        if updated:
            raise Error("beside JAX's arrays, NumPy's cannot be updated in place")
        weak = tuple(number for number, y in enumerate(outputs) if self._is_weak(y))
        return _Runner(program(False), [each.real for each in inputs], weak)


class _Runner(Runner):
    def __init__(self, program: Program, inputs: Sequence[Any], weak: tuple[int, ...]) -> None:
        super().__init__(program)
        width, layouts = program.host.library.describe(tuple(inputs))
        kinds = tuple(
            name if shape is None else "key" if _is_key(x) else "array"
            for x, (name, shape, _) in zip(inputs, layouts, strict=True)
        )
        # XLA's call has the numbers in a tensor, so this one checks them.
        self._plain = _native.Function().prepare(program.body, "reference", layouts, [], None)
        self._forward = Forward(program.body, kinds, width == "wide", weak, self._plain.checks_data)

    @property
    def only_launches(self) -> bool:
        return False

    def run(self, inputs: Sequence[Any], out: dict[int, Any] | None, objects: Sequence[Any]) -> Sequence[Any]:
        operands = self._operands(inputs)
        return call(self._forward, operands) if self.program.body.outputs else ()

    def explain(self, inputs: Sequence[Any], arch: int | None) -> str:
        arrays = [x for x in inputs if isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)]
        device = min(arrays[0].devices(), key=lambda each: each.id) if arrays else jax.local_devices()[0]
        layouts = [layout_of(jax.typeof(x)) for x in self._operands(inputs)]
        return _native.Function().explain(self._forward, name_of(device), arch, layouts)

    def _operands(self, inputs: Sequence[Any]) -> list[Any]:
        operands, numbers = [], []
        for x, role in zip(inputs, self._forward.kinds, strict=True):
            if role == "array":
                operands.append(x)
            elif role == "key":
                operands.append(_words(x))
            else:
                numbers.append(x)
        if not numbers:
            return operands
        self._plain.check_scalars(*numbers)
        packed = b"".join([struct.pack("=d" if type(x) is float else "=q", x) for x in numbers])
        return [*operands, np.frombuffer(packed, np.uint32).reshape(-1, 2)]


def _words(key: Any) -> Any:
    """The first 64 bits of each key, which are all that one of JAX's default kind has."""
    words = jax.random.key_data(key)
    return words if words.shape[-1] == 2 else words[..., :2]
