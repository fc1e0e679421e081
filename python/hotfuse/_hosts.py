"""The array libraries: how to read their arrays, allocate new ones and find their stream."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from . import _native
from ._dtype import DType
from ._native import Error

if TYPE_CHECKING:
    from ._native import Allocator, Layout
    from ._tracing.reads import Reads
    from ._tracing.recorder import Recorder

_NOT_IN_NUMPY = ("bf16", "f8e4m3", "f8e5m2", "f8e8m0")


class Unseen(Error):
    """Kernels cannot read a call's tensors, or a tracer or a transform would not see them run.

    A call that hears of it runs the body on those very tensors.
    """

    def __init__(self, where: str) -> None:
        super().__init__(f"a fused function cannot run {where}")
        self.where = where


class Host:
    """One array library."""

    name: str
    array_class: type
    library: _native.Library
    # Whether its arrays can be changed in place, and whether they can be laid out otherwise than row-major.
    has_updates = has_strides = True
    # Whether one element of an array is a copy that cannot be changed, and not a view.
    has_scalars = False
    # Whether a recorder is told of each read of its arrays, even of those that are not arguments.
    sees_every_read = False

    def recorder(self, reads: Reads) -> Recorder:
        """What records a body that works on its arrays."""
        from ._tracing.arrays import ArrayRecorder

        return ArrayRecorder(self, reads)

    def beside(self, array: Any) -> Host:
        """The host that puts results where this array is."""
        return self

    def require_own(self, array: Any) -> None:
        """Raises unless an array can be an input."""
        if not isinstance(array, self.array_class):
            raise _mixed({self, host_of(array) or self})

    def answers(self, array: Any) -> dict[str, object]:
        """The facts about an array that a trace depends on, besides class and layout, by attribute."""
        return {}

    def same_contents(self, array: Any) -> Callable[[Any], bool] | None:
        """What tells whether an array has the elements that this one has now."""
        contents = array.shape, array.dtype, array.tobytes()
        return lambda other: (other.shape, other.dtype, other.tobytes()) == contents

    def dtype(self, dtype: DType) -> Any:
        """Its own dtype for one of ours, if it has one."""
        return dtype if dtype.name in _NOT_IN_NUMPY else sys.modules["numpy"].dtype(dtype.value)

    def keys(self) -> tuple[Any, Callable[[], Any]]:
        """An i64 with no axes, and what draws such a key from the library's generator."""
        raise Error(
            f"on {self.name}'s arrays, a random draw needs a `key`: pass an integer array with no axes"
        )

    def allocator(self, device: str, layout: Layout) -> Allocator:
        """A function and its arguments, which give an uninitialised array."""
        raise NotImplementedError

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
    if name in _NOT_IN_NUMPY:
        raise Error(f"NumPy and CuPy have no {name}: cast the output to another dtype")
    dtype = numpy_host().dtype(DType[name])
    return shape, dtype, tuple(stride * dtype.itemsize for stride in strides or ())


