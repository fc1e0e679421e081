"""Training whole models beside eager: losses, gradients and buffers, step after step."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torchvision.models.resnet import Bottleneck

from benches.training import models


def train(model, run, batches, autocast=None):
    """Each step's loss, gradients and buffers."""
    optimizer, steps = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9), []
    dtype = next(model.parameters()).dtype
    for x, target in batches:
        optimizer.zero_grad()
        with torch.autocast(x.device.type, autocast, enabled=autocast is not None):
            loss = run(x.to(dtype) if x.is_floating_point() else x, target)
        loss.backward()
        gradients = [parameter.grad.clone() for parameter in model.parameters()]
        steps.append([[loss.detach()], gradients, [buffer.clone() for buffer in model.buffers()]])
        optimizer.step()
    return steps


def both(model, batches, autocast=None):
    twin = copy.deepcopy(model)
    ours = train(model, torch.compile(model, backend="hotfuse", fullgraph=True), batches, autocast)
    return ours, train(twin, twin, batches, autocast)


def assert_same_in_f64(model, batches):
    """Rounding in f32 grows through fifty batch norms until it could hide a fault. In f64 it cannot."""
    for ours, theirs in zip(*both(model.double(), batches), strict=True):
        for mine, expected in zip(sum(ours, []), sum(theirs, []), strict=True):
            assert mine.stride() == expected.stride()
            assert_close(mine, expected, rtol=0, atol=1e-7 * expected.abs().max().item() + 1e-12)


def assert_as_exact_as_eager(model, batches, autocast=None):
    exact = copy.deepcopy(model).double()
    truths, rounding = train(exact, exact, batches), torch.finfo(autocast or torch.float32).eps
    for step in zip(*both(model, batches, autocast), truths, strict=True):
        for lists in filter(all, zip(*step, strict=True)):
            ours, eager, truth = (torch.cat([x.double().flatten() for x in each]) for each in lists)
            assert (ours - truth).norm() <= 3 * (eager - truth).norm() + 4 * rounding * truth.norm()


def small_resnet(device, hidden=8):
    shortcut = nn.Sequential(nn.Conv2d(8, 16, 1, 2, bias=False), nn.BatchNorm2d(16))
    stem = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, hidden), nn.ReLU(), nn.Linear(hidden, 1000)]
    return models.Classifier(nn.Sequential(*stem, Bottleneck(8, 4, 2, shortcut), *head)).to(device)


def small_gpt(device):
    return models.Gpt(words=67, length=16, width=32, heads=2, layers=2).to(device)


def test_resnet_50_trains_as_in_eager(device, reports):
    batches = [models.images(2, 64, device, seed) for seed in range(3)]
    assert_same_in_f64(models.Classifier().to(device), batches)
    assert not reports.left_needlessly(), reports.lines
    assert reports.regions <= 102


@pytest.mark.needs_gpu
def test_resnet_50_at_full_size_in_f32_is_as_exact_as_eager(reports):
    assert_as_exact_as_eager(
        models.Classifier().cuda(), [models.images(8, 224, "cuda", seed) for seed in range(3)]
    )
    assert not reports.left_needlessly(), reports.lines


@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_a_gpt_trains_as_in_eager(autocast, device, reports):
    batches = [models.text(4, 16, 67, device, seed) for seed in range(3)]
    assert_as_exact_as_eager(small_gpt(device), batches, autocast)
    assert not reports.left_needlessly(), reports.lines


def test_batch_norm_trains_under_autocast_in_channels_last(device, reports):
    batches = [models.images(8, 24, device, seed) for seed in range(3)]
    batches = [(x.to(memory_format=torch.channels_last), classes) for x, classes in batches]
    assert_as_exact_as_eager(
        small_resnet(device).to(memory_format=torch.channels_last), batches, torch.bfloat16
    )
    assert not reports.left_needlessly(), reports.lines


def test_the_batch_size_may_change(device, reports):
    assert_same_in_f64(small_resnet(device), [models.images(count, 16, device) for count in [4, 3, 5, 3]])
    assert not reports.left_needlessly(), reports.lines


def test_inference_uses_the_running_statistics(device, reports):
    model, batch = small_resnet(device), models.images(4, 16, device)
    model(*batch)
    with torch.inference_mode():
        assert_close(
            torch.compile(model.eval().network, backend="hotfuse")(batch[0]), model.network(batch[0])
        )
    assert not reports.left_needlessly(), reports.lines
