"""Times hotfuse, eager PyTorch, torch.compile and XLA on the same workloads, and prints a Markdown table.

The peers execute a workload's text as Python, so give this only workload files that you trust.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from . import cores, report, workloads
from .method import Effort, Setting, is_settled
from .report import Results, Row
from .workers import Workers, environment, say
from .workloads import Workload

ROOT = Path(__file__).resolve().parents[2]
PEERS = ("eager", "compile", "autotune", "xla")
CPU_EFFORT = Effort(limit=1.0)
# The processes that check hotfuse at once. More could fill a GPU's memory.
CHECKERS = 8


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benches.peers", description=__doc__)
    parser.add_argument("workloads", nargs="?", type=Path, default=workloads.BUILT_IN)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--only", metavar="PREFIX,...", help="only workloads whose names start so")
    parser.add_argument("--max-mb", type=int, metavar="MB", help="shrink the workloads that move more")
    parser.add_argument(
        "--peers",
        metavar="PEER,...",
        help="of compile, autotune (torch.compile's max-autotune-no-cudagraphs) and xla; eager always runs,"
        " to check the others (default: all on a GPU; on a CPU all but autotune, which tunes nothing here)",
    )
    parser.add_argument(
        "--turns",
        type=int,
        default=20,
        help="the turns that a CPU's engines take on a workload whose result is close (default: %(default)s)",
    )
    parser.add_argument(
        "--repeatable", action="store_true", help="hold PyTorch to its deterministic algorithms"
    )
    parser.add_argument("--jobs", type=int, help="processes that compile at once (default: one a core)")
    parser.add_argument(
        "--compile-seconds",
        type=int,
        default=Setting.compile_seconds,
        help="when a peer's compile counts as failed (default: %(default)s)",
    )
    parser.add_argument("--hotfuse", type=Path, help="the CLI to time (default: build a release one)")
    parser.add_argument("--json", type=Path, help="write the results here, after each workload")
    parser.add_argument("--chart", type=Path, help="draw the results into this .svg or .png file")
    parser.add_argument("--show", type=Path, metavar="JSON", help="time nothing, and show these results")
    args = parser.parse_args()
    if args.turns < 1:
        parser.error("--turns must be 1 or more")
    default = [peer for peer in PEERS if args.device == "cuda" or peer != "autotune"]
    chosen = {"eager", *(args.peers.split(",") if args.peers else default)}
    if unknown := chosen - set(PEERS):
        parser.error(f"unknown peer {unknown.pop()}: there are {', '.join(PEERS)}")
    if args.repeatable and "xla" in chosen:
        parser.error("--repeatable is for PyTorch's peers, so give --peers without xla")
    args.peers = [peer for peer in PEERS if peer in chosen]
    return args


def machine(device: str) -> str:
    if device == "cuda":
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "--id=0"]
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.strip()
    return cores.describe()


def time_hotfuse(args: argparse.Namespace, *options: str) -> dict[str, Any]:
    cargo = ["cargo", "run", "--release", "--quiet", "--manifest-path", str(ROOT / "Cargo.toml"), "--"]
    command = [str(args.hotfuse.resolve())] if args.hotfuse else cargo
    command += ["bench", str(args.workloads), "--device", args.device, "--json", *options]
    if args.max_mb is not None:
        command += ["--max-mb", str(args.max_mb)]
    variables = {"HOTFUSE_TUNE": "off", **os.environ}
    output = subprocess.run(command, stdout=subprocess.PIPE, env=variables, check=False).stdout
    if not output:
        sys.exit("error: hotfuse bench gave no results")
    entries: dict[str, Any] = json.loads(output)
    return entries


def check_hotfuse(args: argparse.Namespace) -> dict[str, Any]:
    """Each chosen workload's entry. A GPU's checks are mostly the host's work, so they go side by side, and
    the times come from a run of their own."""
    only = ["--only", args.only] if args.only else []
    if args.device == "cpu":
        return time_hotfuse(args, *only)
    prefixes = tuple((args.only or "").split(","))
    names = [name for name in workloads.read(args.workloads) if name.startswith(prefixes)]
    shards = [",".join(names[first::CHECKERS]) for first in range(min(CHECKERS, len(names)))]
    with ThreadPoolExecutor(CHECKERS) as threads:
        checked = list(threads.map(lambda shard: time_hotfuse(args, "--only", shard), shards))
    failed = {name: entry for shard in checked for name, entry in shard.items() if "error" in entry}
    return time_hotfuse(args, *only, "--no-check") | failed


def time_all(args: argparse.Namespace, workers: Workers, workload: Workload, ours: dict[str, Any]) -> Row:
    """`ours` is from `check_hotfuse`. On a GPU, its times stand."""
    on_cpu, size = args.device == "cpu", ours["bytes"]
    if on_cpu and cores.are_busy():
        workers.errors.append(
            f"{workload.name}: other processes were using the cores, so its times are unfair"
        )
    us: dict[str, float] = {}
    for turns in range(1, (args.turns if on_cpu else 1) + 1):
        if on_cpu:
            ours = time_hotfuse(args, "--only", workload.name, "--no-check")[workload.name]
            if "error" in ours:
                sys.exit(f"error: hotfuse failed on {workload.name}: {ours['error']}")
        turn = {"copy": ours["copy_us"], "hotfuse": ours["us"]} | workers.measure(workload, size)
        us |= {engine: min(time, us.get(engine, time)) for engine, time in turn.items()}
        if is_settled(turns, us["hotfuse"], [us[peer] for peer in PEERS if peer in us]):
            break
    copy_us = us.pop("copy")
    if "eager" in us:
        copy_us = min(copy_us, workers.copy_limit(workload, size))
    say(f"{workload.name}: " + ", ".join(f"{engine} {time:.1f} µs" for engine, time in us.items()))
    return Row(bytes=size, copy_us=copy_us, us=us)


def run(args: argparse.Namespace) -> Results:
    command = shlex.join(["python", "-m", "benches.peers", *sys.argv[1:]])
    say("timing hotfuse")
    ours = check_hotfuse(args)
    errors = [f"{name}, hotfuse: {entry['error']}" for name, entry in ours.items() if "error" in entry]
    chosen = [
        workload.with_shapes(ours[name]["shapes"])
        for name, workload in workloads.read(args.workloads).items()
        if "us" in ours.get(name, {})
    ]
    if not chosen:
        sys.exit("error: hotfuse ran no workload")

    say(f"compiling {len(chosen)} workloads for {', '.join(args.peers)}")
    setting = Setting(
        args.device, tuple(cores.available()), CPU_EFFORT, args.compile_seconds, args.repeatable
    )
    with environment():
        workers = Workers(args.peers, chosen, setting, args.jobs or len(setting.cpus))
        workers.errors += errors
        results = Results(
            command=command,
            machine=machine(args.device),
            device=args.device,
            versions=sorted(workers.versions),
            workloads={},
            errors=workers.errors,
            notes=workers.notes,
        )
        for workload in chosen:
            results["workloads"][workload.name] = time_all(args, workers, workload, ours[workload.name])
            if args.json:
                args.json.write_text(json.dumps(results, indent=1) + "\n")
        workers.close()
    return results


def main() -> int:
    args = arguments()
    results: Results = json.loads(args.show.read_text()) if args.show else run(args)
    print(report.tables(results))
    if args.chart:
        from .chart import draw  # Only a chart needs matplotlib.

        draw(results, args.chart)
    return int(bool(results["errors"]))


if __name__ == "__main__":
    sys.exit(main())
