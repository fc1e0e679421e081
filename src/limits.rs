//! The bounds on what a program may ask for. They keep index arithmetic and planning far from overflow.

use hotfuse_jit::{MAX_AXES, MAX_ELEMENTS};

use crate::Result;
use crate::error::ensure;

/// The most taps of a pooling window.
pub(crate) const MAX_WINDOW: u64 = 1 << 22;
/// The most primitive steps that a program's operations and gradients may expand to. Each takes about 400
/// bytes while it is traced, so this bounds what a refusal costs.
pub const MAX_STEPS: usize = 1 << 18;
/// The most pieces that `split` and `chunk` may give.
pub(crate) const MAX_PIECES: u64 = 1 << 16;

/// Refuses a shape past the limits. Empty axes count as 1, since strides still multiply the others.
pub(crate) fn check_shape(shape: &[u64]) -> Result<()> {
    let axes = shape.len();
    ensure!(axes <= MAX_AXES, Limit, "a tensor of {axes} axes is past the limit of {MAX_AXES}");
    let elements = shape.iter().fold(1, |count: u64, &extent| count.saturating_mul(extent.max(1)));
    ensure!(elements <= MAX_ELEMENTS, Limit, "the shape {shape:?} is past the limit of 2^40 elements");
    Ok(())
}
