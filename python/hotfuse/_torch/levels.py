"""Finds the results of a trace that other results are computed from, and orders them by that.

A result's level is above that of each result which it uses. A view has the level of its base.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.autograd.graph import GradientEdge

from .._tracing.trace import OUTPUT, Source
from .tensor import Traced

# A node of autograd, and the number of one of its outputs.
Edge = tuple[Any, int]


@dataclass
class Level:
    """The numbers of its results. Those of views follow those of the program's outputs."""

    outputs: list[int] = field(default_factory=list)
    # What each call makes early, and the result that it then stands for.
    views: list[tuple[Source, int]] = field(default_factory=list)
    # Those that some other result is computed from.
    used: list[int] = field(default_factory=list)


@dataclass
class Levels:
    """A trace's results by their levels."""

    levels: list[Level]
    # In the trace's graph, for each result that is used.
    edges: dict[int, GradientEdge]
    # How many results a call makes, and where it then finds each leaf.
    count: int
    sources: list[Source]


def _edge(traced: Any) -> Edge | None:
    try:
        node = traced.grad_fn if type(traced) is Traced else None
    except RuntimeError:  # Autograd refuses every use of such a view.
        return None
    return None if node is None else (node, traced.output_nr)


def _depths(results: set[Edge], views: set[Edge]) -> tuple[dict[Any, int], set[Edge]]:
    """For each node, the most results on one path below it. Also the results that are below any node."""
    depths: dict[Any, int] = {}
    used, pending = set[Edge](), [node for node, _ in results]
    while pending:
        node = pending[-1]
        edges = [edge for edge in node.next_functions if edge[0] is not None]
        if unknown := [below for below, _ in edges if below not in depths]:
            pending += unknown
            continue
        used.update(results.intersection(edges))
        through = (
            max(depths[edge[0]], 1) if edge in views else depths[edge[0]] + (edge in results)
            for edge in edges
        )
        depths[pending.pop()] = max(through, default=0)
    return depths, used


def levels_of(outputs: Sequence[Any], sources: Sequence[Source], leaves: Sequence[Any]) -> Levels | None:
    """None if no result uses another. `outputs` has None for one that needs no gradient."""
    edges = {number: edge for number, y in enumerate(outputs) if (edge := _edge(y))}
    views = {
        source: edge
        for source, leaf in zip(sources, leaves, strict=True)
        if source.makers and source.history is None and (edge := _edge(leaf))
    }
    if len(edges) + len(views) < 2:
        return None
    depths, used = _depths({*edges.values(), *views.values()}, set(views.values()))
    if not used:
        return None
    level_of = {number: depths[node] for number, (node, _) in edges.items()}
    levels = [Level() for _ in range(max(level_of.values(), default=0) + 1)]
    for number, level in level_of.items():
        levels[level].outputs.append(number)

    made: dict[Source, int] = {}

    def nearest(source: Source) -> Source:
        """A view as one of the last view on its way that is a result too."""
        if source in made:
            return Source(OUTPUT, made[source])
        below = _chain(views[source]) if source in views else []
        for count in range(len(source.makers) - 1, 0, -1):
            if (parent := source._replace(makers=source.makers[:count])) in made and views.get(
                parent
            ) in below:
                return Source(OUTPUT, made[parent], source.makers[count:])
        return source

    count = len(outputs)
    for source in sorted(dict.fromkeys(sources), key=lambda source: len(source.makers)):
        if source.history is not None and edges.get(source.history) in used:
            levels[level_of[source.history]].views.append((source, source.history))
            made[source] = source.history
        elif views.get(source) in used:
            edges[count], level_of[count] = views[source], max(depths[views[source][0]] - 1, 0)
            levels[level_of[count]].views.append((nearest(source), count))
            made[source], count = count, count + 1
    kept = {number: GradientEdge(*edge) for number, edge in edges.items() if edge in used}
    for number in kept:
        levels[level_of[number]].used.append(number)
    return Levels(levels, kept, count, list(map(nearest, sources)))


def _chain(edge: Edge) -> list[Edge]:
    """What a view's gradient passes through, by each node's first input."""
    chain = []
    while edge[0] is not None and edge[0].next_functions:
        chain.append(edge := edge[0].next_functions[0])
    return chain
