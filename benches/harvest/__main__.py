"""Prints the fused regions of real models as a workload file.

It needs hotfuse's Python package, and what benches/harvest/requirements.txt lists. It needs no GPU.
"""

import argparse
import pickle
import sys
from collections import Counter
from pathlib import Path

import torch

from . import capture, choose
from .as_gpu import as_gpu
from .models import MODELS, Model
from .trace import Trace, record
from .workload import Workload, workload

HEADING = """\
# Written by `python -m benches.harvest > benches/layers.toml`. docs/performance.md has the method.
# Fit rules and constants on the `fit_` workloads alone. The `report_` ones are only ever reported."""


def traces(model: Model, cache: Path | None) -> list[tuple[str, Trace]]:
    """Each region of the model, with its pass."""
    file = cache and cache / f"{model.name}.pickle"
    if file and file.exists():
        stored: list[tuple[str, Trace]] = pickle.loads(file.read_bytes())
        return stored
    step = model.build()
    with torch.autocast("cpu", model.autocast, enabled=model.autocast is not None):
        sites = capture.regions(step)
    found = [(direction, record(site)) for direction, site in sites]
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(pickle.dumps(found))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.harvest", description=__doc__)
    names = [model.name for model in MODELS]
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="these models alone")
    parser.add_argument("--all", action="store_true", help="every distinct region, of whatever size")
    parser.add_argument("--cache", type=Path, help="a folder of yours that keeps each model's traces")
    args = parser.parse_args()

    print(HEADING)
    # The half to fit on comes first, so it keeps a region that both halves have.
    earlier: set[Workload] = set()
    with as_gpu():
        for model in sorted((each for each in MODELS if each.name in args.only), key=lambda each: each.half):
            directions: dict[Workload, str] = {}
            for direction, trace in traces(model, args.cache):
                directions.setdefault(workload(trace), direction)
            kept = directions.keys() - earlier if args.all else choose.chosen(directions, earlier)
            earlier |= directions.keys()
            print(f"{model.name}: kept {len(kept)} of {len(directions)} distinct regions", file=sys.stderr)
            print(f"\n# --- {model.summary}")
            counts = Counter[str]()
            for each, direction in directions.items():
                if each in kept:
                    counts[direction] += 1
                    print(f"\n{each.toml(f'{model.half}_{model.name}_{direction}_{counts[direction]}')}")


if __name__ == "__main__":
    main()
