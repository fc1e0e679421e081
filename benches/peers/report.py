"""A run's results, as they are stored and as a Markdown table."""

from statistics import geometric_mean
from typing import TypedDict

LABELS = {"hotfuse": "hotfuse", "eager": "eager", "compile": "torch.compile", "xla": "XLA"}


class Row(TypedDict):
    bytes: int
    copy_us: float  # The faster of hotfuse's measurement and PyTorch's.
    us: dict[str, float]  # By engine.


class Run(TypedDict):
    command: str
    machine: str
    versions: list[str]
    errors: list[str]
    notes: list[str]


class Results(Run):
    device: str
    workloads: dict[str, Row]


def times(row: Row) -> dict[str, float]:
    """Each engine's microseconds, with torch.compile at the better of its modes."""
    us = dict(row["us"])
    if "autotune" in us:
        tuned = us.pop("autotune")
        us["compile"] = min(tuned, us.get("compile", tuned))
    return us


def shares(results: Results) -> dict[str, dict[str, float]]:
    """The share of the copy limit, by engine and workload. The best peer of each workload is `best`."""
    found: dict[str, dict[str, float]] = {engine: {} for engine in [*LABELS, "best"]}
    for name, row in results["workloads"].items():
        for engine, us in times(row).items():
            found[engine][name] = row["copy_us"] / us
            if engine != "hotfuse":
                found["best"][name] = max(found[engine][name], found["best"].get(name, 0))
    return {engine: by_name for engine, by_name in found.items() if by_name}


def markdown(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def footer(run: Run) -> str:
    """How a run was made, and what went wrong."""
    lines = [f"{run['machine']}; {', '.join(run['versions'])}; `{run['command']}`"]
    lines += [f"Note: {note}" for note in run["notes"]] + [f"Fault: {error}" for error in run["errors"]]
    return "\n\n".join(lines)


def tables(results: Results) -> str:
    share = shares(results)
    if "best" not in share:
        return "\n".join(["No peer was timed.", *results["errors"]])
    engines = [engine for engine in LABELS if engine in share]
    speedups = {name: share["hotfuse"][name] / best for name, best in share["best"].items()}
    unit, scale, digits = ("ms", 1e-3, 2) if results["device"] == "cpu" else ("µs", 1, 1)

    rows = []
    for name, row in results["workloads"].items():
        us = times(row)
        cells = [f"{us[engine] * scale:.{digits}f}" if engine in us else "failed" for engine in engines]
        speedup = f"{speedups[name]:.2f}" if name in speedups else ""
        copy = f"{row['copy_us'] * scale:.{digits}f}"
        rows.append(
            [f"`{name}`", f"{row['bytes'] / 1e6:.0f}", copy, *cells, f"{share['hotfuse'][name]:.2f}", speedup]
        )
    labels = [LABELS[engine] for engine in engines]
    each = markdown(
        ["Workload", "MB", f"{unit}: copy", *labels, "Share of the limit", "Over the best peer"], rows
    )

    columns = [share[engine].values() for engine in [*engines, "best"]]
    summary = markdown(
        ["Share of the copy limit", *labels, "Best peer for each"],
        [
            ["Geometric mean", *(f"{geometric_mean(column):.2f}" for column in columns)],
            ["Worst", *(f"{min(column):.2f}" for column in columns)],
            [
                "Below 0.80",
                *(f"{sum(value < 0.8 for value in column)} of {len(column)}" for column in columns),
            ],
        ],
    )
    worst = min(speedups, key=speedups.__getitem__)
    mean, losses = geometric_mean(speedups.values()), sum(value < 1 for value in speedups.values())
    verdict = (
        f"hotfuse's speed over the best peer for each workload: geometric mean {mean:.2f},"
        f" lowest {speedups[worst]:.2f} (`{worst}`), below 1 on {losses}."
    )
    return "\n\n".join([each, summary, verdict, footer(results)])
