//! Multiplies in place of dividing a half type by a constant, where that gives the same bits for every value.

use hotfuse_ir::ScalarOp::{Cast, Div, Mul};
use hotfuse_ir::kernel::{Builder, Kernel, Value, ValueId};
use hotfuse_ir::{DType, Scalar};

/// The kernel with such products, if it has any.
pub(super) fn multiplied(kernel: &Kernel) -> Option<Kernel> {
    let products: Vec<_> = kernel.ids().filter_map(|id| Some((id, product_for(kernel, id)?))).collect();
    (!products.is_empty()).then(|| {
        Builder::rewrite(kernel, |builder, id, ids| {
            let &(_, (dividend, reciprocal)) = products.iter().find(|product| product.0 == id)?;
            let operands = [ids[dividend.index()], builder.constant(reciprocal)];
            let product = builder.apply(Mul, &operands);
            Some(builder.apply(Cast(kernel[id].dtype), &[product]))
        })
    })
}

/// If a value is a half type's quotient by a constant, rounded to that type: the dividend, and a factor that does as well.
fn product_for(kernel: &Kernel, id: ValueId) -> Option<(ValueId, Scalar)> {
    let half = Some(kernel[id].dtype).filter(|dtype| dtype.is_half())?;
    let [quotient] = kernel.applied(Cast(half), id)?;
    let [dividend, divisor] = kernel.applied(Div, quotient)?;
    let Value::Const(divisor) = kernel[divisor].value else { return None };
    let [narrow] = kernel.applied(Cast(DType::F32), dividend)?;
    let is_half = kernel[narrow].dtype == half;
    let reciprocal = 1.0 / divisor.to_f64() as f32;
    (is_half && always_agrees(half, divisor.to_f64() as f32, reciprocal))
        .then(|| (dividend, Scalar::float(DType::F32, reciprocal.into())))
}

fn always_agrees(half: DType, divisor: f32, reciprocal: f32) -> bool {
    let rounded = |value: f32| Scalar::float(half, value.into());
    super::dividends(half).all(|x| {
        let (quotient, product) = (x / divisor, x * reciprocal);
        quotient.to_bits() == product.to_bits() || rounded(quotient) == rounded(product)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reciprocal_stands_in_only_if_no_dividend_shows_it() {
        let agrees = |half, divisor: f32| always_agrees(half, divisor, 1.0 / divisor);
        assert!(agrees(DType::BF16, 3.0) && agrees(DType::BF16, 30.0) && agrees(DType::F16, 3.0));
        // This reciprocal overflows, and makes NaN of a zero.
        assert!(!agrees(DType::BF16, 1e-40));
        assert!(!always_agrees(DType::F16, 3.0, 0.3334));
    }
}
