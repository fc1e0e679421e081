"""Sees each of ATen's operations that a body comes to, below autograd."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from .. import _native
from .. import _operations as hf
from .._body import Ref, instances, replace
from .._dtype import DType
from .._expr import Expr, own_dtype, refuse_value
from .._native import Error
from .._tracing.memory import Picked, Place
from .._tracing.trace import IndexedMaker
from .._views import Pick
from . import composed, eager, indexing, overlap
from .aten import VIEWERS, in_other_operations, without_update
from .composed import COMPOSED
from .eager import Like
from .lowerings import LOWERINGS, NEED_STRIDES, without_placement
from .lowerings.draws import NO_GENERATOR
from .tensor import Traced, likes_of

if TYPE_CHECKING:
    from .recorder import TorchRecorder

aten = torch.ops.aten

with torch.inference_mode(False), torch._C._DisableTorchDispatch():
    _NO = torch.zeros((), dtype=torch.bool, device="cpu")


class Operations(TorchDispatchMode):
    """Records views, updates in place, and the operations that have a lowering."""

    def __init__(self, recorder: TorchRecorder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder, self._is_copying = recorder, False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Dynamo is off while a body is traced, and saying so again would import it.
        return False

    @contextlib.contextmanager
    def on_top(self) -> Iterator[None]:
        """Takes this thread's operations. A mode's own `with` also sets flags that all threads share."""
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    def copy(self, operand: Any) -> Any:
        """A tensor with the present value and the gradient of another, which no later update changes."""
        if type(operand) is not Traced:
            return operand
        self._is_copying = True
        try:
            return operand.clone()
        finally:
            self._is_copying = False

    def __torch_dispatch__(self, operation: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        recorder = self._recorder
        with torch._C.DisableTorchFunction():
            if self._is_copying and operation is aten.clone.default:
                return Traced.like(Place(recorder.recording, recorder.read(args[0])), args[0])
            if operation is aten.lift_fresh.default:
                made = recorder.tensor(recorder.constant(args[0]), Like.of(args[0]))
                recorder.borrowed += [] if args[0].untyped_storage().resizable() else [made._place]
                return made
            if operation.namespace == "profiler":
                return operation(*args, **kwargs or {})
            # Anomaly detection looks for NaN in each gradient. It sees the real ones later.
            if operation is aten._is_any_true.default and torch.is_anomaly_enabled():
                return _NO
            if args and args[0] is _NO:
                return False
            return self._lifted(operation, *replace((args, kwargs or {}), Tensor, recorder.lift))

    def _lifted(self, operation: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if (made := self._by_values(operation, args, kwargs)) is not None:
            return made
        if operation in VIEWERS:
            return self._views(operation, args, kwargs)
        if kwargs.get("generator") is not None:
            raise Error(NO_GENERATOR)
        if operation in LOWERINGS and not operation._schema.is_mutable:
            return self._lowered(operation, operation, args, kwargs)
        plain = without_update(operation)
        if plain in VIEWERS:
            place = self._views(plain, args, kwargs)._place
            with torch._C._DisableTorchDispatch():
                operation(*args, **kwargs)
            args[0]._place = place
            return args[0]
        if plain:
            overlap.require_apart(operation, args, kwargs)
        if plain in LOWERINGS:
            new = self._lowered(operation, plain, args, kwargs)._place.read()
            args[0]._place.write(new, is_disjoint=not self._recorder.overlaps_itself(args[0]))
            return args[0]
        if (operation in COMPOSED or plain in COMPOSED) and (made := self._composed(operation, args, kwargs)):
            return made[0] if len(made) == 1 else made
        if rewrite := in_other_operations(operation):
            with self.on_top():
                return rewrite(*args, **kwargs)
        _refuse(operation, args)

    def _by_values(self, operation: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The result of one of the operations that `indexing` gives another meaning, or else None."""
        recording = self._recorder.recording
        if operation is aten.select.int and (at := indexing.position_for(recording, args[2])) is not None:
            return self._picked(args[0], args[1], at)
        if (
            operation is aten.select_backward.default
            and indexing.position_for(recording, args[3]) is not None
        ):
            with self.on_top():
                (whole := args[0].new_zeros(args[1])).select(*args[2:]).copy_(args[0])
                return whole
        if operation is aten.index.Tensor:
            with self.on_top(), torch._C._DisableAutocast():
                return indexing.gradient_of_masked_values(*args)
        if operation is aten.repeat_interleave.Tensor and kwargs.get("output_size") is not None:
            with self.on_top(), torch._C._DisableAutocast():
                return indexing.repeated_positions(*args, **kwargs)
        return None

    def _picked(self, source: Traced, dim: int, at: Traced) -> Traced:
        """The view at a run-time index. To PyTorch, it lies where the first would."""
        first, axis = self._views(aten.select.int, (source, dim, 0), {}), dim % source.ndim
        maker = IndexedMaker(functools.partial(_view_at, axis, torch.is_grad_enabled()), at)
        first._place = source._place.view([Picked(Pick(axis), self._recorder.read(at))], maker)
        view: Traced = first
        return view

    def _composed(self, operation: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The results of an operation that is made of others, or none for a case that those do not cover."""
        recorder, plain = self._recorder, operation if operation in COMPOSED else without_update(operation)
        given, named = likes_of((args, kwargs))
        dtype = instances(eager.results(operation, given, named), Like)[0].dtype
        with self.on_top(), recorder.inlining(), torch._C._DisableAutocast():
            values = instances(composed.apply(plain, dtype, args, kwargs), Tensor)
            if values and plain is not operation:
                return (args[0].copy_(values[0]),)
            values[:1] = [value.to(dtype) for value in values[:1]]
        likes = instances(eager.results(operation, given, named, [value.shape for value in values]), Like)
        pairs = zip(values, likes, strict=False)
        return tuple(self._fitted(recorder.read(x), like, operation) for x, like in pairs)

    def _views(self, operation: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        source, *rest = args
        offset = kwargs.get("storage_offset", (*rest, None, None, None)[2])
        if operation is aten.as_strided.default and offset is not None:
            is_input = self._recorder.input_at(source._place.buffer) is not None
            if is_input or offset != source.storage_offset():
                raise Error("`as_strided` with an offset is not supported inside a fused function")
        try:
            with torch._C._DisableTorchDispatch():
                found = operation(*args, **kwargs)
        except (RuntimeError, IndexError) as error:
            raise eager.refusal(error) from None
        likes = list(map(Like.of, instances(found, Tensor)))
        chains = enumerate(VIEWERS[operation](Like.of(source), likes, *rest, **kwargs))

        def made(view: Tensor) -> Traced:
            position, chain = next(chains)
            maker = functools.partial(_view, operation, rest, kwargs, torch.is_grad_enabled(), position)
            place = source._place.view(chain, maker)
            return Traced.at(
                place, view.dtype, view.shape, view.stride(), view.device, int(view.storage_offset())
            )

        return replace(found, Tensor, made)

    def _lowered(self, operation: Any, plain: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Records `plain`, with the results that eager gives for `operation`."""
        recorder, (given, named) = self._recorder, likes_of((args, kwargs))
        if plain in NEED_STRIDES:
            _refuse(operation, args)
        try:
            proposal = recorder.recording.propose(
                recorder.step(LOWERINGS[plain], args, without_placement(kwargs))
            )
        except (Error, TypeError) as error:
            # Eager would judge a mask by what it selects, and a stand-in selects nothing.
            if "index_put" not in str(plain) or "mask" not in str(error):
                eager.results(operation, given, named)
            raise Error(str(error)) from None
        refs = recorder.recording.accept(proposal)
        found = eager.results(
            operation, given, named, list(map(recorder.recording.shape, instances(refs, Ref)))
        )
        recorder.limit(operation, args, kwargs)
        if isinstance(found, Like):
            return self._fitted(refs, found, operation)
        return tuple(
            like and self._fitted(ref, like, operation) for ref, like in zip(refs, found, strict=True)
        )

    def _fitted(self, ref: Ref, like: Like, operation: Any) -> Traced:
        """A lowering's result with eager's dtype. It may be wider, or one that eager leaves empty."""
        recording = self._recorder.recording
        ours, theirs = DType[recording.layout(ref)[0]], own_dtype(like.dtype)
        if like.shape == (0,):
            ref = recording.apply(_empty, theirs)
        elif ours is not theirs:
            if not operation._schema.is_mutable and like.dtype.is_floating_point != ("float" in ours.value):
                raise Error(
                    f"PyTorch's `{operation.overloadpacket.__name__}` gives {theirs}, and hotfuse {ours}"
                )
            ref = recording.apply(hf.cast, ref, theirs)
        return self._recorder.tensor(ref, like)


def _refuse(operation: Any, args: Sequence[Any]) -> NoReturn:
    if torch.Tag.data_dependent_output in operation.tags:
        refuse_value(args[0])
    name = operation.overloadpacket.__name__
    try:
        _native.find(name.strip("_"))
    except Error as error:
        # The engine says why it lacks some.
        if "is not supported" in str(error):
            raise
    if node := torch._C._current_autograd_node():
        raise Error(f"PyTorch's `{name}` is not supported, and the gradient `{node.name()}` needs it")
    raise Error(f"PyTorch's `{name}` is not supported: call it outside the fused function")


def _empty(dtype: DType) -> Expr:
    return hf.zeros([0], dtype=dtype)


def _view(operation: Any, args: Any, kwargs: Any, with_grad: bool, position: int, source: Tensor) -> Any:
    with torch.set_grad_enabled(with_grad):
        found = operation(source, *args, **kwargs)
    return found if isinstance(found, Tensor) else found[position]


def _view_at(axis: int, with_grad: bool, source: Tensor, index: Tensor) -> Tensor:
    with torch.set_grad_enabled(with_grad):
        return source[(slice(None),) * axis + (index,)]
