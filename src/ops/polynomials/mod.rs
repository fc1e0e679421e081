//! The polynomials behind the functions that are no primitives.

mod tables;

use hotfuse_ir::DType;

use crate::trace::{Term, Var};
pub(super) use tables::*;

/// The coefficients for each width, the highest power's first, of a polynomial in the distance from a centre.
pub(super) struct Polynomial {
    centre: f64,
    f32: &'static [f64],
    f64: &'static [f64],
}

impl Polynomial {
    /// Its value at an f32 or an f64.
    pub fn at(&self, x: Var) -> Var {
        let (terms, x) = (if x.dtype() == DType::F64 { self.f64 } else { self.f32 }, x - self.centre);
        terms[1..].iter().fold(terms[0].beside(x), |sum, &term| sum.fma(x, term))
    }
}
