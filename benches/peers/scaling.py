"""Times hotfuse, eager PyTorch, torch.compile and XLA on the CPU at several thread counts.

hotfuse runs through its Python package here, so that every engine is timed by the same loop.
"""

import argparse
import json
import shlex
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean

from . import cores, workloads
from .method import Effort, Setting
from .report import LABELS, Run, footer, markdown
from .workers import Workers, environment, say
from .workloads import Workload

ENGINES = list(LABELS)
# On one thread, a peer's call may take seconds.
EFFORT = Effort(calls=3, seconds=0.03, limit=0.2)
SECONDS_BETWEEN_IDLE_CHECKS = 5


class Scaling(Run):
    us: dict[str, dict[str, dict[str, float]]]  # By thread count, workload and engine.


def arguments() -> argparse.Namespace:
    most = len(cores.available())

    def counts(text: str) -> list[int]:
        # The quickest go first, so that a run which is cut short has the most results.
        found = sorted({int(count) for count in text.split(",")}, reverse=True)
        if not 1 <= found[-1] <= found[0] <= most:
            raise argparse.ArgumentTypeError(f"each must be from 1 to {most}")
        return found

    parser = argparse.ArgumentParser(prog="python -m benches.peers.scaling", description=__doc__)
    parser.add_argument("workloads", nargs="?", type=Path, default=workloads.BUILT_IN)
    parser.add_argument(
        "--threads",
        type=counts,
        metavar="N,...",
        default=",".join(str(1 << power) for power in range(most.bit_length())),
        help="default: %(default)s",
    )
    parser.add_argument(
        "--only", default="", metavar="PREFIX,...", help="only workloads whose names start so"
    )
    parser.add_argument("--json", type=Path, help="write the results here, after each workload")
    parser.add_argument("--show", type=Path, metavar="JSON", help="time nothing, and show these results")
    return parser.parse_args()


def run(chosen: list[Workload], counts: list[int], saved: Path | None) -> Scaling:
    cpus = cores.available()
    say(f"compiling {len(chosen)} workloads for each of {len(counts)} thread counts")

    def start(count: int) -> Workers:
        return Workers(ENGINES, chosen, Setting("cpu", tuple(cpus[:count]), EFFORT), len(cpus) // len(counts))

    with ThreadPoolExecutor(len(counts)) as threads:
        teams = dict(zip(counts, threads.map(start, counts), strict=True))
    results = Scaling(
        command=shlex.join(["python", "-m", "benches.peers.scaling", *sys.argv[1:]]),
        machine=cores.describe(),
        versions=sorted(teams[counts[0]].versions),
        us={},
        errors=[],
        notes=[],
    )
    say("timing")
    next_check = 0.0
    for count, workers in teams.items():
        rows = results["us"][str(count)] = {}
        for workload in chosen:
            if time.monotonic() > next_check:
                if cores.are_busy():
                    workers.errors.append(f"{workload.name}: other processes were using the cores")
                next_check = time.monotonic() + SECONDS_BETWEEN_IDLE_CHECKS
            rows[workload.name] = workers.measure(workload)
            results["errors"] = [f"on {n}, {error}" for n, team in teams.items() for error in team.errors]
            results["notes"] = sorted({note for team in teams.values() for note in team.notes})
            if saved:
                saved.write_text(json.dumps(results, indent=1) + "\n")
        workers.close()
        say(f"timed on {count}")
    return results


def tables(results: Scaling) -> str:
    """Geometric means over the workloads that every engine ran, and each case that a peer wins."""
    means, losses = [], []
    for count, rows in sorted(results["us"].items(), key=lambda item: int(item[0])):
        if whole := {name: us for name, us in rows.items() if len(us) == len(ENGINES)}:
            best = {name: min(ENGINES[1:], key=us.__getitem__) for name, us in whole.items()}
            speedups = {name: us[best[name]] / us["hotfuse"] for name, us in whole.items()}
            times = [geometric_mean(us[engine] for us in whole.values()) / 1e3 for engine in ENGINES]
            figures = [*times, geometric_mean(speedups.values())]
            means.append([count, str(len(whole)), *(f"{figure:.2f}" for figure in figures)])
            lost = sorted((speedup, name) for name, speedup in speedups.items() if speedup < 1)
            listed = ", ".join(f"`{name}` {speedup:.2f} ({LABELS[best[name]]})" for speedup, name in lost)
            losses.append(f"- On {count}: {listed or 'none'}")
    header = ["Threads", "Workloads", "ms: hotfuse", *(LABELS[peer] for peer in ENGINES[1:])]
    return "\n\n".join(
        [
            markdown([*header, "Over the best peer for each"], means),
            "Where a peer wins, hotfuse's speed over it:",
            "\n".join(losses),
            footer(results),
        ]
    )


def main() -> int:
    args = arguments()
    if args.show:
        results: Scaling = json.loads(args.show.read_text())
    else:
        prefixes = tuple(args.only.split(","))
        chosen = [each for name, each in workloads.read(args.workloads).items() if name.startswith(prefixes)]
        if not chosen:
            sys.exit(f"error: no workload's name starts with {args.only}")
        with environment():
            results = run(chosen, args.threads, args.json)
    print(tables(results))
    return int(bool(results["errors"]))


if __name__ == "__main__":
    sys.exit(main())
