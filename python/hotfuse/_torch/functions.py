"""Sees each function, method and attribute of PyTorch's that a body uses, before autograd does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .. import _operations as hf
from .._body import Outcome, instances, replace
from .._dtype import DType
from .._expr import WITH_INDICES, refuse_value
from .._native import Error
from .._tracing.scalars import Number
from . import eager, foreach, indexing, overlap
from .eager import Like
from .host import DTYPES
from .lowerings import without_placement
from .rewritten import REWRITTEN
from .spellings import BY_INDEX, all_keywords, out_of_place, target_of
from .tensor import Traced, likes_of

if TYPE_CHECKING:
    from .recorder import TorchRecorder

_VALUES = {"tolist", "numpy", "__array__", "__dlpack__", "__reduce_ex__", "__deepcopy__", "apply_", "map_"}
_MEMORY = {"data_ptr", "const_data_ptr", "untyped_storage", "storage", "is_set_to", "is_pinned", "is_shared"}
_MEMORY |= {"__cuda_array_interface__", "share_memory_"}
# A stand-in for an input would give answers of its own.
_HISTORY = {"storage_offset", "_base", "_is_view", "_version", "is_inference", "retains_grad"}
_HOOKS = {"register_hook", "register_post_accumulate_grad_hook", "retain_grad", "backward"}
_FILLS = {"__setitem__", "fill_", "masked_fill_"}
_HALVES = (torch.float16, torch.bfloat16)
_RESULT_CLASSES = {name: getattr(torch.return_types, name) for name in WITH_INDICES}


class Functions(TorchFunctionMode):
    """Turns real tensors into inputs, and records the functions that the engine has."""

    def __init__(self, recorder: TorchRecorder) -> None:
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        return self.call(function, args, all_keywords(function, args, kwargs or {}))

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """One call, during which this mode is off."""
        lift = self._recorder.lift
        given = {id(lift(each)): each for each in instances((args, kwargs), Tensor)}
        if any(type(each) is not Traced for each in given.values()):
            args, kwargs = replace((args, kwargs), Tensor, lift)
        if DType in map(type, [*args, *kwargs.values()]):
            self._recorder.note_own_operation()
            args, kwargs = replace((args, kwargs), DType, self._recorder.host.dtype)
        with self._recorder.inlining(), self._recorder.without_users_hooks():
            result = self._lifted(function, args, kwargs)
        # The user's own tensor stays where it is, as after `self.weight -= step`.
        return given.get(id(result), result)

    def _lifted(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = getattr(function, "__name__", "")
        if name.startswith(foreach.PREFIX):
            results = foreach.loop(self._lifted, name, args, kwargs)
            if results is not NotImplemented:
                return results
        if function is torch.autograd.backward:
            raise Error("`torch.autograd.backward` is not supported inside a fused function")
        if function is torch.autograd.grad:
            self._check_gradient(args[1])
        if function in (torch.tensor, torch.as_tensor) and isinstance(args[0], list | tuple):
            for each in instances(args[0], Traced):
                refuse_value(each)
        if args and type(args[0]) is Traced:
            is_attribute = name in ("__get__", "__set__", "__delete__")
            attribute = getattr(function.__self__, "__name__", "") if is_attribute else name
            if (name, attribute) == ("__get__", "grad") and args[0]._slot:
                return self._recorder.reads.attribute(args[0]._slot, "grad")
            self._check_question(name, attribute, args[0])
            self._recorder.has_new_leaves |= name != "__get__" and attribute.startswith("requires_grad")
        if name in ("__getitem__", "__setitem__"):
            args = (*indexing.without_positions(self._recorder, *args[:2]), *args[2:])
        if name == "select" and len(args) == 3 and indexing.is_position(args[2]):
            args = (*args[:2], indexing.token_for(self._recorder, args[2]))
        if isinstance(out := kwargs.get("out"), Traced):
            others = {k: v for k, v in kwargs.items() if k != "out"}
            if name in BY_INDEX and out._place.buffer in [
                x._place.buffer for x in instances((args, others), Traced)
            ]:
                raise Error(f"the `out` of `{name}` cannot share memory with what it reads")
            return _into(out, self._lifted(function, args, others))
        has_numbers = bool(instances((args, kwargs), Number))
        # With constants alone, PyTorch's own node for an update in place will do.
        plain = out_of_place(function) if has_numbers else None
        is_update = plain or kwargs.get("inplace")
        if (target := target_of(plain or function, args, kwargs)) and (has_numbers or not is_update):
            pure = kwargs | {"inplace": False} if "inplace" in kwargs else kwargs
            result = self._as_one_step(target, plain or function, args, pure)
            if result is not None and is_update:
                # An update in place has rules of its own for dtypes and shapes.
                eager.results(function, *likes_of((args, kwargs)))
                overlap.require_apart(function, args, kwargs)
                return args[0].copy_(result)
            if result is not None:
                return result
        if name == "__setitem__" and type(args[2]) is Number:
            args = (*args[:2], hf.full([], args[2], dtype=args[0].dtype))
        if name in _FILLS and args and not args[0].is_floating_point():
            # Integers have no gradient, though eager forgets that when it fills them from a 0-d tensor.
            args, kwargs = replace((args, kwargs), Traced, lambda x: x.detach() if x.requires_grad else x)
        if has_numbers:
            args, kwargs = replace((args, kwargs), Number, Number.ask)
        if function in REWRITTEN and (result := _rewritten(function, args, kwargs)) is not NotImplemented:
            return result
        if function is Tensor.masked_scatter_:
            eager.results(function, *likes_of((args, kwargs)))
            overlap.require_apart(function, args, kwargs)
            return args[0].copy_(self._lifted(Tensor.masked_scatter, args, kwargs))
        is_fill = name in ("index_fill", "index_fill_")
        if is_fill and (result := indexing.index_fill(*args, **kwargs)) is not NotImplemented:
            whole = args[0] if args else kwargs["input"]
            return (whole if name.endswith("_") else whole.clone()).copy_(result)
        # PyTorch's own goes by the layout in memory.
        is_diagonal = name == "fill_diagonal_" and len(args) == 2 and not kwargs.get("wrap")
        if is_diagonal and args[0].ndim == 2 and type(args[1]) in (bool, int, float):
            args[0].diagonal().fill_(args[1])
            return args[0]
        return function(*args, **kwargs)

    def _check_gradient(self, sources: Sequence[Any]) -> None:
        inputs = self._recorder.starts
        has_history = [each.traced for each in inputs if not self._recorder.history(each.real)[1]]
        for source in sources:
            if any(source is each.traced for each in inputs) and any(x is not source for x in has_history):
                raise Error(
                    "`torch.autograd.grad` by an argument cannot see whether another argument was computed "
                    "from it: differentiate by a `clone()` of it, or call it outside the fused function"
                )

    def _check_question(self, name: str, attribute: str, tensor: Traced) -> None:
        if attribute in _VALUES:
            refuse_value(tensor)
        is_history = attribute in _HISTORY and self._recorder.input_at(tensor._place.buffer) is not None
        if attribute in _MEMORY or is_history:
            raise Error(
                f"`{attribute}` of a tensor is not known while tracing: ask outside the fused function"
            )
        if attribute in _HOOKS:
            raise Error(f"`{attribute}` is not supported inside a fused function")
        if name in ("__set__", "__delete__") and (attribute == "data" or tensor._slot):
            raise Error(f"a fused function cannot set a tensor's `{attribute}`: use an update in place")

    def _as_one_step(
        self, target: Callable[..., Any], function: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """A call as one operation of the engine, or None unless that gives what PyTorch does."""
        recorder, ours = self._recorder, without_placement(kwargs)
        try:
            proposal = recorder.recording.propose(recorder.step(target, args, ours))
        except (Error, TypeError):
            return None
        layouts = [each.layout for each in instances(proposal.outcome, Outcome)]
        given, named = likes_of((args, kwargs), tracks=torch.is_grad_enabled())
        found = eager.results(function, given, named, [shape for _, shape, _ in layouts])
        likes = instances(found, Like)
        if (
            isinstance(found, Like)
            and found.dtype in _HALVES
            and [dtype for dtype, _, _ in layouts] == ["f32"]
        ):
            # A lowering may leave the last rounding to us.
            proposal = recorder.recording.propose(proposal.step._replace(dtype=DTYPES[found.dtype].name))
        elif [DTYPES.get(like.dtype) for like in likes] != [DType[dtype] for dtype, _, _ in layouts]:
            return None
        if not likes or any(like.is_alias for like in likes):
            return None
        recorder.limit(function, args, kwargs)
        operands = recorder.operands(args, ours) if any(like.requires_grad for like in likes) else ()
        results = recorder.whole(proposal, likes, operands)
        return results if isinstance(found, Like) else _RESULT_CLASSES.get(function.__name__, tuple)(results)


def _rewritten(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Half types are computed in f32. Eager decides what is refused, and the dtype and the strides."""
    given, named = likes_of((args, kwargs), tracks=torch.is_grad_enabled())
    like = eager.results(function, given, named)
    args, kwargs = replace((args, kwargs), Tensor, lambda x: x.float() if x.dtype in _HALVES else x)
    with torch._C._DisableAutocast():
        value = REWRITTEN[function](*args, **kwargs)
    if value is NotImplemented:
        return value
    strides = eager.results(function, given, named, [value.shape]).strides_at(value.shape)
    return value.new_empty_strided(value.shape, strides, dtype=like.dtype).copy_(value)


def _into(out: Any, result: Any) -> Any:
    if (out.shape, out.dtype) != (result.shape, result.dtype) or result.requires_grad:
        raise Error("inside a fused function, `out=` must have its result's shape and dtype, and no gradient")
    return out.copy_(result)
