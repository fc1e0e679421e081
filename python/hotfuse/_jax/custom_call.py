"""Compiles a program for XLA, and lowers it to a custom call."""

from __future__ import annotations

import functools
import hashlib
import logging
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.interpreters import mlir

from .. import _native
from .._expr import own_dtype
from .._hosts import engine_for
from .._native import Error
from .programs import Program

if TYPE_CHECKING:
    from .._native import Layout

_TARGET = "hotfuse_call"

jax.ffi.register_ffi_target(_TARGET, _native.xla_handler(False), platform="cpu")
jax.ffi.register_ffi_target(_TARGET, _native.xla_handler(True), platform="CUDA")


def layout_of(aval: Any) -> Layout:
    """An array's type as the engine takes it. XLA hands every array over in row-major order."""
    if not all(type(extent) is int for extent in aval.shape):
        raise Error(f"a fused function needs shapes that are numbers, and not {aval.shape}")
    dtype = own_dtype(aval.dtype)
    if dtype is None:
        raise Error(f"the dtype {aval.dtype} is not supported")
    return dtype.name, aval.shape, None


def name_of(device: Any) -> str:
    """Our name for one of JAX's devices."""
    return "cpu" if device.platform == "cpu" else f"cuda:{device.local_hardware_id}"


def lower(platform: str, ctx: Any, *operands: Any, program: Program, reports: bool) -> Sequence[Any]:
    """The lowering rule. With `reports`, a GPU keeps a fault for the caller to take, and does not assert."""
    outputs = ctx.avals_out
    if not any(math.prod(y.shape) for y in outputs):
        # XLA refuses a captured call that launches nothing.
        return [mlir.ir_constant(np.zeros(y.shape, y.dtype), aval=y) for y in outputs]
    if getattr(ctx.module_context.axis_context, "num_devices", 1) > 1:
        _note_replication()
    taken, given = (tuple(map(layout_of, avals)) for avals in (ctx.avals_in, outputs))
    engines = ["cpu"] if platform == "cpu" else list(map(name_of, jax.local_devices(backend=platform)))
    digest, scratch_bytes = _compiled(program, taken, given, tuple(map(engine_for, engines)), reports)
    scratch = [jax.core.ShapedArray((scratch_bytes,), np.uint8)] if scratch_bytes else []
    rule = jax.ffi.ffi_lowering(_TARGET)
    return list(rule(ctx.replace(avals_out=[*outputs, *scratch]), *operands, program=digest))[: len(outputs)]


def _compiled(
    program: Program,
    inputs: tuple[Layout, ...],
    outputs: tuple[Layout, ...],
    engines: tuple[str, ...],
    reports: bool,
) -> tuple[str, int]:
    """The digest that the handler finds a program by, and its bytes of scratch memory."""
    # A body names hotfuse's own functions. Their addresses would keep a later process from XLA's cache.
    text = re.sub(" at 0x[0-9a-f]+", "", repr((_native.VERSION, program, inputs, engines, reports)))
    digest = hashlib.sha256(text.encode()).hexdigest()
    scratch_bytes = _native.xla_scratch_bytes(digest)
    if scratch_bytes is None:
        function = _native.Function()
        calls = [function.prepare(program, engine, inputs, outputs, None) for engine in engines]
        scratch_bytes = _native.xla_add(digest, calls, reports)
    return digest, scratch_bytes


@functools.cache
def _note_replication() -> None:
    logging.getLogger("hotfuse").warning(
        "a fused function gathers sharded arguments on every device: use `jax.shard_map` to run it on shards"
    )
