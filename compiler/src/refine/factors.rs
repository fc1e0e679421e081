//! Divides a narrow value by a constant in two products, where those give the f32 quotient for each value of its dtype.
//!
//! The reciprocal is cut in two. Its leading digits are so few that their product is exact, so a fused multiply-add of the
//! rest rounds only once.

use std::cell::LazyCell;

use hotfuse_ir::ScalarOp::{Cast, Div, Fma, Mul};
use hotfuse_ir::kernel::{Builder, Kernel, Value, ValueId};
use hotfuse_ir::{DType, Scalar};
use rustc_hash::FxHashMap;

/// The bits that the leading part may have.
const LEADING_BITS: std::ops::RangeInclusive<u32> = 8..=16;

/// The kernel with such products, if it has any. They need a multiply-add that is fused.
pub(super) fn multiplied(kernel: &Kernel) -> Option<Kernel> {
    let live = LazyCell::new(|| kernel.reachable(kernel.roots(), |_| false));
    let (mut known, mut found) = (FxHashMap::default(), vec![None; kernel.values.len()]);
    for id in kernel.ids() {
        let quotient = narrow_quotient(kernel, id).filter(|_| live[id.index()]);
        let Some((dividend, case @ (dtype, divisor))) = quotient else { continue };
        let factors = known.entry(case).or_insert_with(|| factors(dtype, divisor.to_f64() as f32));
        found[id.index()] = factors.map(|factors| (dividend, factors));
    }
    found.iter().any(Option::is_some).then(|| {
        Builder::rewrite(kernel, |builder, id, ids| {
            let (dividend, factors) = found[id.index()]?;
            let [leading, rest] = factors.map(|it| builder.constant(Scalar::float(DType::F32, it.into())));
            let product = builder.apply(Mul, &[ids[dividend.index()], leading]);
            Some(builder.apply(Fma, &[ids[dividend.index()], rest, product]))
        })
    })
}

/// If a value is the f32 quotient of one that was widened, by a constant: the dividend, its former dtype and the divisor.
fn narrow_quotient(kernel: &Kernel, id: ValueId) -> Option<(ValueId, (DType, Scalar))> {
    let [dividend, divisor] = kernel.applied(Div, id)?;
    let [narrow] = kernel.applied(Cast(DType::F32), dividend)?;
    let (Value::Const(divisor), dtype) = (&kernel[divisor].value, kernel[narrow].dtype) else { return None };
    (dtype.bytes() <= 2 && dtype != DType::Bool).then_some((dividend, (dtype, *divisor)))
}

/// Two parts of the reciprocal that serve for every dividend. They have one sign, so that an infinity gives no NaN.
fn factors(dtype: DType, divisor: f32) -> Option<[f32; 2]> {
    let dividends = Vec::from_iter(super::dividends(dtype));
    let reciprocal = f64::from(divisor).recip();
    let cut = |bits: u32| {
        let leading = f64::from_bits(reciprocal.to_bits() & !0 << (f64::MANTISSA_DIGITS - bits));
        [leading as f32, (reciprocal - leading) as f32]
    };
    let serve = |&[leading, rest]: &[f32; 2]| {
        dividends.iter().all(|&x| x.mul_add(rest, x * leading).to_bits() == (x / divisor).to_bits())
    };
    LEADING_BITS.rev().map(cut).find(serve)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_divisors_have_factors_and_extreme_ones_have_none() {
        for dtype in [DType::BF16, DType::F16, DType::U8, DType::I8] {
            assert!([0.7, 0.8, -0.6, 30.0, 255.0].iter().all(|&it| factors(dtype, it).is_some()), "{dtype}");
            assert!([0.0, 1e-40].iter().all(|&it| factors(dtype, it).is_none()), "{dtype}");
        }
    }
}
