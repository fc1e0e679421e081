"""PyTorch as the oracle: cases in the format of cases.jsonl, with the slack that docs/numerics.md allows."""
