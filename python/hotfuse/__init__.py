"""Fuses elementwise, reduction and pooling operations, and their gradients, into few kernels.

`fuse` and `evaluate` take NumPy, PyTorch, CuPy and JAX arrays. Each operation, such as `softmax`, is a
function of this module and a method of `Expr`. For whole models, there is
`torch.compile(model, backend="hotfuse")`.
"""

import os as _os
import sys as _sys
import typing as _typing

from . import _native
from ._dtype import DType as DType
from ._expr import Expr as Expr
from ._fuse import Function as Function
from ._fuse import evaluate as evaluate
from ._fuse import fuse as fuse
from ._native import Error as Error
from ._operations import *  # noqa: F403

__version__ = _native.VERSION

bool = DType.bool
u8 = DType.u8
i8 = DType.i8
i16 = DType.i16
i32 = DType.i32
i64 = DType.i64
f16 = DType.f16
bf16 = DType.bf16
f32 = DType.f32
f64 = DType.f64
u16 = DType.u16
u32 = DType.u32
u64 = DType.u64
f8e4m3 = DType.f8e4m3
f8e5m2 = DType.f8e5m2
f8e8m0 = DType.f8e8m0

_native.add_package_folders([folder for folder in _sys.path if _os.path.isabs(folder)])

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from ._expr import require_operation
        from ._operations import named

        require_operation(name)
        return named(name)
