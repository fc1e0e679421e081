"""The primitive `hotfuse`, and its rules. Each gives another call of it, so all that JAX derives is fused."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval
from jax.sharding import NamedSharding, PartitionSpec

from .. import _native
from .._dtype import DType
from .._native import Error
from .custom_call import layout_of, lower, name_of
from .programs import Mapped, Program, Pullback, Pushforward, outputs_of

_CALL = Primitive("hotfuse")
_CALL.multiple_results = True


def call(program: Program, operands: Sequence[Any]) -> list[Any]:
    """Runs a program on arrays or tracers."""
    if program.origin.checks_data or any(isinstance(x, jax.core.Tracer) for x in operands):
        return list(_CALL.bind(*_alike(operands), program=program, reports=False))
    return list(_run(*operands, program=program, reports=False))


def _alike(operands: Sequence[Any]) -> Sequence[Any]:
    """Under a mesh, makes operands whole along its explicit axes, and vary along the same manual ones."""
    avals = list(map(jax.typeof, operands))
    if all(aval.sharding.mesh.empty for aval in avals):
        return operands
    varying = frozenset[Any]().union(*(aval.mat.varying for aval in avals))
    found = []
    for x, aval in zip(operands, avals, strict=True):
        if any(aval.sharding.spec):
            x = jax.sharding.reshard(x, NamedSharding(aval.sharding.mesh, PartitionSpec()))
        found.append(jax.lax.pcast(x, tuple(varying - aval.mat.varying), to="varying"))
    return found


def _types(*avals: Any, program: Program, reports: bool) -> list[Any]:
    like = min(avals, key=lambda aval: aval.sharding.mesh.empty, default=jax.core.ShapedArray((), bool))
    whole = like.sharding.update(spec=PartitionSpec())
    return [
        like.update(
            shape=shape, dtype=jnp.dtype(DType[name].value), weak_type=program.is_weak(n), sharding=whole
        )
        for n, (name, shape, _) in enumerate(outputs_of(program, tuple(map(layout_of, avals))))
    ]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fused(program: Program, reports: bool, *operands: Any) -> Any:
    return _CALL.bind(*_alike(operands), program=program, reports=reports)


# A GPU gives a fault to whichever thread asks next, so the calls that ask take turns.
_TURN = threading.Lock()


def _run(*operands: Any, program: Program, reports: bool) -> Any:
    """A call outside `jit`. One that checks its data waits, so that it can raise what it has found."""
    try:
        with jax.disable_jit(False):
            if not program.origin.checks_data:
                return _fused(program, False, *operands)
            with _TURN if jax.default_backend() != "cpu" else contextlib.nullcontext():
                return _without_faults(_fused(program, True, *operands))
    except (ValueError, jax.errors.JaxRuntimeError) as error:
        if "incompatible devices" in str(error):
            raise Error(f"the arrays must be on one device, or on one set of them: {error}") from None
        if message := str(error).partition("hotfuse: ")[2]:
            raise Error(message) from None
        raise


def _without_faults(outputs: Sequence[Any]) -> Sequence[Any]:
    faults = []
    for device in jax.block_until_ready(outputs)[0].sharding.addressable_devices:
        try:
            _native.take_fault(name_of(device))
        except Error as fault:
            faults.append(fault)
    if faults:
        raise faults[0]
    return outputs


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], program: Program, reports: bool) -> Any:
    """The tangents are a call of their own. Reverse mode only transposes it, and so saves just the inputs."""
    outputs = call(program, primals)
    moved = tuple(n for n, each in enumerate(tangents) if type(each) is not ad.Zero and _is_float(primals[n]))
    floats = tuple(n for n, y in enumerate(outputs) if _is_float(y))
    found: dict[int, Any] = {}
    if moved and floats:
        forward = Pushforward(program if len(floats) == len(outputs) else program.selected(floats), moved)
        found = dict(zip(floats, call(forward, [*primals, *(tangents[n] for n in moved)]), strict=True))
    zeros = (ad.Zero(jax.typeof(y).to_tangent_aval()) for y in outputs)
    return outputs, [found.get(number, zero) for number, zero in enumerate(zeros)]


def _is_float(x: Any) -> bool:
    return jnp.issubdtype(jax.typeof(x).dtype, jnp.floating)


def _transpose(seeds: Sequence[Any], *operands: Any, program: Program, reports: bool) -> list[Any]:
    """The call is linear in the operands that are undefined."""
    linear = [n for n, x in enumerate(operands) if ad.is_undefined_primal(x)]
    seeded = tuple(n for n, seed in enumerate(seeds) if type(seed) is not ad.Zero)
    if not seeded:
        return [None] * len(operands)
    if len(seeded) < len(seeds):
        program = program.selected(seeded)
    if isinstance(program, Pushforward) and linear[0] >= (count := len(operands) - len(program.moved)):
        back = Pullback(program.inner, count, tuple(program.moved[n - count] for n in linear))
        inputs = list(operands[:count])
    else:
        back = Pullback(program, len(operands), tuple(linear))
        inputs = [ad.zeros_like_aval(x.aval) if n in linear else x for n, x in enumerate(operands)]
    found = dict(zip(linear, call(back, [*inputs, *(seeds[n] for n in seeded)]), strict=True))
    return list(map(found.get, range(len(operands))))


def _batch(operands: Sequence[Any], axes: Sequence[int | None], program: Program, reports: bool) -> Any:
    pairs = list(zip(operands, axes, strict=True))
    mapped = Mapped(program, tuple(n for n, axis in enumerate(axes) if axis is not None))
    outputs = call(mapped, [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs])
    return outputs, [0] * len(outputs)


def _prune(used: list[bool], equation: Any) -> tuple[list[bool], Any]:
    """XLA cannot see which outputs of a custom call are dead."""
    kept = tuple(number for number, is_used in enumerate(used) if is_used)
    if kept and not all(used):
        params = equation.params | {"program": equation.params["program"].selected(kept)}
        equation = equation.replace(params=params, outvars=[equation.outvars[number] for number in kept])
    return [bool(kept)] * len(equation.invars), equation if kept else None


_CALL.def_impl(_run)
_CALL.def_abstract_eval(_types)
ad.primitive_jvps[_CALL] = _jvp
ad.primitive_transposes[_CALL] = _transpose
batching.primitive_batchers[_CALL] = _batch
partial_eval.dce_rules[_CALL] = _prune
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(_CALL, functools.partial(lower, _platform), platform=_platform)
