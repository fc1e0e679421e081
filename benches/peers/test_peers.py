"""The peers compute the same things as each other, and the report's arithmetic is right. Nothing is timed."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import torch

from benches.peers import chart, jax_peer, method, report, scaling, torch_peer, workloads

BENCHES = Path(__file__).parents[1]
ALL = workloads.read(BENCHES / "workloads.toml") | workloads.read(BENCHES / "sweep.toml")


@pytest.mark.parametrize("name", ALL)
def test_jax_and_pytorch_agree_on_each_workloads_outputs(name):
    workload = ALL[name]
    with torch._subclasses.FakeTensorMode():
        inputs = [torch_peer.allocate(tensor, "cpu") for tensor in workload.inputs]
        outputs = torch_peer.prepare("eager", dataclasses.replace(workload, eager=workload.program), "cpu")(
            *inputs
        )
    shapes = jax.eval_shape(jax_peer.program(workload), *jax_peer.shapes(workload))
    expected = [(y.shape, y.dtype.name.replace("int32", "int64")) for y in shapes]
    assert [(tuple(y.shape), str(y.dtype).removeprefix("torch.")) for y in outputs] == expected


BETWEEN = workloads.read(BENCHES / "between.toml")


@pytest.mark.parametrize("name", [name for name in BETWEEN if "list" not in name])
def test_each_input_between_the_products_has_pytorch_s_size(name):
    with torch._subclasses.FakeTensorMode():
        for tensor in BETWEEN[name].inputs:
            assert torch_peer.allocate(tensor, "cpu").nbytes == tensor.bytes


def test_factories_make_their_tensors_on_the_device_however_they_are_spelt():
    program = "a = torch.full([2], float('-inf')); b = ones(int(2.0)); c = torch.randint(3, [2]); d = a.sum()"
    outputs = torch_peer.prepare("eager", workloads.Workload("made", program, program, (), {}), "meta")()
    assert [y.device.type for y in outputs] == ["meta"] * 4


def test_a_draw_is_known_however_it_is_spelt():
    texts = ["dropout(x)", "F.dropout(x)", "torch.randn_like(x)", "x.bernoulli()", "F.relu(x)"]
    assert [workloads.Workload("", text, text, (), {}).draws for text in texts] == [True] * 4 + [False]


def test_indices_shrink_with_their_table():
    smaller = BETWEEN["embedding_norm"].with_shapes({"t": [100], "e": [500, 2048]})
    assert smaller.inputs[0].tile().max() < 500


@pytest.mark.parametrize(
    "program",
    [
        "y = tril(avg_pool2d(hardshrink(prelu(x, w)), 3, stride=2, padding=1, count_include_pad=False))",
        "dx, dw = grad(gelu(prelu(x, w)), [x, w], x)",
        "y = silu(group_norm(x, 2, w, w)) + batch_norm(x, None, None, w, w, training=True)",
        "y = layer_norm(x, [6], w, w) + rms_norm(x, [6], w, eps=1e-6)",
        "y = log_softmax(x, dim=1); v = var(x, dim=0)",
        "y = max_pool2d(x, 3, stride=2, padding=1); i = argmax(x, dim=-1)",
    ],
)
def test_jax_and_pytorch_agree_on_values_and_a_wrong_one_is_noticed(program):
    inputs = (
        workloads.Input.parse("x", "f32[3,6,9,6]:channels_last:misaligned"),
        workloads.Input.parse("w", "f32[6]"),
    )
    workload = workloads.Workload("small", program, program, inputs, {})
    setting = method.Setting("cpu", (), method.Effort(calls=1, seconds=0))
    eager, xla, ours = (
        module.measure(module.prepare(peer, workload, "cpu"), workload, setting, 0).samples
        for module, peer in [(torch_peer, "eager"), (jax_peer, "xla"), (torch_peer, "hotfuse")]
    )
    assert method.agrees(xla, eager, has_halves=False) and method.agrees(ours, eager, has_halves=False)
    assert not method.agrees([np.roll(sample, 1) for sample in xla], eager, has_halves=True)


def test_the_report_gives_torch_compile_its_better_mode_and_shows_a_loss(tmp_path):
    rows = {
        "won": {
            "bytes": 10**8,
            "copy_us": 10,
            "us": {"hotfuse": 10, "eager": 250, "compile": 90, "autotune": 80},
        },
        "lost": {
            "bytes": 10**8,
            "copy_us": 10,
            "us": {"hotfuse": 40, "eager": 40, "compile": 20, "autotune": 30},
        },
    }
    results = {
        "command": "",
        "machine": "",
        "device": "cuda",
        "versions": [],
        "workloads": rows,
        "errors": [],
        "notes": [],
    }
    text = report.tables(results)
    assert "| `lost` | 100 | 10.0 | 40.0 | 40.0 | 20.0 | 0.25 | 0.50 |" in text
    assert "| Geometric mean | 0.50 | 0.10 | 0.25 | 0.25 |" in text
    assert "geometric mean 2.00, lowest 0.50 (`lost`), below 1 on 1." in text
    chart.draw(results, tmp_path / "chart.svg")
    assert "torch.compile 0.25" in (tmp_path / "chart.svg").read_text()


def test_the_scaling_report_has_a_row_for_each_thread_count_and_names_each_loss():
    won = {"hotfuse": 1000, "eager": 16000, "compile": 8000, "xla": 9000}
    lost = {"hotfuse": 4000, "eager": 4000, "compile": 8000, "xla": 2000}
    us = {"16": {"won": won, "failed": {"hotfuse": 1}}, "2": {"won": won, "lost": lost}}
    text = scaling.tables({"command": "", "machine": "", "versions": [], "errors": [], "notes": [], "us": us})
    assert (
        "| 2 | 2 | 2.00 | 8.00 | 8.00 | 4.24 | 2.00 |\n| 16 | 1 | 1.00 | 16.00 | 8.00 | 9.00 | 8.00 |" in text
    )
    assert "- On 2: `lost` 0.50 (XLA)\n- On 16: none" in text


def test_a_close_result_gets_more_turns_whichever_engine_leads():
    assert not any(method.is_settled(10, ours, [1.0, 9.0]) for ours in (0.6, 1.0, 1.7))
    assert all(method.is_settled(3, ours, [1.0, 9.0]) for ours in (0.4, 2.5))
    assert not method.is_settled(2, 0.1, [1.0])
    assert method.is_settled(3, 1.0, [])


def test_the_sweep_file_is_what_its_script_writes():
    written = subprocess.run(
        [sys.executable, BENCHES / "make_sweep.py"], capture_output=True, text=True, check=True
    )
    assert written.stdout == (BENCHES / "sweep.toml").read_text()
