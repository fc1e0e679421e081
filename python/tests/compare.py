"""Everything about a call that must be as in eager."""

import pytest
import torch
from torch.testing import assert_close

import hotfuse as hf


def significant_strides(x):
    return [stride for stride, extent in zip(x.stride(), x.shape, strict=True) if extent > 1 and x.numel()]


def facts(x):
    return x.dtype, tuple(x.shape), significant_strides(x), x.requires_grad, x.device


def sharing(tensors):
    """Which of some tensors are in one memory."""
    return [[bool(x.numel() and y.numel()) and torch._C._is_alias_of(x, y) for y in tensors] for x in tensors]


def is_stale(x):
    """Whether it is a view that autograd refuses to use, since its base was updated."""
    try:
        _ = x.grad_fn
    except RuntimeError:
        return True
    return False


def assert_laid_out_alike(ours, theirs):
    """Two lists of tensors agree in dtypes, shapes, strides, `requires_grad` and shared memory."""
    for describe in [lambda tensors: list(map(facts, tensors)), sharing]:
        assert describe(ours) == describe(theirs), f"{describe(ours)} is not {describe(theirs)}"


def assert_same(ours, theirs, **tolerances):
    """They agree in values too."""
    assert_laid_out_alike(ours, theirs)
    # `assert_close` itself would raise on a stale view, which still has values.
    ours = [x.detach() if is_stale(y) else x for x, y in zip(ours, theirs, strict=True)]
    assert_close(ours, [y.detach() for y in theirs], equal_nan=True, **tolerances)


def seed_for(y):
    return ((torch.arange(y.numel(), device=y.device) * 3 % 7 - 3) / 4).reshape(y.shape).to(y.dtype)


def gradients(results, leaves, **options):
    """The gradient by each leaf, or None, for fixed seeds."""
    tracked = [y for y in results if y.requires_grad]
    if not tracked or not leaves:
        return [None] * len(leaves)
    return list(
        torch.autograd.grad(tracked, leaves, list(map(seed_for, tracked)), allow_unused=True, **options)
    )


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="hotfuse")


both_ways = pytest.mark.parametrize("wrap", [hf.fuse, compiled], ids=["decorated", "compiled"])


def check(wrap, function, *inputs, **tolerances):
    seen = []
    for each in [wrap(function), function]:
        leaves = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
        results = each(*leaves)
        results = [*results] if isinstance(results, tuple | list) else [results]
        seen.append((results + leaves, gradients(results, [x for x in leaves if x.requires_grad])))
    assert_same(seen[0][0], seen[1][0], **tolerances)
    assert_close(seen[0][1], seen[1][1], equal_nan=True, **tolerances)


def leaf(*shape, device="cpu", dtype=None):
    return torch.randn(shape, device=device, dtype=dtype, requires_grad=True)
