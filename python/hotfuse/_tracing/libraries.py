"""Tells a user's code and objects from those of libraries, whose own state is taken not to change."""

from __future__ import annotations

import array
import contextvars
import datetime
import os
import random
import sys
import time
import types
import weakref
from collections.abc import Iterator

_LIBRARIES = sys.stdlib_module_names | {
    "hotfuse",
    "torch",
    "numpy",
    "cupy",
    "cupyx",
    "jax",
    "jaxlib",
    "ml_dtypes",
}
# These keep a user's settings and parameters, and read them in Python.
_KEEPERS = ("torch.nn.modules.", "torch.nn.utils.", "collections.", "os.", "dataclasses.", "argparse.")
# The attributes of a module are followed through its own dictionaries, whichever of these has found them.
_FOLLOWED = ("__getattr__", "__setattr__", "__delattr__")

_CLOCKS = [each for name, each in vars(time).items() if callable(each) and name != "sleep"]
_FICKLE = [*_CLOCKS, os.urandom, datetime.datetime, datetime.date]
_OPAQUE = (Iterator, random.Random, bytearray, memoryview, array.array, contextvars.ContextVar, weakref.ref)


def is_library(module: object) -> bool:
    """Whether the module of this name belongs to Python, to an array library or to us."""
    # The code of a named tuple has a module of its own.
    return isinstance(module, str) and (
        module.partition(".")[0] in _LIBRARIES or module.startswith("namedtuple_")
    )


def is_watched(code: types.CodeType, module: object) -> bool:
    """Whether what this code of this module reads is guarded."""
    if module == "torch.nn.modules.module" and code.co_name in _FOLLOWED:
        return False
    return not is_library(module) or f"{module}.".startswith(_KEEPERS)


def is_fickle(value: object) -> bool:
    """Whether an object, or the owner of a method, has state that changes and that no guard can see."""
    if isinstance(value, types.BuiltinMethodType | types.MethodType) and is_fickle(value.__self__):
        return True
    is_generator = str(type(value).__module__).startswith("numpy.random.")
    return is_generator or isinstance(value, _OPAQUE) or any(value is each for each in _FICKLE)


def namespaces(instance: object) -> tuple[str, ...]:
    """The entries of an object's `__dict__` that hold more of its attributes."""
    torch = sys.modules.get("torch")
    is_module = torch is not None and isinstance(instance, torch.nn.Module)
    return ("_parameters", "_buffers", "_modules") if is_module else ()
