"""The array libraries: how to read their arrays, allocate new ones and find their stream."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

from . import _native
from ._dtype import DType
from ._native import Error

if TYPE_CHECKING:
    from ._native import Allocator, Layout, Miss
    from ._tracing.promotion import Type, Typed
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
    # The engine's reader of its arrays, or for arrays with no memory, what only has its `describe`.
    library: Any
    # Whether its arrays can be changed in place, and whether they can be laid out otherwise than row-major.
    has_updates = has_strides = True
    # Whether one element of an array is a copy that cannot be changed, and not a view.
    has_scalars = False
    # Whether a recorder is told of each read of its arrays, even of those that are not arguments.
    sees_every_read = False
    # Whether its operations take NumPy's arrays beside its own.
    takes_numpy = False

    def here(self) -> Host:
        """The host for a call that this thread makes now, with no `out`."""
        return self

    def recorder(self, reads: Reads) -> Recorder:
        """What records a body that works on its arrays."""
        from ._tracing.array_recorder import ArrayRecorder

        return ArrayRecorder(self, reads)

    def dispatcher(self, miss: Miss) -> Callable[..., Any]:
        """What takes a call's inputs, and runs or gives what `miss` has for their layouts."""
        if isinstance(self.library, _native.Library):
            return _native.Dispatcher(self.library, miss, None)

        def find(*inputs: Any) -> object:
            kind, layouts = self.library.describe(inputs)
            return miss(kind, layouts, [], None)

        return find

    def class_shown_to(self, asker: FrameType) -> type:
        """What `isinstance` takes a stand-in for, when this code asks."""
        return self.array_class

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

    def promoted(self, name: str, types: Sequence[Type]) -> Typed | None:
        """The type in which it computes one of Python's operators. None leaves that to the engine."""
        from ._tracing.promotion import Typed, by_trial

        if any(isinstance(each, Typed) and each.dtype.name in _NOT_IN_NUMPY for each in types):
            return None
        return by_trial(sys.modules[self.name.lower()], name, types)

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


def _jax_host() -> Host:
    from ._jax.host import JAX

    return JAX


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
    ("jax", "Array", _jax_host),
]

# The classes of arrays that have been seen.
_HOSTS: dict[type, Host] = {}


def is_array_class(cls: type) -> bool:
    """Whether instances are arrays, of any library. JAX's random keys alone cannot be exported."""
    return hasattr(cls, "__dlpack__") or cls.__name__ == "PRNGKeyArray"


def host_of(value: object) -> Host | None:
    """The library of an array, or None for any other value."""
    if host := _HOSTS.get(type(value)):
        return host
    if not is_array_class(type(value)):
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
    if any(host.takes_numpy for host in hosts):
        hosts.discard(numpy_host())
    if len(hosts) > 1:
        raise _mixed(hosts)
    return hosts.pop() if hosts else numpy_host()
