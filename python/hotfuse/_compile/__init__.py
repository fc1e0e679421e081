"""The `torch.compile` back end.

AOTAutograd gives a forward and a backward graph of ATen operations. For each set of sizes, `graph` makes
one concrete, `classify` finds the nodes that the lowerings can express, `grouping` gathers those into
regions, and `emit` writes a straight-line function that calls the regions and PyTorch in turn. `reuse` lets
their results take dead buffers, and `cuda_graphs` replays the function where the `settings` ask for that.
"""

from __future__ import annotations

import functools
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch.autograd import forward_ad

from .. import _native
from .._native import Error
from .._torch.host import DTYPES, in_memory
from .._torch.saving import may_be_lossy
from . import decompositions, dynamo, fills, graph, pitfalls, reuse, seeds, settings, stores
from .classify import classify
from .cuda_graphs import Boxed, Recordings
from .emit import emit
from .faithful import Faithful
from .graph import Kind, Node
from .grouping import group
from .joint import gives_gradients, partition
from .keys import offer_keys, with_keys
from .region import Shapes
from .settings import Settings
from .whole import left_whole

_log = logging.getLogger("hotfuse")

# The sets of sizes that one graph keeps its function for.
_MOST_SIZES = 128

dynamo.install()


def backend(
    module: fx.GraphModule,
    inputs: Sequence[object],
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="hotfuse")` calls."""
    chosen = settings.read(mode, options)
    fills.restore_checks(module)
    with_twins = pitfalls.without_detached_twins(module)
    with_inputs = pitfalls.without_returned_inputs(module)
    compiled = _through_autograd(module, inputs, chosen)

    has_new_overlap = pitfalls.overlap_test(module, inputs)

    def run(*args: Any) -> Any:
        function = compiled
        if forward_ad._current_level >= 0 and any(map(_has_tangent, args)):
            function = left_whole(module, "it has forward-mode tangents")
        elif has_new_overlap and has_new_overlap(args):
            function = left_whole(module, "an input that it updates now shares memory with another")
        elif may_be_lossy() and any(map(_requires_grad, args)):
            function = left_whole(module, "`saved_tensors_hooks` may change what it saves")
        results = function(*args)
        results = with_inputs(results, args) if with_inputs else results
        return with_twins(results) if with_twins else results

    return run


def _through_autograd(
    module: fx.GraphModule, inputs: Sequence[object], chosen: Settings
) -> Callable[..., Any]:
    if reason := pitfalls.misread_by_autograd(module):
        return left_whole(module, reason)
    backwards: list[fx.GraphModule] = []

    def split(*args: Any, **options: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
        forward, backward = partition(*args, **options)
        backwards.append(backward)
        return forward, backward

    passes = _Passes(chosen)
    compiler = aot_autograd(
        fw_compiler=functools.partial(passes.compile, "forward"),
        bw_compiler=functools.partial(passes.compile, "backward"),
        inference_compiler=functools.partial(passes.compile, "inference"),
        decompositions=decompositions.table(),
        partition_fn=split,
        keep_inference_input_mutations=True,
    )
    try:
        with pitfalls.keeping_updates_of_scalars(module), Faithful() as faithful:
            compiled: Callable[..., Any] = compiler(module, inputs)
    except RuntimeError as error:
        if not pitfalls.is_about_lost_history(error):
            raise
        return left_whole(module, "it updates a tensor that a backward pass would need")
    if faithful.refused:
        # Eager then raises its own error, at the point where it would.
        return left_whole(module, f"eager refuses {faithful.refused}")
    if not all(map(gives_gradients, backwards)):
        # AOTAutograd may then detach every input, so that no result would require a gradient.
        return left_whole(module, "its results require a gradient, and pass none on")
    has_spare_results = any(seeds.may_be_absent(backward, inputs) for backward in backwards[-1:])
    return seeds.without_zeros(compiled) if has_spare_results else compiled


def _requires_grad(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled()


def _has_tangent(value: object) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


class _Passes:
    """Compiles the forward and the backward pass of one graph, or its one pass for inference."""

    def __init__(self, chosen: Settings) -> None:
        self._tuned = chosen.tuned
        self._recordings = Recordings() if chosen.cuda_graphs else None
        # The backward pass is compiled later, when the default may be another.
        self._default_float = DTYPES[torch.get_default_dtype()].name
        # The positions of the backward pass's inputs that nothing outside the graph can see.
        self._offered: list[int] = []
        self._made = set[str]()

    def compile(self, role: str, module: fx.GraphModule, examples: object) -> Boxed:
        # AOTAutograd would refuse a later `retain_graph`. Here such a call only leaves its inputs alone.
        if (context := torch._guards.TracingContext.try_get()) and context.fw_metadata:
            self._offered += context.fw_metadata.bw_donated_idxs or []
            context.fw_metadata.bw_donated_idxs = []
        placeholders = module.graph.find_nodes(op="placeholder")
        seeded = seeds.positions(module)
        stores.hoist(module)
        copies = module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
        updated = [placeholders.index(copy.args[0]) for copy in copies if copy.args[0] in placeholders]

        if role == "backward":
            donated = reuse.donations(module, self._offered, self._made)
        else:
            donated, self._made = frozenset(), reuse.made_by_aten(module)
        record = self._recordings.wrapper(role, module, updated) if self._recordings else None

        @functools.cache
        def variant(overwrites: bool, absent: tuple[int, ...]) -> Boxed:
            function = self._at_any_sizes(role, module, donated if overwrites else frozenset(), absent)
            return record(function) if record else function

        def run(args: list[Any]) -> Any:
            absent = tuple(position for position in seeded if args[position] is None)
            for position in seeded:
                # CUDA graphs take only tensors and integers.
                args[position] = 0 if position in absent else in_memory(args[position])
            for position in updated:
                if args[position].is_inference() and not torch.is_inference_mode_enabled():
                    raise Error("Inplace update to inference tensor outside InferenceMode is not allowed")
            overwrites = bool(donated) and not torch._C._autograd._get_current_graph_task_keep_graph()
            return variant(overwrites, absent)(args)

        # AOTAutograd then hands over its list, so that each saved tensor is freed after its last use.
        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    def _at_any_sizes(
        self, role: str, module: fx.GraphModule, donated: frozenset[int], absent: tuple[int, ...]
    ) -> Boxed:
        readers = graph.size_readers(module, without=absent)
        seen: dict[int, Shapes] = {}

        @functools.lru_cache(_MOST_SIZES)
        def specialise(*sizes: int) -> Boxed:
            nodes = graph.concrete(module, dict(zip(readers, sizes, strict=True)), self._default_float)
            nodes = seeds.with_zeros(nodes, absent)
            offer_keys(nodes)
            classify(nodes)
            steps = group(with_keys(nodes))
            _report(role, nodes, regions=sum(isinstance(step, list) for step in steps))
            return emit(steps, seen, donated, self._tuned)

        return lambda args: specialise(*[read(args) for read in readers.values()])(args)


def _report(role: str, nodes: list[Node], regions: int) -> None:
    work = [node for node in nodes if isinstance(node.target, torch._ops.OperatorBase)]
    fused = Counter(node.operation for node in work if node.kind is Kind.FUSED)
    left = Counter(node.operation for node in work if node.kind is Kind.OPAQUE)
    reasons = {node.operation: f" ({node.refusal})" for node in work if node.refusal}

    def listed(counts: Counter[str], notes: dict[str, str]) -> str:
        return ", ".join(f"{n} {name}{notes.get(name, '')}" for name, n in counts.most_common()) or "nothing"

    line = (
        f"{role}: fused into {regions} regions: {listed(fused, {})}; left to PyTorch: {listed(left, reasons)}"
    )
    _log.info("%s", line, extra={"fused": fused, "left": left, "regions": regions})
    _native.log_info(line)
