"""An operation of the engine as a node of the autograd graph that a trace keeps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from .. import _operations as hf
from .._body import Body, instances
from .._expr import ACTIVE, OUTSIDE, Expr
from .._native import Error


@dataclass(frozen=True)
class Pullback:
    """Takes a body's inputs and the seeds of some of its outputs, and gives the gradients that are wanted."""

    body: Body
    wanted: tuple[bool, ...]
    seeded: tuple[bool, ...]

    def __call__(self, *values: Any) -> Any:
        count = len(self.wanted)
        # A source must be this use of its value alone.
        inputs = [x.clone() if is_wanted else x for x, is_wanted in zip(values, self.wanted, strict=False)]
        outputs = instances(self.body.apply(*inputs), Expr)
        return hf.grad(
            [y for y, has_seed in zip(outputs, self.seeded, strict=True) if has_seed],
            [x for x, is_wanted in zip(inputs, self.wanted, strict=True) if is_wanted],
            values[count:],
        )


class Node(torch.autograd.Function):
    """Its results are made already. Its gradient is one more operation of the engine, and so has one too."""

    @staticmethod
    def forward(ctx: Any, body: Body, results: list[Any], *operands: Any) -> tuple[Any, ...]:
        ctx.body, ctx.operands = body, operands
        ctx.mark_non_differentiable(
            *(y for y in instances(results, torch.Tensor) if not y.is_floating_point())
        )
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        if ACTIVE.recorder is None:
            raise Error(OUTSIDE)
        wanted, given = ctx.needs_input_grad[2:], [seed for seed in seeds if seed is not None]
        if not given:
            return (None,) * (2 + len(wanted))
        pullback = Pullback(ctx.body, tuple(wanted), tuple(seed is not None for seed in seeds))
        gradients = iter(ACTIVE.recorder.call(pullback, (*ctx.operands, *given), {}))
        return None, None, *(next(gradients) if is_wanted else None for is_wanted in wanted)


# Takes a body, its results and its operands.
attach: Any = Node.apply
