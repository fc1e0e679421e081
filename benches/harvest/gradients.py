"""Writes each gradient so that the text language and PyTorch both take it."""

import dataclasses
from collections.abc import Sequence

from .trace import Value, rewritten


def with_plain_gradients(outputs: Sequence[Value]) -> list[Value]:
    """Each `grad` has a list of one source, which is a `detach`, and its result is taken from a list."""
    return rewritten(outputs, _rule)


def _rule(value: Value) -> Value:
    if value.operation not in ("grad", "_max_pool_backward"):
        return value
    if value.operation == "grad":
        y, x, seed = value.args
    else:
        # No public operation takes the saved positions, so the program reads the pool's input in their place.
        seed, like, positions, *window = value.args
        layout = {"layout": positions.kwargs["layout"]}
        x = Value("input", positions.args, like.dtype, like.shape, layout)
        y = x.then(f"max_pool{len(window[0])}d", *window, shape=seed.shape)
    source = x if x.operation == "detach" else x.then("detach", shape=x.shape)
    [y] = rewritten([y], lambda each: source if each is x else each)
    return dataclasses.replace(value, operation="grad", args=(y, [source], seed))
