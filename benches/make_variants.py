"""Prints the workloads of some files at other sizes, dtypes and layouts, to fit the cost model on."""

import argparse
import json
import math
import os
import random
import re
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# A variant's largest launch moves about so many bytes.
FEWEST_BYTES, MOST_BYTES = 10e6, 160e6
# Smaller numbers in a program are its axes and windows, and not its sizes.
LEAST_SIZE = 8
TRIES = 4
SHAPE = re.compile(r"\[([\d,]*)\]")
NUMBER = re.compile(r"(?<![\w.])\d+(?![\w.])")


@dataclass(frozen=True)
class Variant:
    program: str
    inputs: dict[str, str]

    def shapes(self) -> list[list[int]]:
        found = (SHAPE.search(spec) for spec in self.inputs.values())
        return [[int(size) for size in NUMBER.findall(shape[1])] for shape in found if shape]

    def resized(self, sizes: dict[int, int]) -> "Variant":
        def swap(text: str, least: int) -> str:
            return NUMBER.sub(
                lambda it: str(sizes.get(int(it[0]), it[0]) if int(it[0]) >= least else it[0]), text
            )

        return Variant(swap(self.program, LEAST_SIZE), {key: swap(it, 2) for key, it in self.inputs.items()})

    def largest_launch(self, hotfuse: str) -> int:
        """Its bytes, or 0 if the program does not take these inputs."""
        inputs = [f"{key}={spec}" for key, spec in self.inputs.items()]
        command = [hotfuse, "explain", self.program, *inputs, "--arch", "sm_90", "--json"]
        done = subprocess.run(command, capture_output=True)
        launches = json.loads(done.stdout)["kernels"] if done.returncode == 0 else []
        return max((it["bytes_read"] + it["bytes_written"] for it in launches), default=0)


def near(size: int, chance: random.Random) -> int:
    """A size within a factor of four. It is most often as round as the one that it replaces."""
    unit = min(size & -size, chance.choice((1, 8, 16, 32, 64, 128, 128, 1024)))
    return max(round(size * 4 ** chance.uniform(-1, 1) / unit) * unit, unit, 2)


def changed(variant: Variant, chance: random.Random) -> Variant:
    sizes = sorted({size for shape in variant.shapes() for size in shape[1:] if size > 4})
    others = {size: near(size, chance) for size in sizes if chance.random() < 0.7}
    if sizes and chance.random() < 0.3:
        # Sizes that are multiples of another, such as a padded or a doubled one, stay so.
        unit = chance.choice(sizes)
        other = near(unit, chance)
        others = {size: size // unit * other for size in sizes if size % unit == 0}
    variant = variant.resized(others)
    program, inputs = variant.program, variant.inputs
    if chance.random() < 0.2:
        program = re.sub(r"\bb?f16\b", "f32", program)
        inputs = {key: re.sub(r"\bb?f16\b", "f32", spec) for key, spec in inputs.items()}
    elif chance.random() < 0.35:
        inputs = {key: spec.replace("f32", "bf16") for key, spec in inputs.items()}
    if chance.random() < 0.15:
        images = {key: spec for key, spec in inputs.items() if re.fullmatch(r"\w+\[(\d+,){3}\d+\]", spec)}
        inputs = inputs | {key: spec + ":channels_last" for key, spec in images.items()}
    return Variant(program, inputs)


def as_toml(spec: str) -> str:
    """A tensor is a string, and a run-time scalar is bare."""
    return f'"{spec}"' if SHAPE.search(spec) else spec


def draw(name: str, original: Variant, hotfuse: str) -> str:
    """A variant's table, or nothing if none was found. The name is its seed."""
    chance = random.Random(name)
    for _ in range(TRIES):
        variant = changed(original, chance)
        moved, largest = variant.largest_launch(hotfuse), max(variant.shapes(), key=math.prod, default=[])
        if not moved or not largest:
            continue
        wanted = FEWEST_BYTES * (MOST_BYTES / FEWEST_BYTES) ** chance.random()
        unit = chance.choice((1, 4, 32)) if largest[0] * wanted / moved > 64 else 1
        variant = variant.resized({largest[0]: max(round(largest[0] * wanted / moved / unit), 1) * unit})
        if FEWEST_BYTES / 2 <= variant.largest_launch(hotfuse) <= 2 * MOST_BYTES:
            inputs = ", ".join(f"{key} = {as_toml(spec)}" for key, spec in variant.inputs.items())
            return f"[{name}]\nprogram = {json.dumps(variant.program)}\ninputs = {{ {inputs} }}\n\n"
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="WORKLOADS.toml")
    parser.add_argument("--each", type=int, default=3, help="the variants of each workload")
    parser.add_argument("--hotfuse", default="hotfuse", help="the CLI, which sizes them")
    args = parser.parse_args()
    originals = {
        f"{name}_v{number}": Variant(
            entry["program"], {key: json.dumps(it).strip('"') for key, it in entry["inputs"].items()}
        )
        for number in range(args.each)
        for file in args.files
        for name, entry in tomllib.loads(file.read_text()).items()
        # The reported half is never fitted on, and a list of tensors has no search.
        if not name.startswith("report_") and "inputs" in entry and "members" not in entry
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        print(*pool.map(lambda it: draw(it, originals[it], args.hotfuse), originals), sep="", end="")


if __name__ == "__main__":
    main()
