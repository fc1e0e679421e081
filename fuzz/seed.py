"""Fills fuzz/corpus with valid inputs for each target to start from."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import safetensors.numpy

ROOT = Path(__file__).resolve().parents[1]


def folder(target: str) -> Path:
    path = ROOT / "fuzz/corpus" / target
    path.mkdir(parents=True, exist_ok=True)
    return path


def main() -> None:
    workloads = (ROOT / "benches/workloads.toml").read_text()
    programs = [entry["program"] for entry in tomllib.loads(workloads).values()]
    programs += [
        json.loads(line)["program"] for line in (ROOT / "tests/data/cases.jsonl").read_text().splitlines()
    ]
    programs += re.findall(r'"([^"\n]* = [^"\n]*)"', (ROOT / "src/text/tests.rs").read_text())
    # A call of each operation, with its defaults spelt out.
    signatures = re.findall(r"`(\w+)\(\w+(.*?)\)`", (ROOT / "docs/operations.md").read_text())
    programs += [
        f"y = {name}(x{rest.replace(' *,', '')}); d = grad(sum(y), [x])" for name, rest in signatures
    ]
    for number, program in enumerate(programs):
        (folder("program") / str(number)).write_text(program)

    entries = re.findall(r"^\[.*?\n\n", workloads + (ROOT / "benches/sweep.toml").read_text(), re.M | re.S)
    for number, entry in enumerate(entries):
        (folder("workload_file") / str(number)).write_text(entry)

    x = np.arange(24).reshape(2, 3, 4)
    arrays = {"plain": x.astype("f4"), "scalar": np.array(True), "empty": np.zeros((0, 2), "f2")}
    files = folder("tensor_file")
    safetensors.numpy.save_file(arrays, files / "all.safetensors", {"format": "np"})
    arrays["swapped"] = np.asfortranarray(x.astype(">i8"))
    np.savez(files / "stored", allow_pickle=False, **arrays)
    np.savez_compressed(files / "compressed", allow_pickle=False, **arrays)
    for name, array in arrays.items():
        np.save(files / name, array)


if __name__ == "__main__":
    main()
