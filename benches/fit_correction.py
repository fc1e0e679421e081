"""Fits the cost model's correction to surveys from `hotfuse tune --survey`, and writes its weights."""

import argparse
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

NETWORKS, UNITS, BATCH = 5, 96, 64
# A network's output is in tenths, so that it starts near no correction.
SCALE = 0.1
# A kernel's features are moved together by so many deviations, so that no network knows it by heart.
JITTER = 0.2
# A candidate that spills counts as this many times slower than the best, and none as more than twice.
SPILLED, SLOWEST = 1.4, 2.0
# Times that are this near, as a logarithm, count as a tie.
SOFTNESS = 0.02
# The weight of an error that all of a kernel's candidates share. It changes no choice of a schedule.
COMMON_WEIGHT = 0.2


@dataclass(frozen=True)
class Training:
    epochs: int
    learning_rate: float
    weight_decay: float


AFRESH = Training(120, 6e-3, 0.4)
# From another device's weights. Longer steps lose more of what that device taught than they gain.
CONTINUED = Training(20, 5e-4, 0.1)


@dataclass(frozen=True)
class Kernels:
    """Each field has a row for each kernel, and a column for each of its candidates. Times are logarithms."""

    features: Tensor
    expected: Tensor
    measured: Tensor
    # Whether a column holds a candidate.
    is_real: Tensor

    @staticmethod
    def of(surveyed: list[list[dict[str, Any]]]) -> "Kernels":
        columns = []
        for trials in surveyed:
            best = min(trial["us"] for trial in trials if "us" in trial)
            samples = [trial["sample"] for trial in trials]
            columns.append(
                [
                    torch.tensor([sample["features"] for sample in samples]),
                    torch.tensor([sample["time"] for sample in samples]).log(),
                    torch.tensor([trial.get("us", SPILLED * best) for trial in trials]).log(),
                    torch.ones(len(trials), dtype=torch.bool),
                ]
            )
        return Kernels(*(nn.utils.rnn.pad_sequence(list(it), True) for it in zip(*columns, strict=True)))

    def __getitem__(self, rows: Tensor) -> "Kernels":
        return Kernels(self.features[rows], self.expected[rows], self.measured[rows], self.is_real[rows])

    def loss(self, correction: Tensor) -> Tensor:
        """How far the pick is behind the best, with the errors in time. Fast candidates count most."""
        best = self.measured.masked_fill(~self.is_real, math.inf).amin(1, keepdim=True)
        behind = (self.measured - best).clamp(0, math.log(SLOWEST))
        predicted = self.expected + correction
        picked = (-predicted / SOFTNESS).masked_fill(~self.is_real, -math.inf).softmax(1)
        weights = (-2 * behind).masked_fill(~self.is_real, -math.inf).softmax(1)
        common = (weights * (self.measured - predicted)).sum(1, keepdim=True)
        errors = (self.measured - predicted - common).hypot(torch.tensor(SOFTNESS))
        return (picked * behind + weights * errors).sum(1).mean() + COMMON_WEIGHT * common.abs().mean()


def read(paths: list[Path]) -> Kernels:
    workloads = [item for path in paths for item in json.loads(path.read_text()).items()]
    # The reported half is never fitted on.
    kernels = (
        it for name, found in workloads if not name.startswith("report_") for it in found.get("kernels", [])
    )
    sampled = ([trial for trial in trials if trial.get("sample")] for trials in kernels)
    surveyed = [trials for trials in sampled if sum("us" in trial for trial in trials) > 1]
    if not surveyed:
        raise SystemExit(
            "give files from `hotfuse tune --device cuda --survey COUNT --json` that have a large kernel"
        )
    return Kernels.of(surveyed)


def fit(kernels: Kernels, start: Tensor | None) -> Tensor:
    """A network's weights, in the order of `Network` in `compiler/src/model/correction/mod.rs`."""
    seen = kernels.features[kernels.is_real]
    mean, deviation = seen.mean(0), seen.std(0).clamp(min=1e-3)
    hidden, output = nn.Linear(len(mean), UNITS), nn.Linear(UNITS, 1, bias=False)
    if start is not None:
        biases, inputs, outputs = start.split([UNITS, len(mean) * UNITS, UNITS])
        inputs = inputs.view(len(mean), UNITS).T
        hidden.load_state_dict({"weight": inputs * deviation, "bias": biases + inputs @ mean})
        output.load_state_dict({"weight": outputs[None] / SCALE})
    network, count = nn.Sequential(hidden, nn.ReLU(), output), len(kernels.features)
    training = AFRESH if start is None else CONTINUED
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=training.weight_decay)
    steps = training.epochs * math.ceil(count / BATCH)
    rates = torch.optim.lr_scheduler.OneCycleLR(optimizer, training.learning_rate, steps)
    for _ in range(training.epochs):
        for rows in torch.randperm(count).split(BATCH):
            batch = kernels[rows]
            features = (batch.features - mean) / deviation + JITTER * torch.randn(len(rows), 1, len(mean))
            optimizer.zero_grad()
            batch.loss(SCALE * network(features)[..., 0]).backward()
            optimizer.step()
            rates.step()
    inputs = hidden.weight / deviation
    parts = hidden.bias - inputs @ mean, inputs.T, SCALE * output.weight
    return torch.cat([part.detach().flatten() for part in parts])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("surveys", type=Path, nargs="+", metavar="SURVEY.json")
    parser.add_argument("--out", type=Path, required=True, help="where the weights go")
    parser.add_argument("--start", type=Path, help="another device's weights, from which to go on")
    args = parser.parse_args()
    kernels = read(args.surveys)
    torch.manual_seed(0)
    seen = kernels.features[kernels.is_real]
    starts: Sequence[Tensor | None] = [None] * NETWORKS
    if args.start:
        earlier, size = torch.from_numpy(np.fromfile(args.start, "<f4")), 2 * seen.shape[1]
        seen, starts = torch.cat([seen, earlier[:size].view(-1, 2).T]), earlier[size:].chunk(NETWORKS)
    ranges = torch.stack(seen.aminmax(dim=0), 1).flatten()
    weights = torch.cat([ranges, *(fit(kernels, start) for start in starts)])
    args.out.write_bytes(weights.numpy().astype("<f4").tobytes())
    print(f"Fitted to {int(kernels.is_real.sum())} timings of {len(kernels.features)} kernels")


if __name__ == "__main__":
    main()
