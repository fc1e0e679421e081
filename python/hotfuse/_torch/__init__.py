"""All that knows PyTorch, and that `@hotfuse.fuse` and the `torch.compile` back end share or the former needs."""
