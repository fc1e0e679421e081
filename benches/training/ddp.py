"""ResNet-50 under DistributedDataParallel on the CPU. `torchrun` passes it the compilers."""

import statistics
import sys

import torch.distributed as dist

from .steps import Case, Trainer


def main() -> None:
    dist.init_process_group("gloo")
    trainers = {name: Trainer(Case("resnet", 4, "cpu"), name, distributed=True) for name in sys.argv[1:]}
    firsts = {name: trainer.first() for name, trainer in trainers.items()}
    rounds = [{name: trainer.time(2) for name, trainer in trainers.items()} for _ in range(3)]
    if dist.get_rank() == 0:
        for name, (seconds, losses) in firsts.items():
            step = statistics.median(times[name] for times in rounds)
            print(f"ddp N=2x4  {name:<9}{step * 1e3:7.0f} ms  first {seconds:5.1f} s  loss {losses[0]:.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
