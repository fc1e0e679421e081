"""XLA, through `jax.jit`. JAX has no strides, so its inputs are row-major whatever the workload asks for."""

import ast
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import method
from .jax_ops import VOCABULARY
from .workloads import Workload, sample_step

ROUNDS = 3


def start(device: str) -> str:
    jax.config.update("jax_platforms", device)
    jax.devices()  # This makes its threads.
    return f"JAX {jax.__version__}"


class GradToVjp(ast.NodeTransformer):
    """JAX differentiates functions: `grad(y, [a, b], g)` becomes `grad(lambda a, b: y, [a, b], g)`."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id == "grad":
            y, sources = node.args[:2]
            parameters = ast.unparse(sources).strip("[]()")
            node.args[0] = ast.parse(f"lambda {parameters}: {ast.unparse(y)}", mode="eval").body
        return node


def grad(function: Callable[..., Any], sources: Any, seed: Any = 1.0) -> Any:
    y, pull_back = jax.vjp(function, *sources)
    return pull_back(jnp.asarray(seed, y.dtype))


@dataclass(frozen=True)
class Compiled:
    program: Callable[..., Any]
    make_inputs: Callable[[], Any]
    sample: Callable[..., Any]


def program(workload: Workload) -> Callable[..., Any]:
    text = ast.unparse(GradToVjp().visit(ast.parse(workload.program)))
    return workload.function(text, VOCABULARY | {"grad": grad})


def shapes(workload: Workload) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(tensor.shape, tensor.dtype) for tensor in workload.inputs]


def prepare(peer: str, workload: Workload, device: str) -> Compiled:
    function, inputs = program(workload), shapes(workload)
    tiles = [tensor.tile() for tensor in workload.inputs]

    def repeat(*tiles: Any) -> list[Any]:
        pairs = zip(workload.inputs, tiles, strict=True)
        return [jnp.resize(tile.astype(tensor.dtype), tensor.shape) for tensor, tile in pairs]

    def sample(outputs: Any) -> list[Any]:
        return [y.ravel()[:: sample_step(y.size)] for y in jax.tree.leaves(outputs)]

    lowered = [
        jax.jit(function).lower(*inputs),
        jax.jit(repeat).lower(*tiles),
        jax.jit(sample).lower(jax.eval_shape(function, *inputs)),
    ]
    # XLA tunes on the GPU while it compiles.
    with method.gpu_to_itself(device):
        compiled = lowered[0].compile()
    no_tuning: dict[str, Any] = {"xla_gpu_autotune_level": 0}
    make_inputs = lowered[1].compile(no_tuning)
    return Compiled(compiled, lambda: make_inputs(*tiles), lowered[2].compile(no_tuning))


def kernel_microseconds(run: Callable[[], object]) -> float:
    """The sum of the times of everything that `run` does on the GPU, from the profiler."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            run()
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    lines = [line for plane in profile.planes if plane.name.startswith("/device:GPU") for line in plane.lines]
    nanoseconds = sum(
        event.duration_ns for line in lines if line.name.startswith("Stream") for event in line.events
    )
    if not nanoseconds:
        raise RuntimeError(f"the profiler saw no kernel; its GPU lines are {[line.name for line in lines]}")
    return float(nanoseconds) / 1e3


def measure(compiled: Compiled, workload: Workload, setting: method.Setting, size: int) -> method.Timing:
    def call(inputs: Any) -> Any:
        return jax.block_until_ready(compiled.program(*inputs))

    inputs = compiled.make_inputs()
    samples = [np.asarray(sample).astype(np.float64) for sample in compiled.sample(call(inputs))]
    if setting.device == "cpu":
        return method.Timing(setting.effort.best_call(lambda: call(inputs)), samples)
    sets = [compiled.make_inputs() for _ in range(method.gpu_sets(size))]

    def rounds(count: int) -> None:
        for _ in range(count):
            # Keeping a round's outputs gives each call memory of its own.
            outputs = [compiled.program(*inputs) for inputs in sets]
            jax.block_until_ready(outputs)
            del outputs

    rounds(1)
    return method.Timing(kernel_microseconds(lambda: rounds(ROUNDS)) / (ROUNDS * len(sets)), samples)
