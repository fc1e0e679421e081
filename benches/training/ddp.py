"""ResNet-50 and GPT-2 under DistributedDataParallel, in two processes that share the CPU's cores."""

import math
import os
import statistics
import subprocess
import sys
from collections.abc import Sequence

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


def _compare(case: Case, engines: Sequence[str]) -> None:
    trainers = {name: Trainer(case, name, distributed=True) for name in engines}
    losses = {name: trainer.first().loss for name, trainer in trainers.items()}
    rounds = [{name: trainer.time(2) for name, trainer in trainers.items()} for _ in range(5)]
    if dist.get_rank() == 0:
        for name, loss in losses.items():
            step = statistics.median(times[name] for times in rounds)
            print(f"ddp  {case!s:<8}{name:<9}{step * 1e3:7.0f} ms  first loss {loss:.4f}", flush=True)
    # Dropout draws other masks.
    tolerance = 1e-2 if case.model == "gpt2" else 1e-3
    if not math.isclose(min(losses.values()), max(losses.values()), rel_tol=tolerance):
        raise AssertionError("the first losses differ")


def _one_rank(part: str, *engines: str) -> None:
    skip_instruction_set_trials()
    dist.init_process_group("gloo")
    for model in ["resnet", "gpt2"]:
        _compare(Case(model, "cpu", int(part)), engines)
    dist.destroy_process_group()


if __name__ == "__main__":
    _one_rank(*sys.argv[1:])
