"""The back end's modes: CUDA graphs, tuning, and what a profiler shows."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import hotfuse as hf
from benches.training import models
from hotfuse import _native


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "fastest"}, "no mode 'fastest': it has 'default', 'reduce-overhead'"),
        ({"options": {"epilogue_fusion": True}}, "no option 'epilogue_fusion'"),
        ({"options": {"triton.cudagraphs": "no"}}, "must be True or False, not 'no'"),
    ],
)
def test_what_would_have_no_effect_is_refused_by_name(settings, message, reports):
    with pytest.raises(Exception, match=message) as caught:
        torch.compile(torch.sin, backend="hotfuse", **settings)(torch.ones(2))
    assert isinstance(caught.value.inner_exception, hf.Error)


def graphs(function, **options):
    return torch.compile(function, backend="hotfuse", mode="reduce-overhead", **options)


def launches(device):
    return _native.counters("cpu" if device == "cpu" else "cuda:0")[2]


def test_training_with_graphs_is_eager_s_and_a_gpu_replays_it(device, reports):
    model = models.Gpt(words=67, length=16, width=32, heads=2, layers=1).to(device)
    twin, launched = copy.deepcopy(model), []
    runs = [
        (graphs(model), torch.optim.SGD(model.parameters(), 0.1)),
        (twin, torch.optim.SGD(twin.parameters(), 0.1)),
    ]
    for seed in range(5):
        before, losses = launches(device), []
        for run, optimizer in runs:
            optimizer.zero_grad()
            (loss := run(*models.text(4, 16, 67, device, seed))).backward()
            optimizer.step()
            losses.append(loss.item())
        launched.append(launches(device) - before)
        assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert_close(list(model.parameters()), list(twin.parameters()), rtol=1e-3, atol=1e-4)
    assert launched[0] and (launched[-1] == 0) == (device == "cuda")


@pytest.mark.needs_gpu
def test_replays_update_buffers_and_inputs_draw_anew_and_follow_sizes(reports):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros((), device="cuda"))

        def forward(self, x):
            self.calls += 1
            return F.dropout(x, 0.5) * self.calls

    module, masks = Counting(), []
    run, bump = graphs(module), graphs(lambda x: x.add_(1).sum())
    total = torch.zeros(8, device="cuda")
    for call, rows in enumerate([64, 64, 64, 64, 80, 80, 80, 64, 80], 1):
        y = run(torch.ones(rows, 32, device="cuda")).clone()
        assert y.shape == (rows, 32) and y.unique().tolist() == [0, 2 * call]
        masks.append(tuple(y[:64].bool().flatten().tolist()))
        assert bump(total).item() == 8 * call == total.sum().item()
    assert len(set(masks)) == len(masks)


@pytest.mark.needs_gpu
def test_a_graph_with_a_tensor_on_the_host_is_not_replayed_and_says_so(reports):
    run, x = graphs(lambda x, scale: x * scale), torch.ones(4, device="cuda")
    for scale in range(4):
        assert run(x, torch.tensor(float(scale))).tolist() == [scale] * 4
    assert any("no CUDA graph is recorded, since" in line and "cpu" in line for line in reports.lines)


def test_a_number_that_is_assigned_by_index_stays_off_the_host(device, reports):
    def shifted(x):
        y = x.roll(1, -1)
        y[..., 0] = 7
        return y

    run, x = graphs(shifted), torch.arange(-4, 4, device=device).view(2, 4)
    for _ in range(3):
        assert_close(run(x), shifted(x))
    assert not reports.left and not reports.fused["lift_fresh_copy"] and len(reports.lines) == 1, (
        reports.lines
    )


def test_max_autotune_stores_winners_and_the_default_does_not(tmp_path):
    script = """if True:
        import os, pathlib, torch
        x, folder = torch.randn(70, 30), pathlib.Path(os.environ["HOTFUSE_CACHE_DIR"])
        for mode in ["default", "max-autotune"]:
            y = torch.compile(lambda x: (x * x).sum(0), backend="hotfuse", mode=mode)(x)
            torch.testing.assert_close(y, (x * x).sum(0))
            print(len(list(folder.glob("*.hotfuse-tuning"))))
    """
    settings = os.environ | {"HOTFUSE_CACHE_DIR": str(tmp_path / "cache")}
    result = subprocess.run([sys.executable, "-c", script], env=settings, capture_output=True, text=True)
    assert result.stdout.split() == ["0", "1"], result.stderr


def test_a_profiler_shows_regions_and_kernels_by_their_operations(device, reports):
    run = torch.compile(lambda x: (x.tanh() @ x).softmax(-1), backend="hotfuse")
    run(x := torch.randn(8, 8, device=device))
    with torch.profiler.profile() as profiler:
        run(x).sum().item()
    names = {event.name for event in profiler.events()}
    assert {"hotfuse::tanh", "hotfuse::softmax"} <= names
    assert device == "cpu" or {"hotfuse_tanh", "hotfuse_softmax"} <= names


def test_a_profiler_shows_a_fused_function_by_its_name():
    @hf.fuse
    def doubled(x):
        return x * 2

    with torch.profiler.profile() as profiler:
        doubled(torch.ones(3))
    assert "hotfuse::doubled" in {event.name for event in profiler.events()}


def test_the_first_forward_pass_compiles_the_backward_pass_too(device, reports):
    run = torch.compile(lambda x: ((y := x.erf() * 1.375).sum(), y), backend="hotfuse")
    loss, _ = run(torch.randn(7, 11, device=device, requires_grad=True))
    before = _native.counters("cpu" if device == "cpu" else "cuda:0")
    loss.backward()
    plans, compiled, launched = _native.counters("cpu" if device == "cpu" else "cuda:0")
    assert (plans, compiled) == before[:2] and launched > before[2]
