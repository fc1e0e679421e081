"""Which of PyTorch's functions are operations of the engine, with the same arguments."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from .. import _native
from .. import _operations as hf
from .._body import instances, replace
from .._dtype import DType
from .._expr import ACTIVE, OUTSIDE, Expr, operate
from .._native import Error
from .eager import Like, as_eager, overflow
from .lowerings import LOWERINGS
from .lowerings.table import unchecked

aten = torch.ops.aten

Target = Callable[..., Any]

# Their results may be in an argument's memory, or need no gradient of ours. Eager cannot be asked about
# `repeat_interleave`, since the zeros that stand in for its counts would fail an assertion on a GPU.
_LEFT_TO_ATEN = """reshape permute transpose squeeze unsqueeze flatten unflatten narrow expand chunk split
detach zeros ones zeros_like ones_like arange cast grad repeat_interleave"""
# Eager is asked about each of these only as ATen's operation, which says that it uses a generator.
DRAWS = "rand randn randint rand_like randn_like randint_like bernoulli dropout"
# Autograd has refusals of its own for these, as for a sparse gradient, and none may write over what it reads.
_INDEXED = """embedding gather take take_along_dim index_select scatter scatter_add scatter_reduce index_add
index_reduce index_copy index_fill index_put"""
BY_INDEX = frozenset(_INDEXED.split())
_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift eq ne lt le gt ge"
_NARROW = (torch.uint8, torch.int8, torch.int16, torch.int32)


def _reflected(name: str, right: Any, left: Any) -> Any:
    return operate(name, left, right)


def _with_indices(name: str, *args: Any, **kwargs: Any) -> Any:
    return hf.named(name)(*args, **kwargs | {"return_indices": True})


def _filled(x: Any, value: Any) -> Any:
    return hf.full_like(x, unchecked(value, x.dtype))


@functools.cache
def _table() -> dict[Any, tuple[Target, bool]]:
    """For each function its target, and whether that agrees on every positional argument or only on two."""
    table: dict[Any, tuple[Target, bool]] = {}

    def enter(name: str, target: Target, holders: Sequence[Any], agrees: bool = True) -> None:
        table.update({getattr(each, name): (target, agrees) for each in holders if hasattr(each, name)})

    tensors = [torch.Tensor, torch._C.TensorBase]
    for name in {name for name, _, _ in _native.operations()} - {*_LEFT_TO_ATEN.split(), *DRAWS.split()}:
        enter(name, hf.named(name), [torch, *tensors * (name != "where")], not hasattr(F, name))
        enter(name, hf.named(name), [F])
    for name in _OPERATORS.split():
        enter(f"__{name}__", functools.partial(operate, name), tensors)
        # PyTorch multiplies by the reciprocal.
        enter(f"__r{name}__", functools.partial(_reflected, name), tensors * (name != "truediv"))
    for name in ["max_pool1d", "max_pool2d", "max_pool3d"]:
        enter(f"{name}_with_indices", functools.partial(_with_indices, name), [F])
    for name in ["addcmul", "addcdiv", "clamp", "clamp_min", "clamp_max"]:
        enter(name, LOWERINGS[getattr(aten, name).default], [torch, *tensors])
    enter("clip", LOWERINGS[aten.clamp.default], [torch, *tensors])
    enter("embedding", LOWERINGS[aten.embedding.default], [torch])
    enter("fill", _filled, [torch])
    return table


def target_of(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Target | None:
    """The engine's operation for a call, if it has one that does all that the call does."""
    target, agrees = _table().get(function, (None, False))
    if function is F.batch_norm and kwargs.get("training") and args[1] is not None:
        return None  # Ours leaves the running statistics as they are.
    is_tracked = torch.is_grad_enabled() and any(
        x.requires_grad for x in instances((args, kwargs), torch.Tensor)
    )
    if target and is_tracked and function.__name__ in BY_INDEX:
        return None
    if target and is_tracked and function.__name__.startswith(("clamp", "clip")) and not _clamps_as_we_do():
        return None
    if target and _reads_bounds(function.__name__, args, kwargs) and _ignores_far_bounds():
        target = functools.partial(_with_near_bounds, target, *_range_of(args[0].dtype))
    return target if agrees or len(args) <= 2 else None


def _reads_bounds(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether a call bounds integers by a 0-d tensor of integers, which eager takes as a number."""
    if (
        name not in ("clamp", "clip", "hardtanh")
        or not args
        or getattr(args[0], "dtype", None) not in _NARROW
    ):
        return False
    bounds = [*args[1:], *kwargs.values()]
    is_mixed = name == "hardtanh" or any(type(bound) is int for bound in bounds)
    return is_mixed and any(not bound.is_floating_point() for bound in instances(bounds, torch.Tensor))


def _range_of(dtype: torch.dtype) -> tuple[int, int]:
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max


@functools.cache
def _ignores_far_bounds() -> bool:
    """Whether a bound that no integer of the dtype can pass is taken. Older releases raise."""
    like = Like(torch.uint8, (2,), (1,), torch.device("cpu"))
    return overflow(torch.clamp, (like, 0, 256), {}) is None


def _with_near_bounds(target: Target, low: int, high: int, x: Any, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = replace((args, kwargs), Expr, lambda bound: hf.clamp(hf.cast(bound, DType.i64), low, high))
    return target(x, *args, **kwargs)


@functools.cache
def _clamps_as_we_do() -> bool:
    """Whether `clamp` passes the gradient at a bound, which depends on PyTorch's release."""
    with as_eager():
        x = torch.zeros((), device="cpu", requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(torch.detach, torch.detach):
            return bool(torch.autograd.grad(x.clamp(min=0), x)[0])


def out_of_place(function: Any) -> Any:
    """For a method that works in place, the function that gives the same as a new tensor."""
    name = getattr(function, "__name__", "")
    if getattr(torch.Tensor, name, None) is not function:
        return None
    plain = f"__{name[3:]}" if name.startswith("__i") else name[:-1] if name.endswith("_") else ""
    found = getattr(torch.Tensor, plain, None) or getattr(torch, plain, None)
    return found if found in _table() else None


def all_keywords(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of a call that `__torch_function__` is told of.

    A function that PyTorch has written in Python passes its arguments on by hand, and some forget one.
    """
    frame: types.FrameType | None = sys._getframe()
    code = function.__code__ if type(function) is types.FunctionType else None
    for _ in range(6 if code else 0):
        if frame is None or (frame := frame.f_back) is None or frame.f_code is code:
            break
    if code is None or frame is None or frame.f_code is not code:
        return dict(kwargs)
    names = code.co_varnames[len(args) : code.co_argcount + code.co_kwonlyargcount]
    given = frame.f_locals
    return {name: given[name] for name in names if given.get(name) is not None} | dict(kwargs)


def torch_function(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A call of PyTorch's on a run-time number, or on the array of another library."""
    if (recorder := ACTIVE.recorder) is None:
        raise Error(OUTSIDE)
    kwargs = all_keywords(function, args, kwargs)
    if functions := getattr(recorder, "functions", None):
        return functions.call(function, args, kwargs)
    name = function.__name__
    target, agrees = _table().get(function, (hf.named(name), True))
    if not agrees and len(args) > 2:
        raise Error(f"`torch.{name}` orders its arguments otherwise than hotfuse: use `hotfuse.{name}`")
    return target(*args, **kwargs)