class _NumPy(Host):
    name = "NumPy"
    has_scalars = True

    def __init__(self) -> None:
        self._numpy = importlib.import_module("numpy")
        self.array_class = self._numpy.ndarray
        # Only the versioned form can export a read-only array.
        version = tuple(map(int, self._numpy.__version__.split(".")[:2]))
        self._options = {"max_version": (1, 0)} if version >= (2, 1) else {}
        self.library = _native.Library(self._export, None, None)

    def keys(self) -> tuple[Any, Callable[[], Any]]:
        numpy = self._numpy
        return numpy.zeros((), "int64"), lambda: numpy.random.randint(1 << 63, size=(), dtype="int64")

    def require_own(self, array: Any) -> None:
        super().require_own(array)
        cls = type(array)
        if hasattr(array, "mask"):
            raise Error("a masked array is not supported: pass its data and its mask apart")
        if any(
            getattr(cls, name) is not getattr(self.array_class, name)
            for name in ["__mul__", "__array_ufunc__"]
        ):
            raise Error(f"a `{cls.__name__}` has operations of its own: pass `numpy.asarray` of it")

    def _export(self, array: Any) -> object:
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
        self.array_class = self._cupy.ndarray
        self.library = _native.Library(self._export, self._stream, None, owner=lambda array: array.device.id)

    def _export(self, array: Any) -> object:
        if not array.flags.c_contiguous and any(stride % array.itemsize for stride in array.strides):
            raise Error(
                f"the strides {array.strides} are not multiples of an element's {array.itemsize} bytes"
            )
        try:
            # We queue on CuPy's current stream, so the export has nothing to wait for.
            return array.__dlpack__(stream=-1)
        except (BufferError, ValueError) as error:
            raise Error(f"CuPy cannot lend this array of dtype {array.dtype}: {error}") from None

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
    has_updates = has_strides = False

    def __init__(self, sharding: Any = None) -> None:
        self._jax = importlib.import_module("jax")
        self._wide = (self._jax if hasattr(self._jax, "enable_x64") else self._jax.experimental).enable_x64
        self._sharding = sharding
        self.array_class = self._jax.Array
        self.library = _native.Library(lambda array: array.block_until_ready().__dlpack__(), None, None)

    def beside(self, array: Any) -> Host:
        self._require_data(array)
        return _jax_on(
            self._jax.sharding.SingleDeviceSharding(*array.devices(), memory_kind=array.sharding.memory_kind)
        )

    def _require_data(self, array: Any) -> None:
        if isinstance(array, self._jax.core.Tracer):
            raise Error("a fused function cannot run under `jax.jit`, `jax.grad` or `jax.vmap`")
        if len(array.devices()) > 1:
            raise Error(f"an array that is spread over {len(array.devices())} devices is not supported")

    def require_own(self, array: Any) -> None:
        super().require_own(array)
        if self.beside(array) is not self:
            raise Error(f"the arrays must be on one device, but are on {self._sharding} and {array.sharding}")

    def answers(self, array: Any) -> dict[str, object]:
        return {"sharding": array.sharding}

    def same_contents(self, array: Any) -> Callable[[Any], bool] | None:
        reference = weakref.ref(array)
        return lambda other: other is reference()

    def dtype(self, dtype: DType) -> Any:
        return self._jax.numpy.dtype(dtype.value)

    def _zeros(self, shape: Any, dtype: str) -> object:
        # JAX has no uninitialised array. Nothing else has this one before the kernel has written it.
        with self._wide(True), self._jax.ensure_compile_time_eval():
            return self._jax.numpy.zeros(shape, dtype, device=self._sharding)

    def allocator(self, device: str, layout: Layout) -> Allocator:
        return self._zeros, (layout[1], DType[layout[0]].value)


_jax_on = functools.cache(_Jax)


def torch_host() -> Host:
    """PyTorch, which must be imported already."""
    from ._torch.host import TORCH

    return TORCH


numpy_host = functools.cache(_NumPy)

# A library's module, its class of arrays, and its host. None is imported unless the user has done so.
_LIBRARIES: list[tuple[str, str, Callable[[], Host]]] = [
    ("torch", "Tensor", torch_host),
    ("numpy", "ndarray", numpy_host),
    ("cupy", "ndarray", functools.cache(_CuPy)),
    ("jax", "Array", _jax_on),
]

# The classes of arrays that have been seen.
_HOSTS: dict[type, Host] = {}


def host_of(value: object) -> Host | None:
    """The library of an array, or None for any other value."""
    if host := _HOSTS.get(type(value)):
        return host
    if not hasattr(type(value), "__dlpack__"):
        return None
    for module, cls, make in _LIBRARIES:
        if module in sys.modules and isinstance(value, getattr(sys.modules[module], cls)):
            return _HOSTS.setdefault(type(value), make())
    raise Error(
        f"a `{type(value).__name__}` is not an array of NumPy, PyTorch, CuPy or JAX: "
        "the `from_dlpack` of any of them converts it with no copy"
    )


def _mixed(hosts: set[Host]) -> Error:
    names = " and ".join(sorted(host.name for host in hosts))
    return Error(f"the arrays must be of one library, but are of {names}")


def common_host(arrays: Sequence[object]) -> Host:
    """The one library of these arrays. With none, results are NumPy's."""
    hosts = {host for array in arrays if (host := host_of(array))}
    if len(hosts) > 1:
        raise _mixed(hosts)
    return hosts.pop().beside(arrays[0]) if hosts else numpy_host()
