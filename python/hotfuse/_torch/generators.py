"""Notices a body's use of PyTorch's default generators, as by `fork_rng` and `checkpoint`."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch

from .._body import Ref
from .._native import Error
from .._tracing.keys import Keys
from .._tracing.libraries import is_library
from .._tracing.trace import Key
from .eager import rewinder
from .host import draw_keys
from .tensor import Traced

if TYPE_CHECKING:
    from .recorder import TorchRecorder


class TorchKeys(Keys):
    """Keys from the generator of the device that a call runs on."""

    _recorder: TorchRecorder

    def __init__(self, recorder: TorchRecorder) -> None:
        super().__init__(recorder)
        # The module of each kind of device has functions of these names.
        recorder.reads.observed.update(get_rng_state=self._observe, set_rng_state=self._observe)

    def take(self) -> Ref:
        # The `backward` of a `Function` may go back to this draw, with a state that was read outside.
        if "set_rng_state" in self._recorder.reads.names():
            self.follow_generator()
        return super().take()

    def follow_generator(self) -> None:
        if not self.follows_generator:
            with _on_real_tensors():
                self._recorder.reads.undos.append(rewinder([self._recorder.device]))
        super().follow_generator()

    def may_be_state(self, value: object) -> bool:
        """Whether it must stay the real tensor that it is, for a backward pass to set a generator with."""
        if not self.follows_generator or type(value) is not torch.Tensor:
            return False
        with _on_real_tensors():
            return value.dtype is torch.uint8 and value.is_cpu and value.ndim == 1

    def _observe(self, frame: types.FrameType) -> None:
        if not is_library(frame.f_globals.get("__name__")):
            return
        if type(frame.f_locals.get("new_state")) is Traced:
            raise Error(
                "inside a fused function, a generator's state cannot be an argument or a copy: "
                "give `set_rng_state` the very tensor from `get_rng_state`"
            )
        self.follow_generator()

    def _source(self) -> Key:
        with _on_real_tensors():
            example = torch.empty((), dtype=torch.int64, device=self._recorder.device)
            return Key(example, functools.partial(draw_keys, (), example.device))

    def _drawn(self) -> Ref:
        with torch._C.DisableTorchFunction():
            with _on_real_tensors():
                key = draw_keys((), self._recorder.device)
            return self._recorder.own_input(key).ref


@contextlib.contextmanager
def _on_real_tensors() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield
