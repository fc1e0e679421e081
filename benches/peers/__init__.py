"""Times hotfuse beside eager PyTorch, torch.compile and XLA. Run it as `python -m benches.peers`."""
