//! The error function: an odd polynomial up to 1, and a scaled Gaussian beyond.

use super::exp::exp_in_range;
use super::tables::{ERF, ERFC};
use crate::cpu::codegen::vector::{Operand, Vector};

pub fn erf(x: Vector<'_>) -> Vector<'_> {
    let size = x.abs().at_most(6.0);
    let square = size * size;
    let scaled = ERFC.at(1.0.like(x) / (size + 2.0) - 0.25);
    let far = 1.0.like(x) - exp_in_range(-square) * scaled;
    let near = ERF.at(square).mul_add(size, size);
    near.replace(size.gt(1.0), far) | x.sign()
}
