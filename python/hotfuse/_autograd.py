"""A fused call as one node of PyTorch's autograd."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ._expr import Expr, call
from ._hosts import Host
from ._program import Program, is_output
from ._tree import Tree, flatten, unflatten


def run_tracked(host: Host, program: Program, inputs: Sequence[Any]) -> Any:
    """Calls a program, and records the call."""
    trees: list[Tree] = []
    outputs = _Tracked.apply(host, program, trees, *inputs)  # type: ignore[no-untyped-call]
    return unflatten(trees[0], outputs)


def in_memory(seed: Any) -> Any:
    """Autograd may pass a gradient that is only marked as negated, or as all zeros."""
    is_marked = isinstance(seed, torch.Tensor) and (seed.is_neg() or seed._is_zerotensor())
    return seed.clone() if is_marked else seed


class _Tracked(torch.autograd.Function):
    """Saves only the inputs. The backward pass is one more fused call, which computes what it needs again."""

    @staticmethod
    def forward(
        ctx: Any, host: Host, program: Program, trees: list[Tree], *inputs: Any
    ) -> tuple[torch.Tensor, ...]:
        outputs: list[torch.Tensor] = []
        trees.append(flatten(program.launch(host, inputs, None), torch.is_tensor, outputs))
        ctx.host, ctx.program = host, program
        ctx.numbers = [None if torch.is_tensor(value) else value for value in inputs]
        ctx.save_for_backward(*filter(torch.is_tensor, inputs))
        ctx.mark_non_differentiable(*(output for output in outputs if not output.is_floating_point()))
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> tuple[Any, ...]:
        wanted, seeded = ctx.needs_input_grad[3:], tuple(seed is not None for seed in seeds)
        if not any(seeded):
            return (None,) * (3 + len(wanted))
        backward = ctx.program.derived.get((wanted, seeded))
        if backward is None:
            body = functools.partial(_gradients, ctx.program, wanted, seeded)
            backward = ctx.program.derived[wanted, seeded] = Program(body)
        saved = iter(ctx.saved_tensors)
        inputs = [next(saved) if number is None else number for number in ctx.numbers]
        inputs += [in_memory(seed) for seed in seeds if seed is not None]
        gradients = iter(ctx.host.run(backward, inputs, None))
        return None, None, None, *(next(gradients) if is_wanted else None for is_wanted in wanted)


def _gradients(program: Program, wanted: tuple[bool, ...], seeded: tuple[bool, ...], *arguments: Expr) -> Any:
    inputs, seeds = arguments[: len(wanted)], arguments[len(wanted) :]
    outputs: list[Expr] = []
    flatten(program.body(*inputs), is_output, outputs)
    outputs = [output for output, has_seed in zip(outputs, seeded, strict=True) if has_seed]
    sources = [source for source, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
    return call(None, "grad", outputs, sources, seeds)
