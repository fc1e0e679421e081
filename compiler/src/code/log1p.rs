//! Writes `log1p` of a number from 0 to 1 as `x + x^2 P(x)`, which needs no reduction of the range and has no edge cases.

use hotfuse_ir::ScalarOp::{Fma, Mul};
use hotfuse_ir::loops::Reg;
use hotfuse_ir::{DType, Scalar};

use super::Code;

/// The coefficients of `P`, the highest power's first. They are mpmath's shortest `chebyfit` within 2^-27, and within 2^-56.
const OF_F32: [f64; 10] = [
    0.00280164199280335,
    -0.01718426698244871,
    0.049309973434549695,
    -0.0913941377401492,
    0.13033364238242814,
    -0.16365152869205535,
    0.19956707952251837,
    -0.24996759908263924,
    0.3333323734621399,
    -0.4999999952222377,
];
const OF_F64: [f64; 21] = [
    -2.2938856818471438e-05,
    0.000265295970542531,
    -0.0014569248473329174,
    0.005081090478548994,
    -0.012732150528247672,
    0.024682950191684934,
    -0.03912505115233944,
    0.053223522460321214,
    -0.06504010366036855,
    0.07444817019942226,
    -0.0825618541627825,
    0.09071835292534261,
    -0.09996324347550137,
    0.11110571142855806,
    -0.12499941281507687,
    0.14285709745445543,
    -0.1666666643097834,
    0.1999999999247163,
    -0.2499999999987205,
    0.33333333333332466,
    -0.5,
];

impl Code {
    pub(super) fn log1p_of_fraction(&mut self, x: Reg) -> Reg {
        let dtype = self.type_of(x).dtype;
        let terms: &[f64] = if dtype == DType::F64 { &OF_F64 } else { &OF_F32 };
        let leading = self.constant(Scalar::float(dtype, terms[0]));
        let sum = terms[1..].iter().fold(leading, |sum, &term| {
            let term = self.constant(Scalar::float(dtype, term));
            self.apply(Fma, &[sum, x, term])
        });
        let excess = self.apply(Mul, &[sum, x]);
        self.apply(Fma, &[excess, x, x])
    }
}
