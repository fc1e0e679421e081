//! Rewrites of a kernel that save instructions and change no bit.
//!
//! Like [online softmax](crate::online_softmax) they run once the schedule is chosen, so stored winners see the kernel as
//! it was fused.

pub(crate) mod addresses;
mod factors;
mod reciprocal;
mod roundings;
mod selects;

use std::borrow::Cow;

use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::{DType, Scalar};

/// The kernel with those that apply. What they replace is left dead. `fuses_products` says that a multiply-add is sure to
/// round once.
pub(crate) fn refined(kernel: &Kernel, fuses_products: bool) -> Cow<'_, Kernel> {
    let passes = [reciprocal::multiplied, selects::chosen_first, roundings::needless_dropped];
    let passes = passes.into_iter().chain(fuses_products.then_some(factors::multiplied as _));
    passes.fold(Cow::Borrowed(kernel), |kernel, pass| pass(&kernel).map_or(kernel, Cow::Owned))
}

/// Each value of a narrow dtype, widened. A float's signs are symmetric and every NaN gives one, so those are left out.
fn dividends(dtype: DType) -> impl Iterator<Item = f32> {
    let last = if dtype.is_float() { Scalar::highest(dtype).bits() } else { (1 << (8 * dtype.bytes())) - 1 };
    (0..=last).map(move |bits| Scalar::from_bits(dtype, bits).to_f64() as f32)
}
