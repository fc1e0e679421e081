"""A forward, backward or inference pass: what is kept of AOTAutograd's graph, and what runs it."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._inductor.output_code import OutputCode

from .._native import Error
from .._torch.host import DTYPES, in_memory
from . import ahead, caching, log, numbers, order, reuse, seeds, stores
from .classify import classify
from .cuda_graphs import Boxed, Recording, Recordings
from .emit import emit
from .grouping import group
from .keys import offer_keys, with_keys
from .region import Shapes, Site
from .settings import Settings
from .sizes import AnySizes
from .traced import Sizes, Traced

_made: ContextVar[list[_Runner]] = ContextVar("made")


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
def collecting() -> Iterator[list[_Runner]]:
    """Gathers and joins the passes of one graph, which are compiled meanwhile or loaded from the cache."""
    made: list[_Runner] = []
    token = _made.set(made)
    try:
        yield made
    finally:
        _made.reset(token)
    if [each.recipe.role for each in made[-2:]] == ["forward", "backward"]:
        made[-2].follower = made[-1]
    for each in made:
        each.start_compiling()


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
        self._run = _Runner(recipe)
        # AOTAutograd then hands over its list, so that each saved tensor is freed after its last use.
        self._boxed_call = True
        _made.get([]).append(self._run)
        if recipe.recording.warning:
            log.note(recipe.recording.warning, logging.WARNING)

    def __call__(self, args: Any) -> Any:
        return self._run(args)

    def prepare_for_serialization(self) -> None:
        """This is a copy, which is only pickled."""
        self._packed = caching.pack(self._run.recipe)
        del self._run

    def post_compile(self, *_: object, **options: object) -> None:
        """This has just been unpickled."""
        Pass.__init__(self, caching.unpack(self._packed))


class _Runner:
    """Takes a pass's arguments, and calls the function that fits them."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        # A forward pass's backward pass.
        self.follower: _Runner | None = None
        self._sizes, self._variant = functools.cache(self._at_any_sizes), functools.cache(self._recorded)
        # The regions of functions that have not been called yet.
        self._sites: list[Site] = []
        self._ahead = ahead.Ahead()

    def __call__(self, args: list[Any]) -> Any:
        recipe = self.recipe
        absent = tuple(position for position in recipe.seeded if args[position] is None)
        for position in recipe.seeded:
            # CUDA graphs take only tensors and integers.
            args[position] = 0 if position in absent else in_memory(args[position])
        for position in recipe.updated if not torch.is_inference_mode_enabled() else ():
            if args[position].is_inference():
                raise Error("Inplace update to inference tensor outside InferenceMode is not allowed")
        overwrites = bool(recipe.donated) and not torch._C._autograd._get_current_graph_task_keep_graph()
        return self._variant(overwrites, absent)(args)

    def start_compiling(self) -> None:
        """Has the regions of a first pass and of its follower compile while Dynamo finishes its work."""
        if (
            self.recipe.role != "backward"
            and not self.recipe.tuned
            and self._sizes(False, ()).make_if_static()
        ):
            self._start()

    def _start(self) -> None:
        self._ahead.start(self._taken_sites())
        if self.follower:
            self._ahead.start(self.follower.expected_sites())

    def expected_sites(self) -> list[Site]:
        """Those of a backward pass's likely function: one that runs once, from a loss if there is one."""
        recipe, inputs = self.recipe, [line for line in self.recipe.traced.lines if line.op == "placeholder"]
        others = tuple(at for at in recipe.seeded if (tensor := inputs[at].tensor) and tensor.shape)
        absent = others if recipe.spares_seeds and len(others) < len(recipe.seeded) else ()
        self._sizes(bool(recipe.donated), absent).make_if_static()
        return self._taken_sites()

    def _taken_sites(self) -> list[Site]:
        sites, self._sites = self._sites, []
        return sites

    def _recorded(self, overwrites: bool, absent: tuple[int, ...]) -> Boxed:
        return self.recipe.recording.around(self._sizes(overwrites, absent))

    def _at_any_sizes(self, overwrites: bool, absent: tuple[int, ...]) -> AnySizes:
        make = functools.partial(self._specialise, self.recipe.donated if overwrites else (), absent, {})
        # Unfused, a step of training would need more memory, and would draw other numbers under `checkpoint`.
        return AnySizes(self.recipe.traced, absent, make, may_leave=self.recipe.role == "inference")

    def _specialise(
        self, donated: Collection[int], absent: tuple[int, ...], seen: dict[int, Shapes], sizes: Sizes
    ) -> Boxed:
        nodes = seeds.with_zeros(self.recipe.traced.concrete(sizes), absent)
        offer_keys(nodes)
        classify(nodes)
        steps = order.for_less_memory(group(with_keys(nodes)))
        function, sites = emit(steps, seen, donated, self.recipe.tuned)
        self._sites += sites
        report = log.report(self.recipe.role, nodes, sum(isinstance(step, list) for step in steps))

        is_new = True

        def run(args: list[Any]) -> Any:
            nonlocal is_new
            if not is_new:
                return function(args)
            is_new = False
            report()
            self._start()
            with self._ahead.finishing(self.recipe.tuned):
                return function(args)

        return run
