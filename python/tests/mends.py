"""Puts right two faults of eager's own, so that a comparison is with the right answer."""

import torch
from torch._prims_common import suggest_memory_format

FORMATS = [torch.contiguous_format, torch.channels_last, torch.channels_last_3d]


def with_plain_integers(results):
    """After `integers[:] = x.sum()`, eager's integers require a gradient, against autograd's own rule.

    Adding to them then raises, and a backward pass fails an internal assertion.
    """
    return [y.detach() if y.requires_grad and not y.is_floating_point() else y for y in results]


def mend_batch_norms(results):
    """Eager's CPU gradient of a batch norm is wrong where it takes two layouts for one.

    That happens if an axis of extent 1 has an odd stride. Such a seed is first laid out like the input.
    """
    seen, pending = set(), [y.grad_fn for y in results if y.requires_grad]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [source for source, _ in node.next_functions]
            if node.name() == "NativeBatchNormBackward0":
                node.register_prehook(_laid_out_like_input)


def _laid_out_like_input(seeds):
    x, seed = torch._C._current_autograd_node()._saved_input, seeds[0]
    if seed is None or suggest_memory_format(x) != suggest_memory_format(seed):
        return None
    of_x, of_seed = ({f for f in FORMATS if each.is_contiguous(memory_format=f)} for each in (x, seed))
    return (torch.empty_like(x).copy_(seed), *seeds[1:]) if of_x and of_seed and not of_x & of_seed else None
