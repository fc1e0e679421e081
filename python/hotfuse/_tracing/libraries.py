"""Tells a user's code and objects from those of libraries, whose own state is taken not to change."""

from __future__ import annotations

import array
import contextvars
import datetime
import functools
import operator
import os
import random
import sys
import time
import types
import weakref
from collections.abc import Iterator, MappingView

_LIBRARIES = {"hotfuse", "torch", "numpy", "cupy", "cupyx", "jax", "jaxlib", "ml_dtypes"}
# These keep a user's settings and parameters, and read them in Python.
_KEEPERS = ("torch.nn.modules.", "torch.nn.utils.", "collections.", "os.", "dataclasses.", "argparse.")
# The attributes of a module are followed through its own dictionaries, whichever of these has found them.
_FOLLOWED = ("__getattr__", "__setattr__", "__delattr__")

_CLOCKS = [each for name, each in vars(time).items() if callable(each) and name != "sleep"]
_FICKLE = [*_CLOCKS, os.urandom, datetime.datetime, datetime.date]
_SEEDERS = ("seed", "seed_all", "manual_seed", "manual_seed_all", "initial_seed")
_OPAQUE = (
    Iterator,
    MappingView,
    operator.attrgetter,
    operator.methodcaller,
    random.Random,
    bytearray,
    memoryview,
    array.array,
    contextvars.ContextVar,
    weakref.ref,
)


def is_library(module: object) -> bool:
    """Whether the module of this name belongs to Python, to an array library or to us."""
    return isinstance(module, str) and _is_library(module)


@functools.cache
def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    if package not in sys.stdlib_module_names:
        # The code of a named tuple has a module of its own.
        return package in _LIBRARIES or module.startswith("namedtuple_")
    # A package of the user's may hide one of Python's.
    path = getattr(sys.modules.get(module), "__file__", None)
    return (
        path.startswith((os.path.dirname(os.__file__), sys.base_exec_prefix)) if path else "." not in module
    )


def is_method(frame: types.FrameType) -> bool:
    """Whether a library's code may be a method, which is watched if its object is."""
    code, module = frame.f_code, str(frame.f_globals.get("__name__"))
    is_followed = module == "torch.nn.modules.module" or module.partition(".")[0] == "hotfuse"
    return code.co_argcount > 0 and code.co_varnames[0] == "self" and not is_followed


def is_watched(code: types.CodeType, module: object) -> bool:
    """Whether what this code of this module reads is guarded."""
    if module == "torch.nn.modules.module" and code.co_name in _FOLLOWED:
        return False
    return not is_library(module) or f"{module}.".startswith(_KEEPERS)


def is_fickle(value: object) -> bool:
    """Whether an object, or the owner of a method, has state that changes and that no guard can see."""
    if isinstance(value, types.BuiltinMethodType | types.MethodType) and is_fickle(value.__self__):
        return True
    return is_generator(value) or isinstance(value, _OPAQUE) or any(value is each for each in _FICKLE)


def is_generator(value: object) -> bool:
    """Whether it is an array library's random generator, a method of one, or a function on its seed."""
    if isinstance(value, types.BuiltinMethodType | types.MethodType):
        value = value.__self__
    if type(value) is tuple and value:
        # PyTorch keeps those of its GPUs so.
        value = value[0]
    if isinstance(value, types.FunctionType) or type(value).__name__ == "cython_function_or_method":
        return getattr(value, "__name__", "") in _SEEDERS and is_library(value.__module__)
    is_pytorch_s = type(value) is getattr(sys.modules.get("torch"), "Generator", None)
    return is_pytorch_s or str(type(value).__module__).startswith("numpy.random.")


def namespaces(instance: object) -> tuple[str, ...]:
    """The entries of an object's `__dict__` that hold more of its attributes."""
    torch = sys.modules.get("torch")
    is_module = torch is not None and isinstance(instance, torch.nn.Module)
    return ("_parameters", "_buffers", "_modules") if is_module else ()
