"""Times hotfuse, eager PyTorch, torch.compile and XLA on the same workloads, and prints a Markdown table.

The peers execute a workload's text as Python, so give this only workload files that you trust.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from . import method, report, workloads
from .report import Results, Row
from .workers import Workers
from .workloads import Workload

ROOT = Path(__file__).resolve().parents[2]
PEERS = ("eager", "compile", "autotune", "xla")
START = time.monotonic()


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benches.peers", description=__doc__)
    parser.add_argument("workloads", nargs="?", type=Path, default=ROOT / "benches/workloads.toml")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--only", metavar="PREFIX,...", help="only workloads whose names start so")
    parser.add_argument(
        "--peers",
        metavar="PEER,...",
        help="of compile, autotune (torch.compile's max-autotune-no-cudagraphs) and xla; eager always runs,"
        " to check the others (default: all on a GPU; on a CPU all but autotune, which tunes nothing here)",
    )
    parser.add_argument("--threads", type=int, help="confine every engine to this many cores")
    parser.add_argument("--jobs", type=int, help="processes that compile at once (default: one a core)")
    parser.add_argument("--hotfuse", type=Path, help="the CLI to time (default: build a release one)")
    parser.add_argument("--json", type=Path, help="write the results here, after each workload")
    parser.add_argument("--chart", type=Path, help="draw the results into this .svg or .png file")
    parser.add_argument("--show", type=Path, metavar="JSON", help="time nothing, and show these results")
    args = parser.parse_args()
    default = [peer for peer in PEERS if args.device == "cuda" or peer != "autotune"]
    chosen = {"eager", *(args.peers.split(",") if args.peers else default)}
    if unknown := chosen - set(PEERS):
        parser.error(f"unknown peer {unknown.pop()}: there are {', '.join(PEERS)}")
    if args.threads is not None and not 1 <= args.threads <= len(os.sched_getaffinity(0)):
        parser.error(f"--threads must be from 1 to {len(os.sched_getaffinity(0))}")
    args.peers = [peer for peer in PEERS if peer in chosen]
    return args


def say(message: str) -> None:
    print(f"[{time.monotonic() - START:4.0f} s] {message}", file=sys.stderr, flush=True)


def machine(device: str) -> str:
    if device == "cuda":
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "--id=0"]
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.strip()
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else os.uname().machine}, {len(os.sched_getaffinity(0))} threads"


def time_hotfuse(args: argparse.Namespace) -> dict[str, Any]:
    cargo = ["cargo", "run", "--release", "--quiet", "--manifest-path", str(ROOT / "Cargo.toml"), "--"]
    command = [str(args.hotfuse.resolve())] if args.hotfuse else cargo
    command += ["bench", str(args.workloads), "--device", args.device, "--json"]
    command += ["--only", args.only] if args.only else []
    environment = {"HOTFUSE_TUNE": "off", **os.environ}
    output = subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=False).stdout
    if not output:
        sys.exit("error: hotfuse bench gave no results")
    entries: dict[str, Any] = json.loads(output)
    return entries


def time_peers(workers: Workers, peers: list[str], workload: Workload, row: Row) -> list[str]:
    """Adds each peer's time to `row`, and returns what went wrong. A peer that disagrees keeps its time."""
    errors = []
    timings: dict[str, method.Timing] = {}
    for peer in peers:
        try:
            timings[peer] = workers.measure(peer, workload, row["bytes"])
            row["us"][peer] = timings[peer].microseconds
            if peer == "eager":
                row["copy_us"] = min(row["copy_us"], workers.copy_limit(workload, row["bytes"]))
        except Exception as error:
            errors.append(f"{workload.name}, {peer}: {str(error)[:400]}")
    has_halves = any(tensor.dtype.endswith("16") for tensor in workload.inputs)
    for peer, timing in timings.items():
        if "eager" in timings and not method.agrees(timing, timings["eager"], has_halves):
            errors.append(f"{workload.name}, {peer}: its result differs from eager's")
    return errors


def run(args: argparse.Namespace, lock: str) -> Results:
    if args.threads:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    cores = len(os.sched_getaffinity(0))
    command = shlex.join(["python", "-m", "benches.peers", *sys.argv[1:]])
    say("timing hotfuse")
    ours = time_hotfuse(args)
    errors = [f"{name}, hotfuse: {entry['error']}" for name, entry in ours.items() if "error" in entry]
    chosen = [
        workload for name, workload in workloads.read(args.workloads).items() if "us" in ours.get(name, {})
    ]
    if not chosen:
        sys.exit("error: hotfuse ran no workload")

    os.environ.update(
        {
            "GLIBC_TUNABLES": method.MALLOC_TUNING,
            "OMP_NUM_THREADS": str(cores),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            method.LOCK_VARIABLE: lock,
        }
    )
    say(f"compiling {len(chosen)} workloads for {', '.join(args.peers)}")
    workers = Workers(args.peers, chosen, args.device, args.jobs or cores)
    results = Results(
        command=command,
        machine=machine(args.device),
        device=args.device,
        versions=sorted(workers.versions),
        workloads={},
        errors=errors,
    )
    for workload in chosen:
        entry = ours[workload.name]
        row = Row(bytes=entry["bytes"], copy_us=entry["copy_us"], us={"hotfuse": entry["us"]})
        # OpenMP's threads spin at barriers, so a busy machine slows PyTorch far more than it does hotfuse.
        if args.device == "cpu" and min(method.busy_share(), method.busy_share()) > 0.25:
            errors.append(f"{workload.name}: other processes were using the cores, so its times are unfair")
        errors += time_peers(workers, args.peers, workload, row)
        results["workloads"][workload.name] = row
        say(f"{workload.name}: " + ", ".join(f"{engine} {us:.1f} µs" for engine, us in row["us"].items()))
        if args.json:
            args.json.write_text(json.dumps(results, indent=1) + "\n")
    workers.close()
    return results


def main() -> int:
    args = arguments()
    if args.show:
        results: Results = json.loads(args.show.read_text())
    else:
        with tempfile.NamedTemporaryFile() as lock:
            results = run(args, lock.name)
    print(report.tables(results))
    if args.chart:
        from .chart import draw  # Only a chart needs matplotlib.

        draw(results, args.chart)
    return int(bool(results["errors"]))


if __name__ == "__main__":
    sys.exit(main())
