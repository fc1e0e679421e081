"""PyTorch as a host: how the decorator records and runs its tensors, and what the back end shares."""
