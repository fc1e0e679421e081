"""Finds the regions of a training step, by the back end's own tracing and grouping. The step never runs."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn
from unittest import mock

import torch
from torch import fx

from hotfuse import _compile
from hotfuse._compile import passes
from hotfuse._compile.classify import classify
from hotfuse._compile.grouping import group
from hotfuse._compile.region import Region, Site

_PASSES = {"forward": "fwd", "inference": "fwd", "backward": "bwd"}


class _Traced(Exception):
    """Stands in for the call of the compiled step."""


def _stop(*args: object) -> NoReturn:
    raise _Traced


def regions(step: Callable[[], object]) -> list[tuple[str, Site]]:
    """Each region in the order in which it would run, with its pass: `fwd` or `bwd`."""
    found: list[tuple[str, Site]] = []

    def collect(recipe: passes.Recipe) -> Any:
        nodes = recipe.traced.concrete({})
        classify(nodes)
        formed = [Region.around(members, set()) for members in group(nodes) if isinstance(members, list)]
        found.extend((_PASSES[recipe.role], region.site({}, False)) for region in formed if region.outputs)
        return mock.Mock(recipe=recipe)

    def backend(module: fx.GraphModule, inputs: Sequence[object]) -> Callable[..., Any]:
        _compile.backend(module, inputs)
        return _stop

    torch.compiler.reset()
    with mock.patch.object(passes, "_Runner", collect), contextlib.suppress(_Traced):
        torch.compile(step, backend=backend, fullgraph=True, dynamic=False)()
    if not found:
        raise RuntimeError("the back end formed no region: HOTFUSE_LOG=info says why")
    return found
