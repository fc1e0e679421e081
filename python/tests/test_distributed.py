"""DDP and FSDP2 under `torchrun`, beside eager: two ranks on the CPU, or one on a GPU."""

import copy
import os
import pathlib
import subprocess
import sys

import torch
import torch.distributed as dist
from test_models import small_gpt, small_resnet, train
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.testing import assert_close

from benches.training import models
from hotfuse import _native


def test_ddp_and_fsdp2_give_eager_s_gradients(device):
    ranks = 2 if device == "cpu" else 1
    launch = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", __file__, device]
    path = os.pathsep.join([str(pathlib.Path(models.__file__).parents[2]), *sys.path])
    settings = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "PYTHONPATH": path}
    result = subprocess.run(
        [sys.executable, *launch], env=os.environ | settings, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0 and result.stdout.count("matched") == 3 * ranks, result.stderr[-4000:]


def replicated(model, is_compiled):
    # Small buckets make Dynamo split the graph, as it does for a large model.
    wrapped = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    return torch.compile(wrapped, backend="hotfuse") if is_compiled else wrapped


def sharded(model):
    mesh = init_device_mesh(next(model.parameters()).device.type, (dist.get_world_size(),))
    for each in [*model.blocks, model]:
        fully_shard(each, mesh=mesh)
    return model


def compiled_by_layer(model, is_compiled):
    for block in model.blocks if is_compiled else ():
        block.compile(backend="hotfuse")
    return sharded(model)


def compiled_whole(model, is_compiled):
    return torch.compile(sharded(model), backend="hotfuse") if is_compiled else sharded(model)


def one_rank(device):
    dist.init_process_group("gloo" if device == "cpu" else "nccl")
    torch.manual_seed(0)
    seeds = [10 * dist.get_rank() + step for step in range(3)]
    images = [models.images(4, 16, device, seed) for seed in seeds]
    text = [models.text(4, 16, 67, device, seed) for seed in seeds]
    for wrap, model, batches in [
        (replicated, small_resnet(device, hidden=200), images),
        (compiled_by_layer, small_gpt(device), text),
        (compiled_whole, small_gpt(device), text),
    ]:
        twin, engine = copy.deepcopy(model.double()), "cpu" if device == "cpu" else "cuda:0"
        before = _native.counters(engine)[2]
        assert_close(train(model, wrap(model, True), batches), train(twin, wrap(twin, False), batches))
        assert _native.counters(engine)[2] > before
        print("matched")
    dist.destroy_process_group()


if __name__ == "__main__":
    one_rank(sys.argv[1])
