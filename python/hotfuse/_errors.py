"""Errors that can also be caught by the class that an array library would raise."""

from __future__ import annotations

import functools
import re

from ._native import Error

_BAD_INDEX = re.compile(r"\b(index|class) -?\d+ is out of range")


@functools.cache
def also_ours(cls: type[Exception]) -> type[Exception]:
    """A class whose instances are both `Error`s and of `cls`."""
    return Error if issubclass(Error, cls) else type("Error", (Error, cls), {"__module__": "hotfuse"})


def classified(error: Error) -> Exception:
    """The engine's error, which is an `IndexError` too if it is about an index."""
    if type(error) is not Error or not _BAD_INDEX.search(str(error)):
        return error
    return also_ours(IndexError)(*error.args).with_traceback(error.__traceback__)
