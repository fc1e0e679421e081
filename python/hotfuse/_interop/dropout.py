"""Makes a dropout in Dynamo's graph hotfuse's, with a key, so that a pullback draws the same mask."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx

from .._torch.host import KEYS
from . import own
from .stretch import value_of

_DEFAULTS = {"input": None, "p": 0.5, "training": True, "inplace": False}
_DROPOUTS = (torch.nn.functional.dropout, torch.dropout)


def keyed(node: fx.Node) -> list[fx.Node]:
    """The nodes that do what this one did: itself, after a new one for its key if it is a dropout."""
    if node.target not in _DROPOUTS:
        return [node]
    given: dict[str, Any] = _DEFAULTS | dict(zip(_DEFAULTS, node.args, strict=False)) | dict(node.kwargs)
    is_drawn = (
        given.get("train", given["training"]) is True and type(given["p"]) is float and 0 < given["p"] < 1
    )
    if not is_drawn or given["inplace"] or type(value := value_of(node)) is not torch._subclasses.FakeTensor:
        return [node]
    with node.graph.inserting_before(node):
        key = node.graph.call_function(torch.randint, (KEYS, ()), {"device": value.device})
    with value.fake_mode:
        key.meta["example_value"] = value.new_empty((), dtype=torch.int64)
    node.target, node.kwargs = own.operation, {"key": key}
    node.args = ("dropout", value.device, given["input"], given["p"])
    return [key, node]
