"""A forward, backward or inference pass: what is kept of AOTAutograd's graph, and what runs it."""

from __future__ import annotations

import contextlib
import functools
import logging
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._inductor.output_code import OutputCode

from .._native import Error
from .._torch.host import DTYPES, in_memory
from . import caching, log, numbers, order, reuse, seeds, stores
from .classify import classify
from .cuda_graphs import Boxed, Recording, Recordings
from .emit import emit
from .grouping import group
from .keys import offer_keys, with_keys
from .region import Shapes
from .settings import Settings
from .sizes import AnySizes
from .traced import Sizes, Traced

_made: ContextVar[list[Recipe]] = ContextVar("made")


@dataclass(frozen=True)
class Recipe:
    """All that running a pass needs. It holds nothing of the tracer's, so another process can use it."""

    role: str
    traced: Traced
    tuned: bool
    recording: Recording
    # These are positions among the inputs.
    seeded: list[int]
    updated: list[int]
    donated: frozenset[int]
    # Whether None will do for some of the seeds.
    spares_seeds: bool


@contextlib.contextmanager
def collecting() -> Iterator[list[Recipe]]:
    """Gathers the passes that are compiled meanwhile, or loaded from the cache."""
    token = _made.set([])
    try:
        yield _made.get()
    finally:
        _made.reset(token)


class Compiler:
    """Compiles the forward and the backward pass of one graph, or its one pass for inference."""

    def __init__(self, chosen: Settings) -> None:
        self._tuned = chosen.tuned
        self._recordings = Recordings() if chosen.cuda_graphs else None
        # The positions of the backward pass's inputs that nothing outside the graph can see.
        self._offered: list[int] = []
        self._made = set[str]()

    def compile(self, role: str, module: fx.GraphModule) -> Pass:
        """`role` is `forward`, `backward` or `inference`."""
        # AOTAutograd would refuse a later `retain_graph`. Here such a call only leaves its inputs alone.
        if (context := torch._guards.TracingContext.try_get()) and context.fw_metadata:
            self._offered += context.fw_metadata.bw_donated_idxs or []
            context.fw_metadata.bw_donated_idxs = []
        placeholders = module.graph.find_nodes(op="placeholder")
        numbers.unwrap(module)
        stores.hoist(module)
        copies = module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
        updated = [placeholders.index(copy.args[0]) for copy in copies if copy.args[0] in placeholders]

        if role == "backward":
            donated = reuse.donations(module, self._offered, self._made)
        else:
            donated, self._made = frozenset(), reuse.made_by_aten(module)
        recording = self._recordings.of(role, module, updated) if self._recordings else Recording()
        traced, seeded = Traced(module, DTYPES[torch.get_default_dtype()].name), seeds.positions(module)
        spares_seeds = seeds.may_be_absent(traced, seeded)
        return Pass(Recipe(role, traced, self._tuned, recording, seeded, updated, donated, spares_seeds))


class Pass(OutputCode):
    """As AOTAutograd calls and caches it."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._run = recipe, _runner(recipe)
        # AOTAutograd then hands over its list, so that each saved tensor is freed after its last use.
        self._boxed_call = True
        _made.get([]).append(recipe)
        if recipe.recording.warning:
            log.note(recipe.recording.warning, logging.WARNING)

    def __call__(self, args: Any) -> Any:
        return self._run(args)

    def prepare_for_serialization(self) -> None:
        """This is a copy, which is only pickled."""
        self._packed = caching.pack(self._recipe)
        del self._recipe, self._run

    def post_compile(self, *_: object, **options: object) -> None:
        """This has just been unpickled."""
        Pass.__init__(self, caching.unpack(self._packed))


def _runner(recipe: Recipe) -> Boxed:
    seeded, updated, donated = recipe.seeded, recipe.updated, recipe.donated

    @functools.cache
    def variant(overwrites: bool, absent: tuple[int, ...]) -> Boxed:
        return recipe.recording.around(_at_any_sizes(recipe, donated if overwrites else frozenset(), absent))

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

    return run


def _at_any_sizes(recipe: Recipe, donated: frozenset[int], absent: tuple[int, ...]) -> Boxed:
    seen: dict[int, Shapes] = {}

    def specialise(sizes: Sizes) -> Boxed:
        start = time.perf_counter()
        nodes = recipe.traced.concrete(sizes)
        nodes = seeds.with_zeros(nodes, absent)
        offer_keys(nodes)
        classify(nodes)
        steps = order.for_less_memory(group(with_keys(nodes)))
        function = emit(steps, seen, donated, recipe.tuned)
        regions = sum(isinstance(step, list) for step in steps)
        log.report(recipe.role, nodes, regions, time.perf_counter() - start)
        return function

    # Unfused, a step of training would need more memory, and would draw other numbers under `checkpoint`.
    return AnySizes(recipe.traced, absent, specialise, may_leave=recipe.role == "inference")
