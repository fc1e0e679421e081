"""Importing this module gives PyTorch the operator `hotfuse::call`, which `torch.export.load` may need."""

from ._interop import operator as _operator  # noqa: F401
