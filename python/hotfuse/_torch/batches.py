"""What the transforms of `torch.func` make of a trace. Each rule gives another fused call."""

from __future__ import annotations

import contextlib
import functools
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
from torch._subclasses.functional_tensor import FunctorchFunctionalizeAPI
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from .. import _operations as hf
from .._body import Body, Ref, Step, instances, mapped_over
from .._expr import Expr, unwrap
from .._native import Error
from .._program import Functions, Program
from .._tracing.trace import Runner
from .autograd import Tracked
from .host import TORCH, in_memory
from .overflow import Checked
from .saving import allowing_hooks

if TYPE_CHECKING:
    from .._native import Handle, Layout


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

    def reached(self, count: int, sources: tuple[int, ...]) -> list[bool]:
        """For each output, whether it is computed from any of these, among `count` inputs."""
        raise NotImplementedError

    def places(self, shapes: Sequence[Any]) -> Sequence[Any]:
        """For inputs of these shapes, the layout of each output, or None where any will do."""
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

    def reached(self, count: int, sources: tuple[int, ...]) -> list[bool]:
        body, found = self.runner.program.body, set(sources)
        for number, step in enumerate(body.steps, count):
            if any(ref.number in found for ref in instances((step.args, step.kwargs), Ref)):
                found.add(number)
        return [number in found for number in body.outputs]

    def places(self, shapes: Sequence[Any]) -> Sequence[Any]:
        return self.runner.program.places(())

    def pullback(self, inputs: Sequence[Any], seeded: tuple[int, ...]) -> Pullback:
        assert isinstance(self.runner, Tracked)
        # Tangents come from gradients of the result, and pass through `no_grad`.
        tracks = torch.is_grad_enabled() or forward_ad._current_level >= 0
        key = tuple(tracks if n in seeded else None for n in range(len(self.tracked)))
        with set_aside(), torch.set_grad_enabled(tracks):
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

    def reached(self, count: int, sources: tuple[int, ...]) -> list[bool]:
        return list(map(self.inner.reached(count, sources).__getitem__, self.outputs))

    def places(self, shapes: Sequence[Any]) -> Sequence[Any]:
        return list(map(self.inner.places(shapes).__getitem__, self.outputs))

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

    def reached(self, count: int, sources: tuple[int, ...]) -> list[bool]:
        return self.inner.reached(count, sources)

    def places(self, shapes: Sequence[Any]) -> Sequence[Any]:
        """Each example lies as it would alone, so that the same views can be taken of it."""

        def stacked(dtype: str, shape: tuple[int, ...], strides: tuple[int, ...] | None) -> Layout:
            count = shapes[self.mapped[0]][0]
            if strides is None or 0 in shape:
                return dtype, (count, *shape), None
            span = 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
            return dtype, (count, *shape), (span, *strides)

        found = self.inner.places(
            [shape[1:] if n in self.mapped else shape for n, shape in enumerate(shapes)]
        )
        return [place if not place or n in self.summed else stacked(*place) for n, place in enumerate(found)]

    def pullback(self, inputs: Sequence[Any], seeded: tuple[int, ...]) -> Pullback:
        back = self.inner.pullback(inputs, seeded)
        seeds = (position for position, y in enumerate(seeded, len(inputs)) if y not in self.summed)
        shared = tuple(number for number, source in enumerate(back.sources) if source not in self.mapped)
        return back._replace(call=_Batch(back.call, (*self.mapped, *seeds), shared))


class _Derived(Program):
    """That of a call of `count` inputs, at any size of its batches."""

    def __init__(self, functions: Functions, call: Call, count: int) -> None:
        parts = [Step(operator.getitem, (Ref(count), n), {}) for n in range(len(call.varying()))]
        steps = [Step(call.apply, (list(map(Ref, range(count))),), {}), *parts]
        super().__init__(TORCH, functions, Body.of(count, steps, range(count + 1, count + len(steps))), ())
        self._call = call

    def places(self, inputs: Sequence[Layout]) -> Sequence[int | Layout | None]:
        return self._call.places([shape for _, shape, _ in inputs])


