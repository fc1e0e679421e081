"""Asks PyTorch's own kernel what it makes of some arguments: whether it takes them, and what it gives.

Fake tensors only imitate that, and differ in strides, in dtypes and in what they refuse. The kernel itself
runs on tensors that are laid out like the real ones, and that are small unless the operation then refuses
them.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .._body import instances, replace
from .._errors import also_ours

# Extents up to this stay as they are.
_SMALL = 8
# In a list, an integer above this is taken for an extent even if no tensor has it.
_SURELY_AN_EXTENT = 64
_MOST_ANSWERS = 1024
_SIGNS_OF_OVERFLOW = ("without overflow", "must be in range", "outside the representable range")


class Like(NamedTuple):
    """All of a tensor but its elements."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: torch.device
    requires_grad: bool = False
    # For a result, whether it is in an argument's memory.
    is_alias: bool = False
    # What an argument is filled with, where that matters.
    value: Any = None

    @classmethod
    def of(cls, tensor: torch.Tensor, requires_grad: bool = False, is_alias: bool = False) -> Like:
        """The description of a tensor."""
        return cls(tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.device, requires_grad, is_alias)

    def strides_at(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        """The strides of a dense tensor of this shape whose axes are in the same order."""
        if all(type(extent) is int for extent in shape) and tuple(shape) == self.shape:
            return self.strides
        spans = {axis: self.strides[axis] * extent for axis, extent in enumerate(self.shape) if extent > 1}
        return tuple(math.prod(shape[n] for n in spans if spans[n] <= stride) for stride in self.strides)


_answers: dict[tuple[Any, ...], Any] = {}


def results(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], shapes: Sequence[Any] = ()
) -> Any:
    """What a function gives, with a `Like` for each tensor. It raises the function's refusal.

    The extents may be smaller than the real ones. If `shapes` has those of the results, the same are above 1.
    """
    real = replace((tuple(args), dict(kwargs)), torch.Size, tuple)
    for arguments in _smaller(function, real):
        with contextlib.suppress(Exception):
            answer = _answer(function, arguments)
            pairs = zip([answer] if isinstance(answer, Like) else answer, shapes, strict=False)
            if all(_is_alike(like.shape, shape) for like, shape in pairs if like):
                return answer
    try:
        return _answer(function, real)
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        raise refusal(error) from None


