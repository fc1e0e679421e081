"""What `test_everywhere.py` runs in a new process: two ranks with DTensors, and an exported program."""

import copy
import io
import logging
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import SequenceParallel, parallelize_module
from torch.testing import assert_close

import hotfuse as hf
import hotfuse.torch_ops


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(8))

    @hf.fuse
    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


@hf.fuse
def descend(p, rate):
    p -= rate * p.grad / p.grad.norm()


def train(rank, folder):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    logging.getLogger("hotfuse").addHandler(logging.StreamHandler(log := io.StringIO()))
    torch.manual_seed(0)
    whole, x = nn.Sequential(Norm()), torch.randn(2, 4, 8)
    sharded = fully_shard(copy.deepcopy(whole), mesh=mesh)
    parallel = parallelize_module(copy.deepcopy(whole), mesh, {"0": SequenceParallel()})
    for model, given in [(whole, x), (sharded, x), (parallel, distribute_tensor(x, mesh, [Shard(1)]))]:
        for _ in range(2):
            model.zero_grad()
            model(given).sin().sum().backward()
            with torch.no_grad():
                descend(model[0].weight, 0.1)
        # FSDP2 gives a layer its whole parameters, as plain tensors.
        assert ("`Norm.forward` runs as PyTorch's own" in log.getvalue()) == (model is parallel)
    assert_close(sharded[0].weight.full_tensor(), whole[0].weight)
    assert_close(parallel[0].weight.full_tensor(), whole[0].weight)

    spread, own = (
        distribute_tensor(x, mesh, [Shard(2)]).requires_grad_(),
        hf.fuse(lambda x: hf.softmax(x, -1)),
    )
    (y := own(spread)).square().sum().backward()
    assert y.placements == (Replicate(),)
    assert_close(spread.grad.full_tensor(), torch.func.grad(lambda x: x.softmax(-1).square().sum())(x))
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(train, (sys.argv[1],), 2, start_method="fork")
    x, y = torch.load(f"{sys.argv[1]}/expected.pt")
    assert_close(torch.export.load(f"{sys.argv[1]}/block.pt2").module()(x), y)