class Launches:
    """Runs the calls that come of one trace."""

    def __init__(self, functions: Functions) -> None:
        self._functions, self._programs = functions, dict[Call, Program]()
        self._reached = functools.cache(lambda call, count, sources: call.reached(count, sources))

    def apply(self, call: Call, inputs: Sequence[Any]) -> tuple[Tensor, ...]:
        """Through each transform in turn, from the innermost.

        PyTorch would do the same for a `Function` with a `vmap` rule, but takes a millisecond over it.
        """
        inputs = [_functorch.unwrap_if_dead(x) if isinstance(x, Tensor) else x for x in inputs]
        if not torch._C._are_functorch_transforms_active():
            if level := max(map(_old_level, inputs), default=0):
                return self._batched_the_old_way(level, call, inputs)
            return tuple(_apply(self, call, None, *inputs))
        transform: Any = retrieve_current_functorch_interpreter()
        if transform.key() == _functorch.TransformType.Vmap:
            return self._batched(transform, call, inputs)
        if transform.key() == _functorch.TransformType.Functionalize:
            functional: Any = FunctorchFunctionalizeAPI(transform)
            inputs = functional.unwrap_tensors(tuple(inputs))
            with functional.redispatch_to_next():
                return tuple(functional.wrap_tensors(self.apply(call, inputs)))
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
            # As in eager, what is the same for every example is not batched.
            reached = self._reached(call, len(inputs), mapped)
            shared = {n: y[0].clone() for n, y in enumerate(outputs) if not reached[n] and y.shape[0]}
        return tuple(
            shared[n] if n in shared else _functorch._add_batch_dim(y, 0, level)
            for n, y in enumerate(outputs)
        )

    def _batched_the_old_way(self, level: int, call: Call, inputs: Sequence[Any]) -> tuple[Tensor, ...]:
        """`is_grads_batched` has a `vmap` of its own, which is on no stack."""
        mapped = tuple(number for number, x in enumerate(inputs) if _old_level(x) == level)
        inputs = [torch._remove_batch_dim(x, level, 1, 0) if n in mapped else x for n, x in enumerate(inputs)]
        return tuple(torch._add_batch_dim(y, 0, level) for y in self.apply(_Batch(call, mapped), inputs))

    def gradients(
        self, call: Call, inputs: Sequence[Any], seeds: Sequence[Tensor | None], needed: Sequence[bool]
    ) -> list[Tensor | None]:
        """For each input that is `needed` and that the seeds reach."""
        pairs = zip(seeds, call.varying(), strict=True)
        seeded = tuple(n for n, (seed, varies) in enumerate(pairs) if seed is not None and varies)
        found: dict[int, Tensor] = {}
        if seeded:
            back, sources, constants = call.pullback(inputs, seeded)
            wanted = {n: source for n, source in enumerate(sources) if needed[source]}
            given = [*inputs, *(seeds[n] for n in seeded), *constants]
            gradients = self.apply(_Part(back, tuple(wanted)), given) if wanted else ()
            found = dict(zip(wanted.values(), gradients, strict=True))
        return list(map(found.get, range(len(inputs))))

    def tangents(
        self, call: Call, inputs: Sequence[Any], outputs: Sequence[Tensor], tangents: Sequence[Tensor | None]
    ) -> list[Tensor | None]:
        """Those of the outputs. A pullback is linear in its seeds, so its gradient by them is the answer."""
        zeros = {n: torch.zeros_like(outputs[n]) for n, varies in enumerate(call.varying()) if varies}
        if not zeros:
            return [None] * len(outputs)
        back, sources, constants = call.pullback(inputs, tuple(zeros))
        needed = [False] * len(inputs) + [True] * len(zeros) + [False] * len(constants)
        given = [*inputs, *zeros.values(), *constants]
        found = self.gradients(back, given, [tangents[source] for source in sources], needed)[len(inputs) :]
        reached = {n: tangent for n, tangent in zip(zeros, found, strict=False) if tangent is not None}
        return list(map((zeros | reached).get, range(len(outputs))))

    def launch(self, call: Call, inputs: Sequence[Any]) -> tuple[Tensor, ...]:
        """On plain tensors."""
        if (program := self._programs.get(call)) is None:
            program = (
                call.runner.program
                if isinstance(call, Whole)
                else _Derived(self._functions, call, len(inputs))
            )
            self._programs[call] = program
        return program.launch(list(map(in_memory, inputs)))


def _old_level(x: object) -> int:
    """That of the innermost old `vmap` that has batched it, or 0. PyTorch tells only whether there is one."""
    level = 0
    while isinstance(x, Tensor) and _functorch.is_legacy_batchedtensor(x):
        x = torch._remove_batch_dim(x, level := level + 1, 1, 0)
    return level


class _Level(_SingleLevelFunction):
    """The node of one `grad` or `jvp`, or with no transform that of autograd. It saves only the inputs."""

    @staticmethod
    def forward(ctx: Any, launches: Launches, call: Call, transform: Any, *given: Any) -> tuple[Tensor, ...]:
        if transform is None:
            output = launches.launch(call, given)
        else:
            level = transform.level()
            inputs = [_functorch._unwrap_for_grad(x, level) if isinstance(x, Tensor) else x for x in given]
            with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True), transform.lower():
                output = launches.apply(call, inputs)
            output = tuple(_functorch._wrap_for_grad(y, level) for y in output)
        ctx.launches, ctx.call = launches, call
        ctx.numbers = [None if isinstance(x, Tensor) else x for x in given]
        tensors = [x if isinstance(x, Tensor) else None for x in given]
        ctx.save_for_backward(*tensors)
        if forward_ad._current_level >= 0:
            ctx.save_for_forward(*tensors, *output)
        ctx.set_materialize_grads(False)
        pairs = zip(output, call.varying(), strict=True)
        ctx.mark_non_differentiable(*(y for y, varies in pairs if not varies))
        return output

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Any, ...]:
        inputs, _ = _saved(ctx)
        return None, None, None, *ctx.launches.gradients(ctx.call, inputs, seeds, ctx.needs_input_grad[3:])

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Any, ...]:
        return tuple(ctx.launches.tangents(ctx.call, *_saved(ctx), tangents[3:]))


def _saved(ctx: Any) -> tuple[list[Any], Sequence[Tensor]]:
    """The inputs, and in `jvp` the outputs."""
    saved = ctx.saved_tensors
    inputs = [number if x is None else x for x, number in zip(saved, ctx.numbers, strict=False)]
    return inputs, saved[len(inputs) :]


_apply: Any = _Level.apply  # type: ignore[attr-defined]
