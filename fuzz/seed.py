"""Fills fuzz/corpus with valid inputs for each target to start from, and a dictionary of its words."""

import json
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import safetensors.numpy

ROOT = Path(__file__).resolve().parents[1]

EXTREMES = [str(value) for bits in (16, 22, 31, 32, 40, 63) for value in (2**bits - 1, 2**bits, -(2**bits))]
DTYPES = ["f16", "bf16", "f32", "f64", "i8", "u8", "i32", "i64", "bool"]

# For parameters with no default, in the names of fuzz_targets/program.rs. Others get `2`, `g` or `i`.
REQUIRED = {
    "input": "x",
    "tensor": "x",
    "tensors": "[x, g]",
    "condition": "m",
    "mask": "m",
    "weight": "w",
    "normalized_shape": "[4, 5]",
    "num_groups": "3",
    "shape": "[6, -1]",
    "size": "[2, 3, 4, 5]",
    "dims": "[3, 1, 0, 2]",
    "pad": "[1, 2]",
    "dtype": "f16",
}


def save(target: str, texts: Iterable[str], words: Iterable[str]) -> Path:
    folder = ROOT / "fuzz/corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    for number, text in enumerate(texts):
        (folder / str(number)).write_text(text)
    lines = ['"' + "".join(f"\\x{byte:02x}" for byte in word.encode()) + '"\n' for word in sorted(set(words))]
    folder.with_suffix(".dict").write_text("".join(lines))
    return folder


def calls(name: str, signature: str) -> list[str]:
    """Calls of an operation with its defaults spelt out, of which at least one should trace."""
    parameters = [parameter for parameter in signature.split(", ") if parameter != "*"]
    programs = []
    for other, first in [("2", "x"), ("g", "x"), ("i", "x"), ("2", "h")]:
        arguments = [part if "=" in part else REQUIRED.get(part, other) for part in parameters]
        call = re.sub(r"\bx\b", first, f"{name}({', '.join(arguments)})")
        programs += [f"y = {call}", f"d = grad(sum({call}), [{first}])"]
    return programs


def seed_programs(workloads: str) -> None:
    programs = [entry["program"] for entry in tomllib.loads(workloads).values()]
    cases = (ROOT / "tests/data/cases.jsonl").read_text().splitlines()
    programs += [json.loads(line)["program"] for line in cases]
    programs += re.findall(r'"([^"\n]* = [^"\n]*)"', (ROOT / "src/text/tests.rs").read_text())
    signatures = re.findall(r"^\| `(\w+)\((.*?)\)` \|", (ROOT / "docs/operations.md").read_text(), re.M)
    programs += [program for signature in signatures for program in calls(*signature)]
    words = re.findall(r"[a-z_]\w+[(=]|\.\w+|'\w+'", " ".join(programs))
    save("program", programs, [*words, *EXTREMES, *DTYPES, "None", "True", "...", "::", "nan", "1e308"])


def seed_workloads(workloads: str) -> None:
    entries = re.findall(r"^\[.*?\n\n", workloads + (ROOT / "benches/sweep.toml").read_text(), re.M | re.S)
    words = ["program = ", "inputs", "bytes = ", "eager = ", ":channels_last", ":transposed", ":misaligned"]
    save("workload_file", entries, [*words, *EXTREMES, *DTYPES, "\ufeff", "\r\n", '"""'])


def seed_tensors() -> None:
    words = ["'descr'", "'fortran_order'", "'shape'", "True", "|O", "<c8", "|V2", ".npy", "/data.pkl"]
    words += ['"__metadata__"', '"data_offsets"', '"dtype"', '"shape"', "BF16", "F8_E4M3", "F4", "U16"]
    folder = save("tensor_file", [], [*words, *EXTREMES])
    x = np.arange(24).reshape(2, 3, 4)
    arrays = {"plain": x.astype("f4"), "scalar": np.array(True), "empty": np.zeros((0, 2), "f2")}
    safetensors.numpy.save_file(arrays, folder / "all.safetensors", {"format": "np"})
    arrays["swapped"] = np.asfortranarray(x.astype(">i8"))
    np.savez(folder / "stored", allow_pickle=False, **arrays)
    np.savez_compressed(folder / "compressed", allow_pickle=False, **arrays)
    for name, array in arrays.items():
        np.save(folder / name, array)


def main() -> None:
    workloads = (ROOT / "benches/workloads.toml").read_text()
    seed_programs(workloads)
    seed_workloads(workloads)
    seed_tensors()
    save("cache_entry", [], EXTREMES)


if __name__ == "__main__":
    main()
