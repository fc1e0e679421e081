"""Reads and writes by index for which PyTorch would look at a tensor's values, in terms that do not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .. import _operations as hf
from .._native import Error
from .._tracing.recording import Recording
from .tensor import Traced

if TYPE_CHECKING:
    from .recorder import TorchRecorder

# Autograd follows a view only at an integer. So `select` is given one that no axis reaches, which stands for
# one of the recording's `indices`, and which comes back with each gradient and each replay of the view.
_FIRST_TOKEN = 1 << 62

_INTEGERS = (torch.int8, torch.int16, torch.int32, torch.int64)
_MASKS = (torch.bool, torch.uint8)


def is_position(entry: object) -> bool:
    """Whether it is a tensor that PyTorch reads as an integer, where it is an index."""
    return type(entry) is Traced and not entry.ndim and entry.dtype in _INTEGERS


def position_for(recording: Recording, token: object) -> Any:
    """The tensor that an index of `select` stands for, if there is one."""
    if type(token) is int and 0 <= token - _FIRST_TOKEN < len(recording.indices):
        return recording.indices[token - _FIRST_TOKEN]
    return None


def token_for(recorder: TorchRecorder, position: Traced) -> int:
    """The index of `select` that stands for a tensor's present value."""
    recorder.recording.indices.append(recorder.copy(position))
    return _FIRST_TOKEN + len(recorder.recording.indices) - 1


def without_positions(recorder: TorchRecorder, x: Tensor, index: Any) -> tuple[Tensor, Any]:
    """A view of `x` and an index into it that choose what `x[index]` does, with no tensor as an integer."""
    entries = index if isinstance(index, tuple) else (index,)
    if not any(map(is_position, entries)):
        return x, index
    spare = x.ndim - sum(map(_axes_of, entries))
    if spare < 0:
        # PyTorch has the message for too many indices.
        return x, tuple(0 if is_position(entry) else entry for entry in entries)
    axis, rest = 0, []
    for entry in entries:
        if is_position(entry):
            x = x.select(axis, token_for(recorder, entry))
        else:
            axis += spare if entry is ... else _axes_of(entry)
            rest.append(entry)
    return x, tuple(rest)


def _axes_of(entry: Any) -> int:
    """How many axes an entry of an index takes up."""
    if entry is None or entry is ... or isinstance(entry, bool):
        return 0
    if isinstance(entry, Tensor):
        return entry.ndim if entry.dtype in _MASKS else 1
    depth = 0
    while isinstance(entry, list | tuple) and entry:
        depth, entry = depth + 1, entry[0]
    return depth if isinstance(entry, bool) else 1


def index_fill(input: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    """For a value with a gradient, for which PyTorch's own would look for the unique indices."""
    if not (isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled()):
        return NotImplemented
    # This is never computed. It refuses what eager does.
    input.detach().index_fill(dim, index, value.detach())
    shape = [extent if axis == dim % input.ndim else 1 for axis, extent in enumerate(input.shape)]
    is_chosen = input.new_zeros(shape, dtype=torch.bool).index_fill(dim, index, True)
    return torch.where(is_chosen, value.to(input.dtype), input)


def gradient_of_masked_values(seed: Tensor, indices: Sequence[Tensor | None]) -> Tensor | None:
    """What stands for `seed[indices]`, if autograd asks for that as the gradient of a write through a mask.

    The values of such a write are the same for each position that the mask chooses. Autograd would go on to
    sum over those positions, so here they are summed already, and their number does not matter.
    """
    node = torch._C._current_autograd_node()
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    is_of_a_write = node is not None and any(name in node.name() for name in ("IndexPut", "CopySlices"))
    if not is_of_a_write or len(given) != 1 or given[0][1].dtype not in _MASKS:
        return None
    first, mask = given[0]
    last = first + mask.ndim - 1
    chosen = torch.where(mask.bool().reshape(*mask.shape, *[1] * (seed.ndim - last - 1)), seed, 0)
    return chosen.flatten(first, last).sum(first, keepdim=True)


def repeated_positions(repeats: Tensor, output_size: int) -> Any:
    """Each position of `repeats` as often as it says. Eager would read them to check their sum."""
    if repeats.ndim != 1 or repeats.dtype not in (torch.int32, torch.int64):
        raise Error("`repeat_interleave` needs its repeats as a vector of i32 or i64")
    positions = torch.arange(len(repeats), dtype=repeats.dtype, device=repeats.device)
    return hf.repeat_interleave(positions, repeats, output_size=output_size)
