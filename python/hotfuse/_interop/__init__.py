"""Fused functions under PyTorch's tracers and transforms, and on tensors that have no memory of their own.

There the body runs on PyTorch's own tensors (`plain`, `dynamo`), and each of hotfuse's operations in it is a
call of one operator (`own`, `operator`), which takes a `script`. Where PyTorch records a graph, `outline`
then gathers the body's nodes into one more call of that operator.
"""
