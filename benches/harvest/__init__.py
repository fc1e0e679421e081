"""Collects the regions that hotfuse's `torch.compile` back end forms in real models, as workloads.

`models` builds each model, `capture` finds its regions, with `as_gpu` in force, and `trace` records what
they compute. `workload` makes each a program, through `layouts`, `simplify`, `inputs` and `text`, and
`choose` keeps the ones that differ.
"""
