"""Ranges that show a graph's regions in PyTorch's profiler."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterable
from typing import Any

import torch

# A profiler's column shows little more.
_MOST_NAMED = 6


def title(operations: Iterable[str]) -> str:
    """A region's name, from those of ATen's operations in it."""
    names = list(dict.fromkeys(name.strip("_") for name in operations if name != "getitem"))
    return "hotfuse::" + ", ".join(names[:_MOST_NAMED] + ["..."] * (len(names) > _MOST_NAMED))


def with_ranges(function: Any, titles: dict[str, str]) -> Callable[[list[Any]], Any]:
    """A twin of a function, in which each call of these globals is a range."""

    def ranged(region: Callable[..., Any], name: str) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            with torch._C._profiler._RecordFunctionFast(name):
                return region(*args)

        return call

    wrapped = {name: ranged(function.__globals__[name], text) for name, text in titles.items()}
    return types.FunctionType(function.__code__, function.__globals__ | wrapped)
