"""The comparison with Liger-Kernel, as far as it runs without a GPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benches.peers.liger import cases, engines, report, timing, worker


@pytest.mark.parametrize("name", cases.CASES)
def test_hotfuse_passes_each_check_and_a_wrong_gradient_does_not(name):
    case = cases.CASES[name]
    inputs = case.inputs("cpu", is_small=True)
    expected = cases.step(case.layer, inputs.copy(torch.float32))
    found = cases.step(engines.modes("hotfuse", case.layer)["default"], inputs.copy())
    cases.check(found, expected)
    with pytest.raises(ValueError, match=f"result {len(found) - 1} differs"):
        cases.check([*found[:-1], found[-1] * 1.1], expected)


def test_a_gradient_of_cross_entropy_needs_its_small_entries():
    inputs = cases.Case(cases.cross_entropy, (), (2, 128256)).inputs("cpu", is_small=True)
    loss, gradient = cases.step(cases.cross_entropy, inputs.copy(torch.float32))
    with pytest.raises(ValueError, match="1-norm"):
        cases.check([loss, gradient.clamp(max=0)], [loss, gradient])


def test_copies_of_the_rotary_inputs_stay_transposed():
    inputs = cases.CASES["rotary"].inputs("cpu", is_small=True).copy()
    assert all(x.transpose(1, 2).is_contiguous() for x in [*inputs.sources, *inputs.seeds])


def test_kernels_of_one_name_are_timed_apart_and_a_lost_one_is_noticed():
    launches = [("k", 1.0), ("k", 10.0), ("k", 90.0), ("k", 30.0), ("k", 2.0), ("k", 20.0)]
    assert timing.medians(launches, 3) == [("k", 2.0), ("k", 20.0)]
    assert timing.medians(launches[1:], 3) is None
    assert timing.medians([], 3) is None


def test_a_kernel_that_starts_early_is_not_charged_for_its_wait():
    spans = [("finish", 2.0, 103.0), ("main", 0.0, 100.0), ("inside", 50.0, 60.0), ("next", 110.0, 120.0)]
    assert timing.without_overlap(spans) == [
        ("main", 100.0),
        ("finish", 3.0),
        ("inside", 0.0),
        ("next", 10.0),
    ]


def test_a_wrong_mode_is_not_timed_and_stops_no_other(monkeypatch):
    monkeypatch.setattr(worker, "_ready", {})
    job, outcome = worker.Job("softmax", ["liger"], "cpu"), worker.Outcome()
    layers = {("liger", "wrong"): torch.sigmoid, ("liger", "right"): cases.softmax}
    worker._check(job, layers, job.inputs(), outcome)
    assert len(outcome.errors) == 1 and outcome.errors[0].startswith("softmax, liger, wrong: ")
    assert list(worker.measure(job).kernels["liger"]) == ["right"]


def test_the_report_gives_liger_its_best_mode_and_shows_a_failure():
    found = {
        "hotfuse": {"default": [("a", 10), ("b", 20)]},
        "liger": {"slow": [("c", 40)], "fast": [("c", 5), ("d", 15)]},
    }
    run = {"command": "", "machine": "", "versions": [], "errors": [], "notes": []}
    text = report.tables(run | {"engines": list(report.LABELS), "cases": {"norm": found}})
    assert "| `norm` | 30.0 | 20.0 | failed | 1.50 | fast |" in text
    assert "| `norm` | 10.0 + 20.0 | 5.0 + 15.0 |  |" in text


def test_the_command_writes_the_chosen_case(tmp_path):
    command = [sys.executable, "-m", "benches.peers.liger", "--rehearse", "--json", tmp_path / "out.json"]
    subprocess.run(
        [*command, "--only", "swi", "--engines", "hotfuse"], cwd=Path(__file__).parents[2], check=True
    )
    found = json.loads((tmp_path / "out.json").read_text())["cases"]
    assert list(found) == ["swiglu"] and report.times(found["swiglu"])["hotfuse"] > 0
