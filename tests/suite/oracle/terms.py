"""The sum of the magnitudes of the terms behind each value, for any computation in PyTorch.

An input's magnitude is its absolute value. An operation's is how far its result moves when its operands
move by theirs: for a sum that is the sum of the terms' magnitudes, and for a product their product.
Fused operations are first taken apart, so that a cancellation inside one counts too.
"""

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

STEP = 2.0**-30
FUSED = """
    gelu_backward silu_backward mish_backward tanh_backward sigmoid_backward hardswish_backward glu_backward
    _softmax _log_softmax _softmax_backward_data _log_softmax_backward_data logsumexp native_layer_norm
    native_layer_norm_backward native_group_norm native_group_norm_backward native_batch_norm
    native_batch_norm_backward binary_cross_entropy_with_logits mse_loss smooth_l1_loss linalg_vector_norm
    _prelu_kernel_backward binary_cross_entropy binary_cross_entropy_backward
"""
TAKEN_APART = set(FUSED.split())
SUMS = {"add", "sub", "rsub", "add_", "sub_"}


def is_float(value):
    return isinstance(value, Tensor) and value.dtype == torch.float64 and value.numel() > 0


class Terms(TorchDispatchMode):
    """Follows the f64 operations that run inside it."""

    def __init__(self):
        super().__init__()
        # By storage, which views share. Each entry keeps its tensor alive, so no address is used twice.
        self.known = {}

    def of(self, value):
        """The magnitude behind each element of `value`."""
        entry = self.known.get(value.untyped_storage().data_ptr()) if is_float(value) else None
        own = value.detach().double().abs()
        return own if entry is None else own.fmax(like(entry[1], value))

    def keep(self, value, magnitudes):
        storage = value.untyped_storage()
        _, whole = self.known.setdefault(
            storage.data_ptr(), (value, torch.zeros(storage.nbytes() // 8, dtype=torch.float64))
        )
        like(whole, value).copy_(magnitudes)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        leaves, spec = tree_flatten((args, kwargs))
        operands = [i for i, leaf in enumerate(leaves) if is_float(leaf)]
        if func.is_view or not operands or name in ("_unsafe_view", "_local_scalar_dense") or "empty" in name:
            return func(*args, **kwargs)
        if name in TAKEN_APART and func in decomposition_table and leaves[0].numel():
            with self:
                parts = decomposition_table[func](*args, **kwargs)
            result = func(*args, **kwargs)
            for value, part in zip(tree_leaves(result), tree_leaves(parts), strict=True):
                if is_float(value) and is_float(part):
                    self.keep(value, self.of(part).nan_to_num(0.0, 0.0).reshape(value.shape))
            return result

        def moved(index, sign):
            fresh = [leaf.clone() if func._schema.is_mutable and is_float(leaf) else leaf for leaf in leaves]
            fresh[index] = leaves[index] + sign * STEP * self.of(leaves[index]).nan_to_num(0.0, 0.0)
            moved_args, moved_kwargs = tree_unflatten(fresh, spec)
            return tree_leaves(func(*moved_args, **moved_kwargs))

        pairs = [(moved(index, 1), moved(index, -1)) for index in operands]
        result = func(*args, **kwargs)
        for n, value in enumerate(tree_leaves(result)):
            if is_float(value):
                # The lesser side, since the other may cross a jump.
                moves = torch.stack(
                    [(up[n] - value).abs().fmin((down[n] - value).abs()) for up, down in pairs]
                )
                moves = moves.nan_to_num(0.0, 0.0) / STEP
                self.keep(value, moves.sum(0) if name in SUMS else moves.amax(0))
        return result


def like(whole, value):
    return whole.as_strided(value.shape, value.stride(), value.storage_offset())
