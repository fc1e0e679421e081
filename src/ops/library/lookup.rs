//! Operations that read at positions which are data.

use hotfuse_ir::DType;

use crate::Expr;
use crate::error::ensure;
use crate::trace::{Extent, Shape, Var};

operations! {
    /// The row of the matrix `weight` that each index names. There is no gradient by `weight` yet, so the
    /// options, which shape only that, change nothing.
    pub fn embedding(input: Expr, weight: Expr) Embedding[
        padding_idx: Int, max_norm: Refused, norm_type: Float = 2.0, scale_grad_by_freq: Flag = false,
        sparse: Flag = false
    ] -> Expr {
        let _ = (norm_type, scale_grad_by_freq, sparse);
        ensure!(matches!(input.dtype(), DType::I32 | DType::I64), DType, "indices must be i32 or i64, not {input}");
        ensure!(weight.rank() == 2, Shape, "`weight` must have 2 axes, and is {weight}");
        let rows = weight.shape()[0];
        ensure!(rows > 0 || input.is_empty(), Shape, "{weight} has no rows for the indices {input}");
        // PyTorch counts a negative one from the end, and does not look at 0.
        if let Some(padding) = padding_idx.filter(|&padding| padding != 0) {
            let needed = padding.unsigned_abs() + u64::from(padding > 0);
            ensure!(rows >= needed, Argument, "`padding_idx` {padding} is out of range for {rows} rows");
        }
        rows_of(weight.detach(), input.cast(DType::I64))
            .refusing_gradient(weight, "the gradient of `embedding` by `weight` is not supported: scatters are not here yet")
    }
}

/// The rows of a matrix that i64 indices name. An index that names none is a fault, and gives NaNs or zeros.
fn rows_of(table: Var, indices: Var) -> Var {
    let (axis, [rows, width]) = (indices.rank(), [0, 1].map(|axis| table.shape()[axis]));
    let after_indices =
        |more: &[Extent]| -> Shape { indices.shape().into_iter().chain(more.iter().copied()).collect() };
    let lined_up: Shape = std::iter::repeat_n(Extent::ONE, axis).chain([rows, width]).collect();
    let (at, count) = (indices.reshape(&after_indices(&[Extent::ONE; 2])), Var::size(rows, DType::I64));
    let exists = at.ge(0) & at.lt(count);
    let exists = exists.checked(exists, "index {} is out of range for {} rows", at, count);
    let missing = if table.dtype().is_float() { f64::NAN } else { 0.0 };
    table.reshape(&lined_up).nearest(axis, at).when(exists, missing).reshape(&after_indices(&[width]))
}
