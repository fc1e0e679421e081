"""Layers of language models, forward and backward, beside Liger-Kernel and torch.compile."""
