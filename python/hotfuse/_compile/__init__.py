"""The `torch.compile` back end.

AOTAutograd gives a forward and a backward graph of ATen operations, which `traced` makes plain data and
`caching` keeps on disk. For a call's `sizes`, `passes` makes one concrete, `classify` finds the nodes that
the lowerings can express, `grouping` gathers those into regions, and `emit` writes a straight-line function
that calls the regions and PyTorch in turn. `reuse` lets their results take dead buffers, and `cuda_graphs`
replays the function where the `settings` ask for that.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.schemas import SerializableAOTDispatchCompiler
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .._errors import classified
from .._native import Error
from .._torch.saving import may_be_lossy
from . import (
    caching,
    classes,
    decompositions,
    dynamo,
    fills,
    passes,
    pitfalls,
    resizes,
    seeds,
    settings,
    updates,
)
from .faithful import Faithful
from .joint import gives_gradients, partition
from .settings import Settings
from .whole import left_whole

dynamo.install()


def backend(
    module: fx.GraphModule,
    inputs: Sequence[object],
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="hotfuse")` calls."""
    chosen = settings.read(mode, options)
    updates.mend(module, fills.restore_check)
    updates.mend(module, classes.restore_check)
    updates.mend(module, resizes.keep_eager_s)
    with_twins = pitfalls.without_detached_twins(module)
    with_inputs = pitfalls.without_returned_inputs(module)
    has_new_overlap, uncounted = updates.overlap_test(module, inputs), updates.uncounted(module)
    compiled = updates.keeping_versions(_through_autograd(module, inputs, chosen), uncounted)

    def run(*args: Any) -> Any:
        function = compiled
        if forward_ad._current_level >= 0 and any(map(_has_tangent, args)):
            function = left_whole(module, "it has forward-mode tangents")
        elif has_new_overlap and has_new_overlap(args):
            function = left_whole(module, "an input that it updates now shares memory with another")
        elif may_be_lossy() and any(map(_requires_grad, args)):
            function = left_whole(module, "`saved_tensors_hooks` may change what it saves")
        try:
            results = function(*args)
        except Error as error:
            raise classified(error) from error.__cause__
        results = with_inputs(results, args) if with_inputs else results
        return with_twins(results) if with_twins else results

    return run


class _Unfit(Exception):
    """Stops AOTAutograd before it caches a graph that must run in eager."""


def _through_autograd(
    module: fx.GraphModule, inputs: Sequence[object], chosen: Settings
) -> Callable[..., Any]:
    if reason := pitfalls.misread_by_autograd(module):
        return left_whole(module, reason)
    faithful, ours = Faithful(), passes.Compiler(chosen)

    def stop_if_refused() -> None:
        if faithful.refused:
            # Eager then raises its own error, at the point where it would.
            raise _Unfit(f"eager refuses {faithful.refused}")

    def split(*args: Any, **options: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
        stop_if_refused()
        forward, backward = partition(*args, **options)
        if not gives_gradients(backward):
            # AOTAutograd may then detach every input, so that no result would require a gradient.
            raise _Unfit("its results require a gradient, and pass none on")
        return forward, backward

    def compiler_for(role: str) -> SerializableAOTDispatchCompiler:
        def compile_pass(traced: fx.GraphModule, examples: object) -> passes.Pass:
            stop_if_refused()
            return ours.compile(role, traced)

        return SerializableAOTDispatchCompiler(passes.Pass, compile_pass)

    compiler = aot_autograd(
        fw_compiler=compiler_for("forward"),
        bw_compiler=compiler_for("backward"),
        inference_compiler=compiler_for("inference"),
        decompositions=decompositions.table(),
        partition_fn=split,
        keep_inference_input_mutations=True,
    )
    try:
        with (
            passes.collecting() as made,
            caching.keyed(module, inputs, chosen),
            # A pass plans nothing until it runs.
            torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
            pitfalls.keeping_updates_of_scalars(module),
            faithful,
        ):
            compiled: Callable[..., Any] = compiler(module, inputs)
    except _Unfit as unfit:
        return left_whole(module, str(unfit))
    except RuntimeError as error:
        if not pitfalls.is_about_lost_history(error):
            raise
        return left_whole(module, "it updates a tensor that a backward pass would need")
    spares_seeds = made[-1].recipe.spares_seeds and not any(map(is_traceable_wrapper_subclass, inputs))
    return seeds.without_zeros(compiled) if spares_seeds else compiled


def _requires_grad(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled()


def _has_tangent(value: object) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None
