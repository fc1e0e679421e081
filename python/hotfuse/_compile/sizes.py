"""Chooses the function for a call's sizes, and spares inference from planning for sizes that never settle.

A function is made for the values of some symbols. Whatever depends on the others is left to PyTorch.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from .._body import Ref, instances
from .._torch.lowerings import LOWERINGS, VIEWS
from .cuda_graphs import Boxed
from .traced import Sizes, Traced

# The functions that one graph keeps.
_MOST_FUNCTIONS = 128
# A symbol is restless once it has had more values than this. A function's kernels are general by then.
_MOST_VALUES = 4
# The part of a graph's operations that may be left to PyTorch, to spare a plan for each value.
_SMALL_PART = 0.25
# In a full table, sizes take the place of the oldest after this many calls.
_CALLS_TO_ENTER = 64

# The value of each symbol, or None where any will do.
Key = tuple[int | None, ...]


class AnySizes:
    """Runs a pass. Unless it `may_leave` operations to PyTorch, each set of sizes gets its own function."""

    def __init__(
        self, traced: Traced, absent: Collection[int], make: Callable[[Sizes], Boxed], may_leave: bool
    ) -> None:
        readers = traced.size_readers(without=absent)
        self._traced, self._make, self._may_leave = traced, make, may_leave
        self._symbols, self._readers = list(readers), list(readers.values())
        self._functions: dict[Key, Boxed] = {}
        self._values = [set[int | None]() for _ in readers]
        # The restless symbols, and those of them on which little depends, such as a cache's length.
        self._restless, self._minor = set[Any](), set[Any]()
        self._calls = Counter[Key]()
        self._lock = threading.RLock()

    def __call__(self, args: list[Any]) -> Any:
        sizes = tuple([read(args) for read in self._readers])
        function = self._functions.get(sizes) or self._functions.get(self._without(self._minor, sizes))
        return (function or self._miss(sizes))(args)

    def make_if_static(self) -> bool:
        """Makes the only function now, if the pass has no symbols, and tells whether that is so."""
        if not self._symbols:
            self._miss(())
        return not self._symbols

    def _without(self, symbols: set[Any], sizes: Key) -> Key:
        return tuple([None if each in symbols else n for each, n in zip(self._symbols, sizes, strict=True)])

    def _miss(self, sizes: Key) -> Boxed:
        with self._lock:
            if self._may_leave:
                self._notice(sizes)
            key = self._without(self._minor, sizes)
            if self._may_leave and len(self._functions) >= _MOST_FUNCTIONS and not self._is_frequent(key):
                key = self._without(self._restless, sizes)
            if key not in self._functions:
                known = {each: n for each, n in zip(self._symbols, key, strict=True) if n is not None}
                self._functions[key] = self._make(known)
                if len(self._functions) > _MOST_FUNCTIONS:
                    del self._functions[next(iter(self._functions))]
            return self._functions[key]

    def _notice(self, sizes: Key) -> None:
        for symbol, values, size in zip(self._symbols, self._values, sizes, strict=True):
            if symbol not in self._restless:
                values.add(size)
                if len(values) > _MOST_VALUES:
                    self._restless.add(symbol)
                    if _part_that_depends(self._traced, self._minor | {symbol}) <= _SMALL_PART:
                        self._minor = self._minor | {symbol}

    def _is_frequent(self, key: Key) -> bool:
        if len(self._calls) > _MOST_FUNCTIONS * _CALLS_TO_ENTER:
            self._calls.clear()
        self._calls[key] += 1
        return self._calls[key] >= _CALLS_TO_ENTER and bool(self._calls.pop(key))


def _part_that_depends(traced: Traced, symbols: set[Any]) -> float:
    """Of the operations that we could take, those that read or give a layout with these symbols."""
    layouts = [line.symbols() & symbols for line in traced.lines]
    found = [
        any(layouts[each] for each in [number, *(ref.number for ref in instances(line.args, Ref))])
        for number, line in enumerate(traced.lines)
        if line.op == "call_function" and line.target in LOWERINGS and line.target not in VIEWS
    ]
    return sum(found) / max(len(found), 1)
