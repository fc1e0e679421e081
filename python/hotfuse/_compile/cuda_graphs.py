"""Replays compiled graphs as CUDA graphs, through the trees that Inductor uses.

The trees own the memory pool. They warm a function up, record it at each set of sizes, and notice when a
parameter has moved. A result of one step is overwritten by the next, and reading it then is an error.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch import fx

Boxed = Callable[[list[Any]], Any]


@dataclass(frozen=True)
class Recording:
    """How one pass is replayed. Without options it is not."""

    options: dict[str, Any] = field(default_factory=dict)
    # The positions of the inputs that stay where they are.
    static: list[int] = field(default_factory=list)
    # The GPU of a replayed forward pass, whose backward pass this is and is not replayed.
    awaited_on: int | None = None
    warning: str = ""

    def around(self, function: Boxed) -> Boxed:
        """What is called in place of a function that runs the pass."""
        if not self.options and self.awaited_on is None:
            return function
        from torch._inductor import cudagraph_trees as trees

        replay: Boxed | None = None

        def recorded(args: list[Any]) -> Any:
            if torch.cuda.is_current_stream_capturing():
                _wait_at_end_of_capture()
            return function(args)

        # The trees tell sizes from tensors by the arguments of a real call.
        def replayed(args: list[Any]) -> Any:
            nonlocal replay
            replay = replay or trees.cudagraphify_impl(recorded, args, self.static, **self.options)
            return replay(args)

        # The trees wait for a forward pass's backward pass before they begin another step.
        def announced(args: list[Any]) -> Any:
            if manager := trees.get_manager(self.awaited_on or 0, create_if_none_exists=False):
                manager.set_to_running_backward()
            return function(args)

        return replayed if self.options else announced


class Recordings:
    """The two passes of one graph. The backward pass is recorded only if the forward pass is."""

    def __init__(self) -> None:
        self._gpu: int | None = None

    def of(self, role: str, module: fx.GraphModule, updated: list[int]) -> Recording:
        """That of a pass which changes the `updated` inputs."""
        from torch._inductor import cudagraph_utils, utils

        devices = _devices(module)
        gpus = [device.index for device in devices if device.type == "cuda"]
        if role == "backward" and self._gpu is None:
            return Recording()
        if obstacle := _obstacle(module, devices):
            warning = f"{role}: no CUDA graph is recorded, since {obstacle}" if gpus else ""
            return Recording(awaited_on=self._gpu, warning=warning)

        [self._gpu] = gpus
        if role == "backward":
            static = list(range(utils.count_tangents(module)))
        else:
            metadata = torch._guards.TracingContext.get().fw_metadata
            static = list(metadata.static_input_indices) if metadata else []
        results: Any = module.graph.output_node().args[0]
        options = {
            "device_index": self._gpu,
            "is_backward": role == "backward",
            "is_inference": role == "inference",
            "stack_traces": [getattr(result, "stack_trace", None) for result in results],
            "constants": tuple(module.buffers()),
            "placeholders": tuple(cudagraph_utils.get_placeholder_info(module.graph)),
            "mutated_input_idxs": tuple(updated),
        }
        return Recording(options, static)


def _wait_at_end_of_capture() -> None:
    """Has the capture that is under way end by waiting for its stream.

    Just before a capture, PyTorch zeroes the generator's offset on the capturing stream. The trees then
    replay on another stream with no wait. On a busy GPU the zero can land last, and the step then repeats
    the seed's first draws.
    """
    stream, end = torch.cuda.current_stream(), torch.cuda.CUDAGraph.capture_end

    def end_and_wait(graph: torch.cuda.CUDAGraph) -> None:
        patch.stop()
        end(graph)
        stream.synchronize()

    patch = mock.patch.object(torch.cuda.CUDAGraph, "capture_end", end_and_wait)
    patch.start()


def _devices(module: fx.GraphModule) -> dict[torch.device, fx.Node]:
    """Each device that holds a tensor of the graph, with the first such node."""
    devices: dict[torch.device, fx.Node] = {}
    for node in module.graph.nodes:
        if isinstance(value := node.meta.get("val"), torch.Tensor) and value.device.type != "meta":
            devices.setdefault(value.device, node)
    return devices


def _obstacle(module: fx.GraphModule, devices: dict[torch.device, fx.Node]) -> str:
    """Why a replay would not do what a call does, if it would not."""
    from torch._inductor.utils import get_first_incompatible_cudagraph_node

    for device, node in devices.items():
        if device.type != "cuda":
            return f"`{node.name}` is on the device {device}"
    if len(devices) != 1:
        return f"it uses {len(devices)} GPUs"
    for node in module.graph.nodes:
        if isinstance(node.target, torch._ops.HigherOrderOperator) and node.target.name() in _BRANCHING:
            return f"`{node.name}` reads a condition on the host"
        if node.op == "placeholder" and isinstance(node.meta.get("val"), float | torch.SymFloat):
            return f"`{node.name}` is a number that may change"
    unsafe = get_first_incompatible_cudagraph_node(module)
    return f"`{unsafe.name}` cannot be captured" if unsafe else ""


_BRANCHING = ("cond", "while_loop", "while_loop_stack_output")
