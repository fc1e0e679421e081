"""Gives a result that other results are computed from its whole gradient, if anything looks at that.

The results of each level above the first go through one more node, a stage, which also has an edge to the
used results of the level below. As a rule a stage only hands its seeds on, and the backward pass is one fused
call. If a result below is observed, the stage computes what arrives there from inside the function, and sends
that along the edge. Autograd adds the rest and runs the hooks, and the sum then counts in place of all that
would arrive. Such a result is settled.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.autograd.graph import GradientEdge

from .levels import Level
from .observers import Observers


class Request(NamedTuple):
    """Which gradients a backward call is for, by the numbers of results. With none wanted, the inputs'."""

    settled: tuple[int, ...] = ()
    wanted: tuple[int, ...] = ()


@dataclass
class Progress:
    """How far one backward pass has come through the stages of one call."""

    seeds: dict[int, Any] = field(default_factory=dict)
    settled: tuple[int, ...] = ()
    # `checkpoint` lets a pass unpack them only once.
    inputs: tuple[Any, ...] | None = None


def saved_inputs(call: Any, progress: Progress | None) -> tuple[Any, ...]:
    """The inputs of the call that made this node."""
    if progress and progress.inputs is not None:
        return progress.inputs
    if call.numbers is None:
        tensors: tuple[Any, ...] = call.saved_tensors
        return tensors
    saved = iter(call.saved_tensors)
    return tuple([next(saved) if number is None else number for number in call.numbers])


def staged(call: Any, level: Level, below: Level, results: Sequence[Any], used: Sequence[Any]) -> Any:
    """A level's outputs with their stage. `used` are the tensors that the user has for those of `below`."""
    plan = call, level.outputs, tuple(below.used), list(map(Observers, used))
    return _Stage.apply(plan, *(results[number] for number in level.outputs), *used)  # type: ignore[no-untyped-call]


class _Stage(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: tuple[Any, ...], *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.plan = plan
        ctx.set_materialize_grads(False)
        return tuple(y.detach() for y in tensors[: len(plan[1])])

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> tuple[Any, ...]:
        call, outputs, used, observers = ctx.plan
        runner, objects = call.call
        task = torch._C._current_graph_task_id()
        progress = call.progress.setdefault(task, Progress())
        progress.seeds.update(zip(outputs, seeds, strict=True))
        inside = [None] * len(used)
        if any(each.exist() for each in observers):
            # The pass may end before it comes to the call's own node.
            forget = functools.partial(call.progress.pop, task, None)
            torch.autograd.Variable._execution_engine.queue_callback(forget)
            given = list(map(progress.seeds.get, range(len(runner.outputs))))
            if any(seed is not None for seed in given):
                progress.inputs = saved_inputs(call, progress)
                request = Request(progress.settled, used)
                inside = runner.gradients(progress.inputs, objects, given, request)
                progress.settled += used
        return None, *seeds, *inside


@contextlib.contextmanager
def overriding(gradients: Mapping[GradientEdge, Any]) -> Iterator[None]:
    """Has each edge of a trace's graph pass on the given gradient, or none, whatever arrives there."""

    def replacing(position: int, gradient: Any) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
        return lambda arrived: (*arrived[:position], gradient, *arrived[position + 1 :])

    with contextlib.ExitStack() as stack:
        for edge, gradient in gradients.items():
            stack.enter_context(edge.node.register_prehook(replacing(edge.output_nr, gradient)))
        yield
