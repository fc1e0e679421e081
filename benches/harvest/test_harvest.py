"""A printed workload computes what its region does, and the shipped file keeps its halves apart."""

import tomllib
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from benches.harvest import capture, trace
from benches.harvest.workload import workload
from benches.peers import torch_peer, workloads


class Tiny(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm, self.linear = nn.Conv2d(3, 8, 1), nn.BatchNorm2d(8), nn.Linear(8, 12)

    def forward(self, x, labels):
        x = self.norm(self.convolution(x)).relu().contiguous()
        x = self.linear(x.flatten(2).transpose(1, 2))
        return F.cross_entropy((x[..., :6] * F.gelu(x[..., 6:])).softmax(1).sum(1), labels)


def random_input(layout):
    dtype, shape, steps = layout
    span = 1 + sum((extent - 1) * step for extent, step in zip(shape, steps, strict=True))
    memory = torch.randint(6, [span]) if dtype == "i64" else torch.rand(span) + 0.5
    return memory.as_strided(shape, steps)


def memory_of(x):
    return x.as_strided([x.numel()], [1])


def test_each_workload_of_a_model_fills_memory_as_its_region_does(tmp_path):
    torch.manual_seed(0)
    model = Tiny().to(memory_format=torch.channels_last)
    x, labels = torch.empty(2, 3, 4, 5, memory_format=torch.channels_last), torch.empty(2, dtype=torch.int64)
    regions = capture.regions(lambda: model(x, labels))
    assert {direction for direction, _ in regions} == {"fwd", "bwd"}

    for _, site in regions:
        made = workload(trace.record(site))
        (tmp_path / "one.toml").write_text(made.toml("one"))
        printed = workloads.read(tmp_path / "one.toml")["one"]
        given = list(map(random_input, site.inputs))
        inputs = [torch_peer.allocate(described, "cpu") for described in printed.inputs]
        for each, source in zip(inputs, made.sources, strict=True):
            memory_of(each).copy_(memory_of(given[source]))
        expected = site.dispatcher()(*given)

        names = [line.split()[0] for line in printed.program.splitlines() if line.startswith("y")]
        ours, eager = (torch_peer.prepare(peer, printed, "cpu")(*inputs) for peer in ("hotfuse", "eager"))
        assert len(names) == len(expected)
        for name, y, theirs in zip(names, ours, eager, strict=True):
            torch.testing.assert_close(memory_of(y), memory_of(expected[int(name[1:])]))
            torch.testing.assert_close(theirs, y, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("steps", [(4, 8, 1), (12, 1, 3), (48, 16, 1), (1, 0, 2), (3, 6, 18), (0, 0, 0)])
def test_a_view_of_a_dense_input_has_any_strides(steps):
    x = trace.Value("input", (0,), "f32", (2, 3, 4))
    made = workload(trace.Trace([x.then("neg", shape=x.shape)], [(12, 4, 1)], [steps]))
    [described] = inputs = tuple(workloads.Input.parse(*each) for each in made.inputs)
    dense = torch_peer.allocate(described, "cpu")
    memory_of(dense).copy_(torch.arange(dense.numel()))
    [y] = torch_peer.through_hotfuse(workloads.Workload("view", made.program, "", inputs, {}))(dense)
    assert memory_of(y).tolist() == (-dense.as_strided(x.shape, steps)).flatten().tolist()


def test_no_region_is_in_the_file_twice_and_no_model_in_both_halves():
    entries = tomllib.loads((Path(__file__).parents[1] / "layers.toml").read_text())
    assert len({repr(entry) for entry in entries.values()}) == len(entries) >= 150
    halves = {tuple(name.split("_")[:2]) for name in entries}
    assert {half for half, _ in halves} == {"fit", "report"}
    assert len({model for _, model in halves}) == len(halves) >= 12
