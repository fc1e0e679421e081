"""The state of PyTorch's thread that a trace depends on, or under which there can be none."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch.autograd import forward_ad
from torch.utils._device import DeviceContext

from .._hosts import Unseen
from .._native import Error
from .._tracing.guard import Guard
from .eager import autocasts
from .host import TRANSFORMED
from .saving import innermost, may_be_lossy

_C = torch._C


def _function_modes() -> tuple[object, ...]:
    """The default device that each mode sets, and the class of any other."""
    modes = map(_C._get_function_stack_at, range(_C._len_torch_function_stack()))
    return tuple(mode.device if type(mode) is DeviceContext else type(mode) for mode in modes)


def _is_recorded() -> bool:
    keys = _C._TorchDispatchModeKey
    modes = [_C._get_dispatch_mode(key) for key in (keys.PROXY, keys.FAKE, keys.FUNCTIONAL)]
    return any(mode is not None for mode in [*modes, torch._ops._get_dispatch_mode_pre_dispatch(keys.PROXY)])


def require_state(guard: Guard, transforms: Callable[[], bool] | None, is_inert: bool) -> None:
    """Raises if a kernel of ours would go unseen by a tracer or a transform, and else guards the state.

    `transforms` tells whether those are on that a trace is for. An inert trace is of PyTorch's own
    gradients, and tracks none. It saves no tensor, and a transform reaches it only through a seed,
    which no launch takes.
    """
    if _C._are_functorch_transforms_active() and not transforms:
        raise Unseen(TRANSFORMED)
    if _is_recorded():
        raise Unseen("under `make_fx` or a fake mode")
    modes = _function_modes()
    foreign = [mode.__name__ for mode in modes if isinstance(mode, type)]
    if _C._is_tracing() or foreign:
        under = f"`{foreign[0]}`" if foreign else "`torch.jit.trace`"
        raise Error(f"a fused function cannot run under {under}, which would not see its operations")

    def unchanged(question: object, answer: object) -> None:
        guard.require_answer(f"{guard.constant(question)}()", answer)

    # Each common case is one cheap question.
    for question in [torch.is_grad_enabled, torch.get_default_dtype, _C._is_tracing]:
        unchanged(question, question())
    unchanged(*((_function_modes, modes) if modes else (_C._len_torch_function_stack, False)))
    unchanged(*((autocasts, autocasts()) if any(autocasts()) else (_C._is_any_autocast_enabled, False)))
    unchanged(
        *((_is_recorded, False) if _C._len_torch_dispatch_stack() else (_C._len_torch_dispatch_stack, False))
    )
    # These two cost a microsecond each.
    if not is_inert:
        unchanged(transforms or _C._are_functorch_transforms_active, bool(transforms))
        unchanged(*((may_be_lossy, may_be_lossy()) if innermost() else (innermost, False)))
    guard.require_answer(f"{guard.constant(forward_ad)}._current_level", forward_ad._current_level)
