"""Reads workload files, and turns a workload's text into a Python function."""

import ast
import math
import re
import textwrap
import tomllib
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

BUILT_IN = Path(__file__).resolve().parents[1] / "workloads.toml"

DTYPES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "i8": "int8",
    "u8": "uint8",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "bool": "bool",
}

TILE = 262_139  # A prime, so that the repeats line up with no axis.
SAMPLE = 4093


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    shape: tuple[int, ...]
    positive: bool
    layout: frozenset[str]
    # What integers stay below.
    limit: int = 10

    @classmethod
    def parse(cls, name: str, text: str) -> "Input":
        match = re.fullmatch(r"(\w+)\[([\d,]*)\](\+?)(?:<(\d+))?((?::\w+)*)", "".join(text.split()))
        if match is None or match[1] not in DTYPES:
            raise ValueError(f"input {name}: expected a description such as f32[32,64], not {text!r}")
        shape = tuple(int(extent) for extent in match[2].split(",") if extent)
        layout = frozenset(match[5].split(":")[1:])
        return cls(name, DTYPES[match[1]], shape, bool(match[3]), layout, int(match[4] or 10))

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        bits = re.search(r"\d+", self.dtype)
        return self.count * (int(bits[0]) // 8 if bits else 1)

    def tile(self) -> NDArray[Any]:
        """The values that each peer repeats to fill this input, so that their results can be compared."""
        generator = np.random.default_rng(zlib.crc32(self.name.encode()))
        size = max(1, min(TILE, self.count))
        if "float" not in self.dtype:
            limit = 2 if self.dtype == "bool" else self.limit
            return generator.integers(self.positive, limit, size).astype(
                np.float32 if limit <= 1 << 24 else np.int64
            )
        values = generator.uniform(0.5, 1.5, size) if self.positive else generator.standard_normal(size)
        return values.astype(np.float32)


def sample_step(count: int) -> int:
    """The distance between the elements of an output that are compared."""
    return count // SAMPLE | 1


@dataclass(frozen=True)
class Workload:
    name: str
    program: str
    eager: str
    inputs: tuple[Input, ...]
    scalars: Mapping[str, float]
    # Whether an output that has an input's name is written over that input.
    in_place: bool = False
    is_list: bool = False

    @property
    def draws(self) -> bool:
        """Whether it has random numbers, which differ from peer to peer."""
        kinds = ("rand", "dropout", "bernoulli", "stochastic")
        return any(name.startswith(kinds) for name in called_names(self.program, with_attributes=True))

    @property
    def compiled(self) -> str:
        """The text that `torch.compile` gets. It is very slow on a plain loop over steps or members."""
        return (
            self.eager if self.is_list or "linear_recurrence" in called_names(self.program) else self.program
        )

    def with_shapes(self, shapes: Mapping[str, Sequence[int]]) -> "Workload":
        """The same workload at the sizes that hotfuse ran it at."""
        resized = [tuple(shapes.get(x.name, x.shape)) for x in self.inputs]
        axes = [
            pair
            for x, shape in zip(self.inputs, resized, strict=True)
            for pair in zip(x.shape, shape, strict=True)
        ]

        def limit(x: Input) -> int:
            """Indices stay within the axis that they are for, as hotfuse's do."""
            return min((min(max(new, 2), old) for old, new in axes if old == x.limit), default=x.limit)

        inputs = (
            replace(x, shape=shape, limit=limit(x)) for x, shape in zip(self.inputs, resized, strict=True)
        )
        return replace(self, inputs=tuple(inputs))

    def function(self, text: str, names: Mapping[str, Any]) -> Callable[..., tuple[Any, ...]]:
        """`text` as a function from the input tensors to the outputs. Unlike hotfuse, this executes it."""
        assigned = [
            node.id
            for statement in ast.parse(text).body
            for node in ast.walk(statement)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and not node.id.startswith("_")
        ]
        parameters = ", ".join(tensor.name for tensor in self.inputs)
        results = ", ".join(dict.fromkeys(assigned))
        if self.in_place:
            updated = [tensor.name for tensor in self.inputs if tensor.name in assigned]
            before = [f"_old_{name} = {name}" for name in updated]
            text = "\n".join(
                [*before, text, *(f"{name} = _overwrite(_old_{name}, {name})" for name in updated)]
            )
        scope = {"inf": math.inf, "nan": math.nan, **names, **self.scalars}
        exec(f"def program({parameters}):\n{textwrap.indent(text, '    ')}\n    return ({results},)", scope)
        function: Callable[..., tuple[Any, ...]] = scope["program"]
        return function


def called_names(text: str, with_attributes: bool = False) -> set[str]:
    """The bare names that it calls, and if asked, also those after a dot, as in `F.dropout(x)`."""
    calls = [node.func for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)]
    attributes = {each.attr for each in calls if with_attributes and isinstance(each, ast.Attribute)}
    return attributes | {each.id for each in calls if isinstance(each, ast.Name)}


def written_out(entry: dict[str, Any]) -> dict[str, Any]:
    """A workload over a list, with its `{...}` and its inputs that have a `$` repeated for each member."""
    shapes = [shape for shape, count in entry["members"].items() for _ in range(count)]

    def repeated(match: re.Match[str]) -> str:
        return "".join(match[1].replace("$", str(number)) for number in range(len(shapes)))

    inputs: dict[str, Any] = {}
    for name, described in entry.get("inputs", {}).items():
        if "$" in name and isinstance(described, str):
            inputs |= {
                name.replace("$", str(n)): described.replace("$", shape) for n, shape in enumerate(shapes)
            }
        else:
            inputs[name] = described
    texts = {
        key: re.sub(r"\{([^{}]*)\}", repeated, entry[key]) for key in ("program", "eager") if key in entry
    }
    return entry | texts | {"inputs": inputs}


def read(path: Path) -> dict[str, Workload]:
    workloads = {}
    for name, given in tomllib.loads(path.read_text(encoding="utf-8-sig")).items():
        entry = written_out(given) if "members" in given else given
        inputs = entry.get("inputs", {}).items()
        workloads[name] = Workload(
            name,
            textwrap.dedent(entry["program"]),
            textwrap.dedent(entry.get("eager", entry["program"])),
            tuple(Input.parse(key, value) for key, value in inputs if isinstance(value, str)),
            {key: value for key, value in inputs if not isinstance(value, str)},
            entry.get("in_place", False),
            "members" in entry,
        )
    return workloads