def overflow(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Exception | None:
    """The function's error, if it is that a number does not fit a dtype."""
    real = replace((tuple(args), dict(kwargs)), torch.Size, tuple)
    for arguments in [*_smaller(function, real), real]:
        try:
            _answer(function, arguments)
            break
        except (RuntimeError, ValueError, IndexError, TypeError) as error:
            if any(sign in str(error) for sign in _SIGNS_OF_OVERFLOW):
                return error
    return None


def refusal(error: Exception) -> Exception:
    """PyTorch's error as ours, which can still be caught by its own class."""
    cls: Any = type(error)
    return also_ours(cls)(str(error))


def overlaps(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether two elements may share an address."""
    reach = 0
    for stride, extent in sorted(zip(strides, shape, strict=True)):
        if extent > 1 and stride <= reach and all(shape):
            return True
        reach += stride * (extent - 1)
    return False


def _is_alike(small: Sequence[int], real: Sequence[int] | None) -> bool:
    # A kernel may give an empty vector for a result that it does not need on this device.
    return real is None or tuple(small) == (0,) or [min(n, 2) for n in small] == [min(n, 2) for n in real]


def _smaller(function: Callable[..., Any], arguments: Any) -> Iterator[Any]:
    """The same call with smaller extents: first only in tensors and lists, and then wherever they stand."""
    likes = instances(arguments, Like)
    values = [*arguments[0], *arguments[1].values()]
    listed = [n for each in values if type(each) in (list, tuple) for n in each if type(n) is int]
    extents = {n for like in likes for n in like.shape if n > _SMALL} | {
        n for n in listed if n > _SURELY_AN_EXTENT
    }
    if not extents:
        return
    # An integer that divides an extent, such as a number of groups, goes on doing so.
    divisors = [2, *(n for n in values if type(n) is int and n > 1 and n not in extents)]
    smaller, last = {}, _SMALL
    for extent in sorted(extents):
        step = math.lcm(*(n for n in divisors if extent % n == 0))
        smaller[extent] = last = min(extent, (last // step + 1) * step)
    products = {
        math.prod(like.shape[first:]): math.prod(smaller.get(n, n) for n in like.shape[first:])
        for like in likes
        for first in range(len(like.shape))
    }

    # Strides that a call spells out hold only for the extents beside them.
    names_strides = "strided" in getattr(function, "__name__", "")

    def shrunk(value: Any, integers: Mapping[int, int]) -> Any:
        if isinstance(value, Like):
            return _shrunk(value, smaller)
        if names_strides:
            return value
        if isinstance(value, list | tuple):
            return [shrunk(each, smaller) for each in value]
        return integers.get(value, value) if type(value) is int else value

    for integers in [{}, products | smaller]:
        yield (
            tuple(shrunk(each, integers) for each in arguments[0]),
            {key: shrunk(each, integers) for key, each in arguments[1].items()},
        )


def _shrunk(like: Like, smaller: Mapping[int, int]) -> Like:
    """With smaller extents, and strides that keep their order, their gaps and their ties."""
    shape = tuple(smaller.get(n, n) for n in like.shape)
    strides, reach, small_reach = {0: 0}, 1, 1
    for axis in sorted(range(len(shape)), key=lambda axis: like.strides[axis]):
        stride = like.strides[axis]
        if stride not in strides:
            overlapping = max(strides.values()) + 1
            strides[stride] = (
                small_reach if stride == reach else small_reach + 1 if stride > reach else overlapping
            )
        if stride * like.shape[axis] > reach and shape[axis] > 1:
            reach, small_reach = stride * like.shape[axis], strides[stride] * shape[axis]
    return like._replace(shape=shape, strides=tuple(strides[n] for n in like.strides))


def autocasts() -> tuple[torch.dtype | None, ...]:
    """The dtype that autocast has for the CPU and for a GPU, where it is on."""
    return tuple(
        torch.get_autocast_dtype(d) if torch.is_autocast_enabled(d) else None for d in ("cpu", "cuda")
    )


def _answer(function: Callable[..., Any], arguments: Any) -> Any:
    # Only a mode sets a default device.
    device = torch._C._len_torch_function_stack() and torch.get_default_device()
    key = function, repr(arguments), torch.get_default_dtype(), autocasts(), device
    if (answer := _answers.get(key)) is None:
        with as_eager(), _sparing_generators(function, arguments):
            try:
                answer = _run(function, arguments, torch.zeros)
            except RuntimeError as error:
                # Zeros are indices that are always in range, and divisors that never are.
                if "ZeroDivisionError" not in str(error):
                    raise
                answer = _run(function, arguments, torch.ones)
        if len(_answers) >= _MOST_ANSWERS:
            _answers.clear()
        _answers[key] = answer
    return answer


def draws(operation: object) -> bool:
    """Whether it is one of ATen's operations that use a generator."""
    return torch.Tag.nondeterministic_seeded in getattr(operation, "tags", ())


@contextlib.contextmanager
def _sparing_generators(function: Callable[..., Any], arguments: Any) -> Iterator[None]:
    """Takes back what a trial draws, so that the call which is traced has the same numbers as any other."""
    if not draws(function):
        yield
        return
    devices = [like.device for like in instances(arguments, Like)] + instances(arguments, torch.device)
    rewind = rewinder(devices)
    try:
        yield
    finally:
        rewind()


def rewinder(devices: Sequence[torch.device]) -> Callable[[], object]:
    """What puts the default generators of the CPU and of these devices back where they are now.

    A trace would take `fork_rng` for the body's own.
    """
    generators = [torch.default_generator]
    for device in {each for each in devices if each.type == "cuda"}:
        torch.cuda.init()
        index = torch.cuda.current_device() if device.index is None else device.index
        generators.append(torch.cuda.default_generators[index])
    states = [(generator, generator.get_state()) for generator in generators]
    return lambda: [generator.set_state(state) for generator, state in states]


@contextlib.contextmanager
def as_eager() -> Iterator[None]:
    """Leaves every tracer behind."""
    functionalize = torch._C.DispatchKeySet(torch._C.DispatchKey.Functionalize)
    with (
        torch._C._DisableTorchDispatch(),
        torch._C._DisablePythonDispatcher(),
        torch._C._ExcludeDispatchKeyGuard(functionalize),
        torch.autograd.graph.saved_tensors_hooks(lambda tensor: None, lambda nothing: nothing),
    ):
        yield


def _run(function: Callable[..., Any], arguments: Any, fill: Callable[..., torch.Tensor]) -> Any:
    memories: list[torch.Tensor] = []

    def made(like: Like) -> torch.Tensor:
        span = 1 + sum(
            max(extent - 1, 0) * stride for extent, stride in zip(like.shape, like.strides, strict=True)
        )
        memories.append(fill(span, dtype=like.dtype, device=like.device))
        if like.value is not None:
            memories[-1].fill_(like.value)
        return memories[-1].as_strided(like.shape, like.strides).requires_grad_(like.requires_grad)

    def described(result: torch.Tensor) -> Like:
        return Like.of(
            result,
            result.requires_grad,
            any(result.untyped_storage() is each.untyped_storage() for each in memories),
        )

    args, kwargs = replace(arguments, Like, made)
    return replace(function(*args, **kwargs), torch.Tensor, described)
