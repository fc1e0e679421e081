"""Training steps and small calls from Python, beside eager PyTorch and Inductor."""
