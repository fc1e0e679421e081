"""Tells which back end Dynamo is tracing for."""

from collections.abc import Callable
from typing import Any


def is_ours(compiler: Callable[..., Any] | None) -> bool:
    """Whether the back end is hotfuse's, under the wrappers of Dynamo and of `DistributedDataParallel`."""
    inner = ("_torchdynamo_orig_backend", "compiler_fn", "backend_compile_fn", "__self__", "__wrapped__")
    while compiler is not None:
        if getattr(compiler, "__module__", None) == "hotfuse._compile":
            return True
        compiler = next((getattr(compiler, name) for name in inner if hasattr(compiler, name)), None)
    return False
