"""The operator `hotfuse::call`, with its rules for autograd, forward mode, `vmap` and autocast.

The gradient of a call is another call, whose script is the pullback of the first.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.autograd import forward_ad

from .._native import Error
from .._torch.eager import autocasts
from .._torch.host import in_memory
from .._torch.lowerings import LOWERINGS
from . import kernel
from .report import report
from .script import Result, Script, autocasting, parsed
from .shapes import order_of

_LIBRARY = torch.library.Library("hotfuse", "DEF")
_LIBRARY.define(
    "call(str script, Tensor[] tensors, SymInt[] sizes) -> Tensor[]",
    tags=[torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag],
)
CALL = torch.ops.hotfuse.call.default


def apply(text: str, tensors: Sequence[Tensor], sizes: Sequence[Any]) -> list[Tensor]:
    """A call of the operator. The transforms of `torch.func` find its rules only this way."""
    if torch._C._are_functorch_transforms_active():
        return list(_Call.apply(text, tuple(sizes), *tensors))  # type: ignore[no-untyped-call]
    results: list[Tensor] = CALL(text, tensors, sizes)
    return results


def _pullback(text: str, tensors: Sequence[Tensor], seeded: Sequence[int], wanted: Sequence[int]) -> str:
    script = parsed(text)
    inputs = [n for n, x in enumerate(tensors) if x.is_floating_point() and n not in script.floats]
    results = []
    for source in wanted:
        seeds = [len(tensors) + k for k, n in enumerate(seeded) if source in script.results[n].reaches]
        x = tensors[source]
        results.append(Result(source, x.dtype, order_of(x.stride()), [*inputs, *seeds]))
    return Script([], results, script.floats, forward=script, seeded=list(seeded)).text()


class _Call(torch.autograd.Function):
    """Saves only the inputs."""

    @staticmethod
    def forward(text: str, sizes: tuple[Any, ...], *tensors: Tensor) -> tuple[Tensor, ...]:
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(CALL(text, tensors, sizes))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.text, ctx.sizes, *tensors = inputs
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)
        ctx.forms = [(y.shape, y.dtype, y.device) for y in output]
        # Whether an input has a tangent cannot be asked from here.
        may_vary = [forward_ad._current_level >= 0 or x.requires_grad for x in tensors]
        ctx.varies = [any(may_vary[n] for n in each.reaches) for each in parsed(ctx.text).results]
        ctx.mark_non_differentiable(*(y for y, varies in zip(output, ctx.varies, strict=True) if not varies))

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Any, ...]:
        tensors, results = ctx.saved_tensors, parsed(ctx.text).results
        seeded = [n for n, seed in enumerate(seeds) if seed is not None and ctx.varies[n]]
        wanted = sorted({k for n in seeded for k in results[n].reaches if ctx.needs_input_grad[2 + k]})
        found: dict[int, Tensor] = {}
        if wanted:
            given = [*tensors, *(in_memory(seeds[n]) for n in seeded)]
            gradients = apply(_pullback(ctx.text, tensors, seeded, wanted), given, ctx.sizes)
            found = dict(zip(wanted, gradients, strict=True))
        return None, None, *map(found.get, range(len(tensors)))

    @staticmethod
    def jvp(ctx: Any, *given: Any) -> tuple[Any, ...]:
        """A pullback is linear in its seeds, so its own pullback by those pushes tangents forward."""
        tensors, results, tangents = ctx.saved_tensors, parsed(ctx.text).results, given[2:]
        moved = {n for n, tangent in enumerate(tangents) if tangent is not None}
        seeded = [n for n, each in enumerate(results) if moved.intersection(each.reaches)]
        wanted = sorted({k for n in seeded for k in moved.intersection(results[n].reaches)})
        zeros = [torch.zeros(shape, dtype=dtype, device=device) for shape, dtype, device in ctx.forms]
        found = {n: zero for n, zero in enumerate(zeros) if ctx.varies[n]}
        if seeded:
            inputs = [*tensors, *(zeros[n] for n in seeded)]
            back = _pullback(ctx.text, tensors, seeded, wanted)
            forth = _pullback(back, inputs, range(len(wanted)), range(len(tensors), len(inputs)))
            pushed = apply(forth, [*inputs, *(in_memory(tangents[n]) for n in wanted)], ctx.sizes)
            found.update(zip(seeded, pushed, strict=True))
        return tuple(map(found.get, range(len(results))))

    @staticmethod
    def vmap(info: Any, axes: Any, text: str, sizes: Any, *tensors: Tensor) -> tuple[Any, ...]:
        if not info.batch_size:
            raise Error("hotfuse's own operations cannot be mapped over an empty batch")
        report("under `vmap`, each of hotfuse's own operations runs once for each element of the batch")
        rows = [
            [x] * info.batch_size if axis is None else x.unbind(axis)
            for x, axis in zip(tensors, axes[2:], strict=True)
        ]
        results = [apply(text, row, sizes) for row in zip(*rows, strict=True)]
        return tuple(map(torch.stack, zip(*results, strict=True))), 0


# PyTorch's wrapper in Python, which only `torch.func` needs, inspects a signature at each call.
_apply = super(torch.autograd.Function, _Call).apply


def _with_autograd(text: str, tensors: list[Tensor], sizes: list[Any]) -> list[Tensor]:
    is_tracked = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    run: Any = _apply if is_tracked or forward_ad._current_level >= 0 else _Call.forward
    return list(run(text, tuple(sizes), *tensors))


def _with_autocast(text: str, tensors: list[Tensor], sizes: list[Any]) -> Any:
    """A compiled graph runs with autocast off, so the script has to say that it was on."""
    script = parsed(text)
    if not (script.forward or script.is_own):
        text = script._replace(autocasts=autocasts()).text()
    with autocasting((None, None)):
        return CALL(text, tensors, sizes)


_LIBRARY.impl("call", _disable_dynamo(kernel.real), "CompositeExplicitAutograd")
_LIBRARY.impl("call", _with_autograd, "Autograd")
_LIBRARY.impl("call", _with_autocast, "AutocastCPU")
_LIBRARY.impl("call", _with_autocast, "AutocastCUDA")
torch.library.register_fake("hotfuse::call", kernel.fake, lib=_LIBRARY)
LOWERINGS[CALL] = kernel.lowered
