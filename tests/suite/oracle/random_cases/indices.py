"""Calls that read or write by index."""

import math

import torch

from .draw import FLAG, generates


@generates("embedding")
def embedding(d, name):
    rows = d.choice([1, 2, 5, 33])
    indices = torch.randint(rows, d.shape(0, 2)).to(
        d.choice([torch.int64] * 5 + [torch.int32] * 4 + [torch.uint8])
    )
    given, weight = d.given(indices), d.tensor([rows, *d.shape(1, 1)][: 1 if d.chance(0.05) else 2])
    options = d.options(padding_idx=[0, -1, -rows, rows - 1, rows], scale_grad_by_freq=FLAG)
    return f"{name}({given}, {weight}{options})"


def index_tensor(d, shape, extent, from_end=False, dtypes=(torch.int64,) * 8 + (torch.int32, torch.float32)):
    """Good indices, apart from some of another dtype."""
    return d.given(torch.randint(-extent * from_end, max(extent, 1), shape).to(d.choice(dtypes)))


@generates("embedding_bag")
def embedding_bag(d, name):
    rows, shape, d.values = d.choice([1, 2, 5, 33]), [d.randint(1, 9), d.randint(1, 9)], "normal"
    given, weight = index_tensor(d, shape, rows), d.tensor([rows, d.choice([1, 3, 16, 33])])
    mode = d.choice(["sum", "sum", "mean", "max"])
    factors = d.options(per_sample_weights=lambda: d.tensor(shape)) if mode == "sum" or d.chance(0.1) else ""
    return (
        f"{name}({given}, {weight}, mode='{mode}'{factors}{d.options(padding_idx=[0, -1, rows - 1, rows])})"
    )


@generates("gather take_along_dim take index_select one_hot")
def lookup(d, name):
    shape = d.shape(0 if d.chance(0.1) else 1, 3)
    if name == "one_hot":
        classes = d.choice([1, 2, 7, 33])
        return f"one_hot({index_tensor(d, shape, classes)}, {classes})"
    x, dim = d.tensor(shape), d.dim(len(shape))
    extent = shape[dim % len(shape)] if shape else 1
    if name == "take":
        return f"take({x}, {index_tensor(d, d.shape(0, 2), math.prod(shape), from_end=True)})"
    if name == "index_select":
        return f"index_select({x}, {dim}, {index_tensor(d, d.shape(0, 1), extent)})"
    wanted = [n if d.chance(0.7) else d.randint(1, n + 1) if name == "gather" else 1 for n in shape]
    if shape:
        wanted[dim % len(shape)] = d.choice([1, 1, 2, 5, 40])
    if name == "gather":
        return f"gather({x}, {dim}, {index_tensor(d, wanted, extent)})"
    if d.chance(0.2):
        return f"{name}({x}, {index_tensor(d, wanted, math.prod(shape))})"
    return f"{name}({x}, {index_tensor(d, wanted, extent, from_end=True)}, {dim})"


def places(d, shape, dim, extent, repeats):
    """Indices that differ along each line unless they may repeat. PyTorch leaves open which write wins."""
    if repeats or not shape or not extent:
        return index_tensor(d, shape, extent)
    lines = [extent if axis == dim % len(shape) else n for axis, n in enumerate(shape)]
    order = torch.rand(lines).argsort(dim % len(shape))
    return d.given(order[tuple(slice(n) for n in shape)].contiguous())


@generates("scatter scatter_add scatter_reduce index_add index_reduce index_copy index_fill")
def write(d, name):
    shape = d.shape(0 if d.chance(0.1) else 1, 3)
    how = d.choice(["sum", "prod", "mean", "amax", "amin"]) if "reduce" in name else None
    if how in ("prod", "amax", "amin") and d.values == "infinite":
        d.values = "ties"
    x, dim = d.tensor(shape), d.dim(len(shape))
    extent, repeats = shape[dim % len(shape)] if shape else 1, name not in ("scatter", "index_copy")
    count = d.choice([1, 1, 2, 5, 12] if how == "prod" else [1, 2, 5, 40]) if shape else 1
    count = count if repeats else min(count, extent)
    options = f", '{how}'{d.options(include_self=FLAG)}" if how else ""
    wanted = [count if axis == dim % len(shape) else n for axis, n in enumerate(shape)]
    if name == "index_fill":
        return f"{name}({x}, {dim}, {index_tensor(d, [count], extent, True)}, {d.number()})"
    if name.startswith("index"):
        options += d.options(alpha=[2, -1]) if name == "index_add" else ""
        return f"{name}({x}, {dim}, {places(d, [count], 0, extent, repeats)}, {d.tensor(wanted)}{options})"
    wanted = [d.randint(1, n + 1) if d.chance(0.15) and repeats else n for n in wanted]
    index = places(d, wanted, dim, extent, repeats)
    source = d.number() if name == "scatter" and d.chance(0.3) else d.tensor(wanted, d.other_dtype())
    return f"{name}({x}, {dim}, {index}, {source}{options})"


@generates("index_put")
def index_put(d, name):
    shape, accumulate = d.shape(1), d.chance(0.6)
    x, named = d.tensor(shape), d.randint(1, len(shape))
    if d.chance(0.15):
        return f"{name}({x}, [{d.tensor(shape[:named], 'bool')}], {d.tensor(shape[named:])}, {accumulate})"
    common = [d.randint(1, 4) for _ in range(d.randint(1, 2))] if accumulate else [min(shape[0], 3)]
    indices = [places(d, common, 0, shape[0], accumulate)]
    indices += [index_tensor(d, d.broadcastable(common), extent, True) for extent in shape[1:named]]
    values = d.tensor(d.broadcastable(common + shape[named:]))
    return f"{name}({x}, [{', '.join(indices)}], {values}, {accumulate})"


@generates("index_by_tensors")
def index_by_tensors(d, name):
    shape, common = d.shape(1), [d.randint(1, 4) for _ in range(d.randint(1, 2))]
    x = d.tensor(shape)

    def index(extent):
        if d.chance(0.55):
            return index_tensor(d, d.broadcastable(common), extent, True, [torch.int64, torch.int32])
        return d.choice([":", ":", "1:", "0", "None, :"])

    return f"{x}[{', '.join(index(extent) for extent in shape[: d.randint(1, len(shape))])},]"
