"""What `torch.vmap` and `torch.func.grad` make of a trace. Each rule gives another fused call."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _functorch
from torch._functorch.pyfunctorch import (
    retrieve_current_functorch_interpreter,
    temporarily_clear_interpreter_stack,
)
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.forward_ad import _set_fwd_grad_enabled
from torch.autograd.function import _SingleLevelFunction

from .. import _operations as hf
from .._body import Body, Ref, Step, mapped_over
from .._expr import Expr, unwrap
from .._native import Error
from .._program import Functions, Program
from .._tracing.trace import Runner
from .autograd import Tracked
from .host import TORCH, in_memory
from .overflow import Checked
from .saving import allowing_hooks

if TYPE_CHECKING:
    from .._native import Handle


@contextlib.contextmanager
def set_aside() -> Iterator[None]:
    """Leaves the transforms, for a trace."""
    with temporarily_clear_interpreter_stack(), allowing_hooks():
        yield


class Pullback(NamedTuple):
    """Its call takes the inputs of another, then the seeds, and then its constants."""

    call: Call
    # For each of its outputs, the input that it is the gradient by.
    sources: tuple[int, ...]
    constants: tuple[Any, ...]


class Call:
    """One fused call. Equal ones share their launchers."""

    def apply(self, inputs: Sequence[Expr]) -> list[Expr]:
        """Puts it on the tape."""
        raise NotImplementedError

    def varying(self) -> list[bool]:
        """For each output, whether it has a gradient."""
        raise NotImplementedError

    def pullback(self, inputs: Sequence[Any], seeded: tuple[int, ...]) -> Pullback:
        """That of some outputs, whose numbers ascend."""
        raise NotImplementedError

    def __call__(self, *handles: Handle) -> list[object]:
        """As the engine asks for it."""
        return list(map(unwrap, self.apply(list(map(Expr, handles)))))


@dataclass(frozen=True)
class Whole(Call):
    """A trace, of a body or of a backward pass. Its gradients are those of a call on plain tensors."""

    runner: Runner

    @property
    def tracked(self) -> Sequence[Any]:
        """The outputs as they were traced, with None for each that has no gradient."""
        if isinstance(self.runner, Tracked):
            return self.runner.outputs
        return [None] * len(self.runner.program.body.outputs)

    def apply(self, inputs: Sequence[Expr]) -> list[Expr]:
        return self.runner.program.body.apply(*inputs)

    def varying(self) -> list[bool]:
        return [y is not None for y in self.tracked]

    def pullback(self, inputs: Sequence[Any], seeded: tuple[int, ...]) -> Pullback:
        assert isinstance(self.runner, Tracked)
        key = tuple(torch.is_grad_enabled() if n in seeded else None for n in range(len(self.tracked)))
        with set_aside():
            derivative, _ = self.runner.derivative(tuple(inputs), (), key)
        if isinstance(derivative.runner, Checked):
            raise Error("a gradient that checks a tensor for overflow is not supported under `torch.func`")
        sources = tuple(number for number, is_reached in enumerate(derivative.reached) if is_reached)
        return Pullback(Whole(derivative.runner), sources, derivative.constants)


@dataclass(frozen=True)
class _Part(Call):
    """Some of the outputs."""

    inner: Call
    outputs: tuple[int, ...]

    def apply(self, inputs: Sequence[Expr]) -> list[Expr]:
        return list(map(self.inner.apply(inputs).__getitem__, self.outputs))

    def varying(self) -> list[bool]:
        return list(map(self.inner.varying().__getitem__, self.outputs))

    def pullback(self, inputs: Sequence[Any], seeded: tuple[int, ...]) -> Pullback:
        return self.inner.pullback(inputs, tuple(self.outputs[number] for number in seeded))


@dataclass(frozen=True)
class _Batch(Call):
    """For each position along the first axis of the `mapped` inputs. Some outputs are `summed` along it."""

    inner: Call
    mapped: tuple[int, ...]
    summed: tuple[int, ...] = ()

    def apply(self, inputs: Sequence[Expr]) -> list[Expr]:
        outputs = mapped_over(self.inner, inputs, self.mapped)
        return [hf.sum(y, 0) if number in self.summed else y for number, y in enumerate(outputs)]

    def varying(self) -> list[bool]:
        return self.inner.varying()

    def pullback(self, inputs: Sequence[Any], seeded: tuple[int, ...]) -> Pullback:
        back = self.inner.pullback(inputs, seeded)
        seeds = (position for position, y in enumerate(seeded, len(inputs)) if y not in self.summed)
        shared = tuple(number for number, source in enumerate(back.sources) if source not in self.mapped)
        return back._replace(call=_Batch(back.call, (*self.mapped, *seeds), shared))


class Launches:
    """Runs the calls that come of one trace."""

    def __init__(self, functions: Functions) -> None:
        self._functions, self._programs = functions, dict[Call, Program]()

    def apply(self, call: Call, inputs: Sequence[Any]) -> tuple[Tensor, ...]:
        """Through each transform in turn, from the innermost.

        PyTorch would do the same for a `Function` with a `vmap` rule, but takes a millisecond over it.
        """
        inputs = [_functorch.unwrap_if_dead(x) if isinstance(x, Tensor) else x for x in inputs]
        if not torch._C._are_functorch_transforms_active():
            return tuple(_apply(self, call, None, *inputs))
        transform: Any = retrieve_current_functorch_interpreter()
        if transform.key() == _functorch.TransformType.Vmap:
            return self._batched(transform, call, inputs)
        if transform.key() != _functorch.TransformType.Grad:
            raise Error(
                f"the gradient of a fused call is not supported under `{transform.key().name.lower()}`"
            )
        lifted = [transform._cptr.lift(x) if isinstance(x, Tensor) else x for x in inputs]
        with enable_single_level_autograd_function():
            return tuple(_apply(self, call, transform, *lifted))

    def _batched(self, transform: Any, call: Call, inputs: Sequence[Any]) -> tuple[Tensor, ...]:
        level = transform.level()
        pairs = [_functorch._unwrap_batched(x, level) if isinstance(x, Tensor) else (x, None) for x in inputs]
        mapped = tuple(number for number, (_, axis) in enumerate(pairs) if axis is not None)
        with transform.lower():
            if not mapped:
                return self.apply(call, inputs)
            outputs = self.apply(
                _Batch(call, mapped), [x.movedim(axis, 0) if axis else x for x, axis in pairs]
            )
        return tuple(_functorch._add_batch_dim(y, 0, level) for y in outputs)

    def launch(self, call: Call, inputs: Sequence[Any]) -> tuple[Tensor, ...]:
        """On plain tensors."""
        if (program := self._programs.get(call)) is None:
            program = self._programs[call] = self._program(call, len(inputs))
        return program.launch(list(map(in_memory, inputs)))

    def _program(self, call: Call, count: int) -> Program:
        if isinstance(call, Whole):
            return call.runner.program
        parts = [Step(operator.getitem, (Ref(count), n), {}) for n in range(len(call.varying()))]
        steps = [Step(call.apply, (list(map(Ref, range(count))),), {}), *parts]
        body = Body.of(count, steps, range(count + 1, count + len(steps)))
        return Program(TORCH, self._functions, body, [None] * len(parts))


class _Level(_SingleLevelFunction):
    """The node of one `grad`, or with no transform that of autograd itself. It saves only the inputs."""

    @staticmethod
    def forward(ctx: Any, launches: Launches, call: Call, transform: Any, *given: Any) -> tuple[Tensor, ...]:
        if transform is None:
            output = launches.launch(call, given)
        else:
            level = transform.level()
            inputs = [_functorch._unwrap_for_grad(x, level) if isinstance(x, Tensor) else x for x in given]
            with torch.enable_grad(), _set_fwd_grad_enabled(True), transform.lower():
                output = launches.apply(call, inputs)
            output = tuple(_functorch._wrap_for_grad(y, level) for y in output)
        ctx.launches, ctx.call = launches, call
        ctx.numbers = [None if isinstance(x, Tensor) else x for x in given]
        ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in given))
        ctx.set_materialize_grads(False)
        ctx.varying = ctx.call.varying()
        ctx.mark_non_differentiable(*(y for y, varies in zip(output, ctx.varying, strict=True) if not varies))
        return output

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Any, ...]:
        inputs = [
            number if x is None else x for x, number in zip(ctx.saved_tensors, ctx.numbers, strict=True)
        ]
        seeded = tuple(n for n, seed in enumerate(seeds) if seed is not None and ctx.varying[n])
        found: dict[int, Tensor] = {}
        if seeded:
            call, sources, constants = ctx.call.pullback(inputs, seeded)
            wanted = {n: source for n, source in enumerate(sources) if ctx.needs_input_grad[3 + source]}
            given = [*inputs, *(seeds[n] for n in seeded), *constants]
            gradients = ctx.launches.apply(_Part(call, tuple(wanted)), given) if wanted else ()
            found = dict(zip(wanted.values(), gradients, strict=True))
        return None, None, None, *map(found.get, range(len(inputs)))


_apply: Any = _Level.apply  # type: ignore[attr-defined]
