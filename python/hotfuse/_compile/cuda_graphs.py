"""Replays compiled graphs as CUDA graphs, through the trees that Inductor uses.

The trees own the memory pool. They warm a function up, record it at each set of sizes, and notice when a
parameter has moved. A result of one step is overwritten by the next, and reading it then is an error.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from .. import _native

Boxed = Callable[[list[Any]], Any]

_log = logging.getLogger("hotfuse")


class Recordings:
    """The two passes of one graph. The backward pass is recorded only if the forward pass is."""

    def __init__(self) -> None:
        self._gpu: int | None = None

    def wrapper(self, role: str, module: fx.GraphModule, updated: list[int]) -> Callable[[Boxed], Boxed]:
        """What turns a function that runs `module` into a replay. It changes the `updated` inputs."""
        from torch._inductor import cudagraph_trees, cudagraph_utils, utils

        devices = _devices(module)
        gpus = [device.index for device in devices if device.type == "cuda"]
        if role == "backward" and self._gpu is None:
            return lambda function: function
        if obstacle := _obstacle(module, devices):
            if gpus:
                _log.warning("%s", line := f"{role}: no CUDA graph is recorded, since {obstacle}")
                _native.log_info(line)
            return self._unrecorded_backward if role == "backward" else lambda function: function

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

        def recorded(function: Boxed) -> Boxed:
            replay: Boxed | None = None

            # The trees tell sizes from tensors by the arguments of a real call.
            def run(args: list[Any]) -> Any:
                nonlocal replay
                replay = replay or cudagraph_trees.cudagraphify_impl(function, args, static, **options)
                return replay(args)

            return run

        return recorded

    def _unrecorded_backward(self, function: Boxed) -> Boxed:
        """The trees wait for a forward pass's backward pass before they begin another step."""
        from torch._inductor import cudagraph_trees

        def run(args: list[Any]) -> Any:
            if manager := cudagraph_trees.get_manager(self._gpu or 0, create_if_none_exists=False):
                manager.set_to_running_backward()
            return function(args)

        return run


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
