"""ResNet-50 under DistributedDataParallel, in two processes that share the CPU's cores."""

import math
import os
import statistics
import subprocess
import sys

import torch.distributed as dist

from ..peers.torch_peer import skip_instruction_set_trials
from .steps import Case, Trainer


def launch(compilers: list[str], part: int) -> None:
    """Starts the ranks by `torchrun`."""
    threads = str(max(1, len(os.sched_getaffinity(0)) // 2))
    settings = {"OMP_NUM_THREADS": threads, "HOTFUSE_THREADS": threads, "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    command += ["-m", __name__, str(part), *compilers]
    subprocess.run(command, env=os.environ | settings, check=True)


def _one_rank(part: str, *compilers: str) -> None:
    skip_instruction_set_trials()
    dist.init_process_group("gloo")
    case = Case("resnet", "cpu", int(part))
    trainers = {name: Trainer(case, name, distributed=True) for name in compilers}
    losses = {name: trainer.first()[1][0] for name, trainer in trainers.items()}
    rounds = [{name: trainer.time(2) for name, trainer in trainers.items()} for _ in range(5)]
    if dist.get_rank() == 0:
        for name, loss in losses.items():
            step = statistics.median(times[name] for times in rounds)
            print(f"ddp  {name:<9}{step * 1e3:7.0f} ms  first loss {loss:.4f}")
    dist.destroy_process_group()
    if not all(math.isclose(loss, losses["eager"], rel_tol=1e-3) for loss in losses.values()):
        raise AssertionError("a first loss is not eager's")


if __name__ == "__main__":
    _one_rank(*sys.argv[1:])
