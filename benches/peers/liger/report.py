"""A run's results, as they are stored and as Markdown tables."""

from statistics import geometric_mean

from ..report import Run, footer, markdown

LABELS = {"hotfuse": "hotfuse", "liger": "Liger-Kernel", "compile": "torch.compile"}

Kernel = tuple[str, float]  # Its name and microseconds.
Modes = dict[str, list[Kernel]]
Engines = dict[str, Modes]


class Results(Run):
    engines: list[str]
    cases: dict[str, Engines]


def total(kernels: list[Kernel]) -> float:
    return sum(us for _, us in kernels)


def best(modes: Modes) -> str:
    return min(modes, key=lambda mode: total(modes[mode]))


def times(engines: Engines) -> dict[str, float]:
    return {engine: total(modes[best(modes)]) for engine, modes in engines.items()}


def tables(results: Results) -> str:
    rows, details, ratios = [], [], []
    for name, engines in results["cases"].items():
        us = times(engines)
        cells = [f"{us[engine]:.1f}" if engine in us else "failed" for engine in results["engines"]]
        ratio = ""
        if "hotfuse" in us and "liger" in us:
            ratios.append(us["hotfuse"] / us["liger"])
            ratio = f"{ratios[-1]:.2f}"
        rows.append([f"`{name}`", *cells, ratio, best(engines["liger"]) if "liger" in us else ""])
        kernels = {engine: modes[best(modes)] for engine, modes in engines.items()}
        sums = [" + ".join(f"{us:.1f}" for _, us in kernels.get(engine, [])) for engine in results["engines"]]
        details.append([f"`{name}`", *sums])
    labels = [LABELS[engine] for engine in results["engines"]]
    parts = [
        markdown(["µs, forward and backward", *labels, "hotfuse's time over Liger's", "Liger's mode"], rows),
        markdown(["µs of each kernel, in order", *labels], details),
    ]
    if ratios:
        mean = geometric_mean(ratios)
        parts.append(f"hotfuse's time over Liger's: geometric mean {mean:.2f}, highest {max(ratios):.2f}.")
    return "\n\n".join([*parts, footer(results)])
