"""Updates an input as soon as its new value is known, so that later operations read the input itself.

AOTAutograd leaves updates to the graph's end, so a cache that is written and then read would be copied.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

aten = torch.ops.aten


def hoist(module: fx.GraphModule) -> None:
    """Moves each store whose value has other readers, where nothing later needs the old value."""
    graph = module.graph
    for store in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, value = store.args[:2]
        if not (isinstance(target, fx.Node) and isinstance(value, fx.Node)) or len(value.users) < 2:
            continue
        is_fresh = getattr(value.target, "namespace", None) == "aten" and not _may_alias(value)
        if target.op != "placeholder" or not is_fresh or not _is_alike(target.meta["val"], value.meta["val"]):
            continue
        is_old_needed = any(reader is not store and reader > value for reader in _readers(target))
        if not is_old_needed and all(map(_only_reads, _readers(value) - {store})):
            value.append(store)
            for user in [user for user in value.users if user is not store]:
                user.replace_input_with(value, store)


def _may_alias(node: fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    is_unmarked = node.target is operator.getitem or "unsafe" in str(node.target)
    return is_unmarked or schema is None or any(result.alias_info for result in schema.returns)


def _readers(node: fx.Node) -> set[fx.Node]:
    """All that use it, or anything that may be a view of it."""
    found, pending = set[fx.Node](), [node]
    while pending:
        for user in pending.pop().users.keys() - found:
            found.add(user)
            pending += [user] if user.target is not aten.copy_.default and _may_alias(user) else []
    return found


def _only_reads(reader: fx.Node) -> bool:
    """A result must not become an input's alias, and `as_strided` would see where the input lies."""
    is_aten = reader.target is operator.getitem or getattr(reader.target, "namespace", None) == "aten"
    return is_aten and "as_strided" not in str(reader.target)


def _is_alike(old: Any, new: Any) -> bool:
    same_axes = old.ndim == new.ndim and sym_eq((*old.shape, *old.stride()), (*new.shape, *new.stride()))
    return (old.dtype, old.device) == (new.dtype, new.device) and statically_known_true(same_axes)
