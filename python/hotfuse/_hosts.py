"""The array libraries: how to read their arrays, allocate new ones and find their stream."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from . import _native
from ._dtype import DType
from ._native import Error

if TYPE_CHECKING:
    from ._native import Allocator, Layout
    from ._program import Program


class Host:
    """One array library."""

    name: str
    library: _native.Library

    def allocator(self, device: str, layout: Layout) -> Allocator:
        """A function and its arguments, which give an uninitialised array."""
        raise NotImplementedError

    def run(self, program: Program, inputs: Sequence[Any], out: Sequence[Any] | None) -> Any:
        """Calls a program. `out` has an array or None for each output."""
        return program.launch(self, inputs, out)

    def launcher(
        self,
        device: str,
        prepared: _native.Prepared,
        into: Sequence[int | None],
        pack: Callable[[tuple[Any, ...]], object] | None,
    ) -> _native.Launcher:
        """`into` has, for each output, the number of the argument that takes it, or None for a new array."""
        outputs = [
            self.allocator(device, layout) if argument is None else argument
            for argument, layout in zip(into, prepared.outputs, strict=True)
        ]
        # A GPU's memory is mostly in the library's pool already.
        lends_scratch = prepared.scratch_bytes and device != "cpu"
        scratch = self.allocator(device, ("u8", (prepared.scratch_bytes,), (1,))) if lends_scratch else None
        return _native.Launcher(prepared, outputs, scratch, pack)


def engine_for(device: str) -> str:
    """The device of ours that works on arrays of this device."""
    return "reference" if device == "cpu" and os.environ.get("HOTFUSE_DEVICE") == "reference" else device


def _ordinal(device: str) -> int:
    return int(device.removeprefix("cuda:"))


def _in_bytes(layout: Layout) -> tuple[Any, Any, tuple[int, ...]]:
    """The shape, dtype and strides as NumPy and CuPy take them."""
    name, shape, strides = layout
    if name == "bf16":
        raise Error("NumPy and CuPy have no bf16: cast the output to another dtype")
    dtype = importlib.import_module("numpy").dtype(DType[name].value)
    return shape, dtype, tuple(stride * dtype.itemsize for stride in strides or ())


class _NumPy(Host):
    name = "NumPy"

    def __init__(self) -> None:
        self._numpy = importlib.import_module("numpy")
        # Only the versioned form can export a read-only array.
        version = tuple(map(int, self._numpy.__version__.split(".")[:2]))
        self._options = {"max_version": (1, 0)} if version >= (2, 1) else {}
        self.library = _native.Library(self._export, None, None)

    def _export(self, array: Any) -> object:
        if type(array) is not self._numpy.ndarray and hasattr(array, "mask"):
            raise Error("a masked array is not supported: pass its data and its mask apart")
        try:
            return array.__dlpack__(**self._options)
        except BufferError as error:
            raise Error(f"NumPy cannot lend this array of dtype {array.dtype}: {error}") from None

    def allocator(self, device: str, layout: Layout) -> Allocator:
        shape, dtype, strides = _in_bytes(layout)
        return self._numpy.ndarray, (shape, dtype, None, 0, strides if all(shape) and shape else None)


class _CuPy(Host):
    name = "CuPy"

    def __init__(self) -> None:
        self._cupy = importlib.import_module("cupy")
        # We queue on CuPy's current stream, so the export has nothing to wait for.
        self.library = _native.Library(lambda array: array.__dlpack__(stream=-1), self._stream, None)

    def _stream(self, ordinal: int) -> int:
        return int(self._cupy.cuda.get_current_stream(ordinal).ptr)

    def _empty(self, device: Any, shape: Any, dtype: Any, strides: tuple[int, ...]) -> object:
        with device:
            dense = self._cupy.empty(shape, dtype)
            if dense.strides == strides or not dense.size:
                return dense
            return self._cupy.ndarray(shape, dtype, dense.data, strides)

    def allocator(self, device: str, layout: Layout) -> Allocator:
        return self._empty, (self._cupy.cuda.Device(_ordinal(device)), *_in_bytes(layout))


class _Jax(Host):
    """JAX tells nobody its stream, so a call waits for its inputs, and then for its own kernels."""

    name = "JAX"

    def __init__(self) -> None:
        self._jax = importlib.import_module("jax")
        self._wide = (self._jax if hasattr(self._jax, "enable_x64") else self._jax.experimental).enable_x64
        self.library = _native.Library(self._export, None, None)

    def _export(self, array: Any) -> object:
        if isinstance(array, self._jax.core.Tracer):
            raise Error("a fused function cannot run under `jax.jit`, `jax.grad` or `jax.vmap`")
        return array.block_until_ready().__dlpack__()

    def _zeros(self, shape: Any, dtype: str, device: Any) -> object:
        # JAX has no uninitialised array. Nothing else has this one before the kernel has written it.
        with self._wide(True):
            return self._jax.numpy.zeros(shape, dtype, device=device)

    def allocator(self, device: str, layout: Layout) -> Allocator:
        if device == "cpu":
            place = self._jax.local_devices(backend="cpu")[0]
        else:
            gpus = self._jax.local_devices(backend="gpu")
            place = next(gpu for gpu in gpus if gpu.local_hardware_id == _ordinal(device))
        return self._zeros, (layout[1], DType[layout[0]].value, place)

    def run(self, program: Program, inputs: Sequence[Any], out: Sequence[Any] | None) -> Any:
        if out is not None and any(array is not None for array in out):
            raise Error("JAX's arrays cannot be changed, so `out` is refused")
        return program.launch(self, inputs, out)


def _torch() -> Host:
    from ._torch import TORCH

    return TORCH


numpy_host = functools.cache(_NumPy)

# A library's module, its class of arrays, and its host. None is imported unless the user has done so.
_LIBRARIES: list[tuple[str, str, Callable[[], Host]]] = [
    ("torch", "Tensor", _torch),
    ("numpy", "ndarray", numpy_host),
    ("cupy", "ndarray", functools.cache(_CuPy)),
    ("jax", "Array", functools.cache(_Jax)),
]

# The classes of arrays that have been seen.
HOSTS: dict[type, Host] = {}


def host_of(value: object) -> Host | None:
    """The library of an array, or None for any other value."""
    if host := HOSTS.get(type(value)):
        return host
    if not hasattr(type(value), "__dlpack__"):
        return None
    for module, cls, make in _LIBRARIES:
        if module in sys.modules and isinstance(value, getattr(sys.modules[module], cls)):
            return HOSTS.setdefault(type(value), make())
    raise Error(
        f"a `{type(value).__name__}` is not an array of NumPy, PyTorch, CuPy or JAX: "
        "the `from_dlpack` of any of them converts it with no copy"
    )


def common_host(values: Sequence[object]) -> Host:
    """The one library of these arrays. With none, results are NumPy's."""
    hosts = {host for value in values if (host := host_of(value))}
    if len(hosts) > 1:
        names = " and ".join(sorted(host.name for host in hosts))
        raise Error(f"the arrays must be of one library, but are of {names}")
    return hosts.pop() if hosts else numpy_host()
