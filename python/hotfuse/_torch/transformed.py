"""Fused calls under `torch.vmap`, `torch.func.grad` and their kin, whose tensors are wrappers.

The body is traced for one example, with the transforms set aside. `batches` has what each makes of the trace.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad

from .._expr import own_dtype
from .._hosts import Unseen
from .._native import Error
from .._program import Program
from .._tracing.reads import Reads
from .._tracing.recorder import Input, Recorder
from .._tracing.trace import Runner, Source
from .batches import Launches, Whole, set_aside
from .host import TORCH, TRANSFORMED, Torch
from .levels import levels_of
from .recorder import TorchRecorder

if TYPE_CHECKING:
    from .._native import Layout

_KNOWN = (_functorch.TransformType.Vmap, _functorch.TransformType.Grad)
_PLAIN = (Tensor, torch.nn.Parameter)


def can_fuse() -> bool:
    """Whether transforms are on, and all are of the kinds that fused calls have rules for."""
    stack = _functorch.get_interpreter_stack()
    return bool(stack) and forward_ad._current_level < 0 and all(each.key() in _KNOWN for each in stack)


def _layers(tensor: Tensor) -> Iterator[Tensor]:
    """A tensor, and each that it wraps."""
    yield tensor
    while _functorch.is_functorch_wrapped_tensor(tensor):
        yield (tensor := _functorch.get_unwrapped(tensor))


def _history(real: Tensor) -> tuple[bool, bool]:
    """A batch tracks no gradient itself, but what it wraps may."""
    is_tracked = any(each.requires_grad for each in _layers(real))
    return is_tracked, real.is_leaf and is_tracked == real.requires_grad


class _Examples:
    """Stands for the engine's reader of arrays, which a wrapper has no memory for."""

    def describe(self, args: tuple[Any, ...]) -> tuple[str, tuple[Layout, ...]]:
        """The layouts of one example, and with their device all else that a trace depends on."""
        tensors = [x for x in args if isinstance(x, Tensor)]
        for *_, inner in map(_layers, tensors):
            is_dense = type(inner) in _PLAIN and inner.layout is torch.strided and not inner.is_nested
            if not is_dense or not (inner.is_cpu or inner.is_cuda) or inner.is_neg():
                raise Unseen(TRANSFORMED)
        if len(devices := {x.device for x in tensors}) > 1:
            raise Error(f"the arrays must be on one device, but are on {' and '.join(map(str, devices))}")
        return repr((devices, list(map(_history, tensors)))), tuple(map(_layout, args))


def _layout(x: Any) -> Layout:
    dtype = own_dtype(x.dtype) if isinstance(x, Tensor) else None
    if dtype is None:
        return {bool: "bool", int: "i64", float: "f64"}[type(x)], None, None
    return dtype.name, tuple(x.shape), x.stride()


class _Transformed(Torch):
    def __init__(self) -> None:
        self.library: Any = _Examples()

    def recorder(self, reads: Reads) -> Recorder:
        return _Recorder(self, reads)

    def answers(self, array: Any) -> dict[str, object]:
        return {}


UNDER_TRANSFORMS = _Transformed()


class _Recorder(TorchRecorder):
    transforms = staticmethod(can_fuse)
    history = staticmethod(_history)

    # What the body does that only PyTorch's own operations do rightly under a transform.
    obstacle = ""

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with set_aside(), super().active():
            yield

    def needs_plain_run(self) -> str:
        return f"`torch.func`, where {self.obstacle}" if self.obstacle else super().needs_plain_run()

    def plain(self, body: Callable[..., Any], reason: str) -> Callable[..., Any]:
        return functools.partial(_run_plain, body, f"under {reason}")

    def runner(
        self, program: Callable[[bool], Program], inputs: list[Input], outputs: list[Any], updated: list[int]
    ) -> Runner:
        obstacles = {
            "it updates an argument": updated,
            "it draws random numbers": self.keys.taken,
            "it has an `autograd.Function`": self.users_nodes,
            "it checks a tensor for overflow": self.checks,
            "it turns gradients on": not self.began_with_grad and any(y.requires_grad for y in outputs),
            "it asks whether a tensor requires a gradient": "requires_grad" in self.reads.names(),
        }
        self.obstacle = next((text for text, applies in obstacles.items() if applies), "")
        ours = program(False)
        if self.obstacle:
            return Runner(ours)
        inner = super().runner(lambda _: ours.on(TORCH), inputs, outputs, updated)
        return _Runner(ours, Whole(inner), self)


def _run_plain(body: Callable[..., Any], where: str, /, *args: Any, **kwargs: Any) -> Any:
    from .._interop import plain

    return plain.run(body, where, args, kwargs, None)


class _Runner(Runner):
    def __init__(self, program: Program, whole: Whole, recorder: _Recorder) -> None:
        super().__init__(program)
        self._whole, self._launches = whole, Launches(program.functions)
        self._recorder: _Recorder | None = recorder

    @property
    def only_launches(self) -> bool:
        return False

    def arrange(self, sources: list[Source], leaves: Sequence[Any]) -> list[Source]:
        # The recorder holds the arguments, which no trace may keep alive.
        recorder, self._recorder = self._recorder, None
        has_own_history = any(source.history is not None for source in sources)
        if recorder and (has_own_history or levels_of(self._whole.tracked, sources, leaves)):
            recorder.obstacle = "one result with a gradient is computed from another"
        return sources

    def run(self, inputs: Sequence[Any], out: dict[int, Any] | None, objects: Sequence[Any]) -> Sequence[Any]:
        return self._launches.apply(self._whole, inputs) if self.program.body.outputs else ()

    def explain(self, inputs: Sequence[Any], arch: int | None) -> str:
        raise Error("`explain` takes plain tensors, outside the transforms of `torch.func`")
