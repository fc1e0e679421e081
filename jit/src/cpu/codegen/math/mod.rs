//! Transcendental functions of f32 and f64 lanes, within 4 ulp with or without FMA.

mod erf;
mod exp;
mod log;
mod pair;
mod pow;
mod remainder;
mod round;
mod tables;
mod trig;

use std::mem::offset_of;

use cranelift_codegen::ir::types::I64;
use hotfuse_ir::ScalarOp;

use super::support::{CALLED, OPERAND_BYTES, Support};
use super::vector::Vector;
pub use erf::erf;
pub use exp::{decay, exp, exp2, exp2_approx, expm1, tanh};
pub use log::{log, log1p, log2, log10};
pub use pow::{integer_pow, pow};
pub use remainder::remainder;
pub use trig::sin_or_cos;

/// The bits of a polynomial's coefficients for each width, the constant term first.
pub struct Polynomial {
    f32: &'static [u64],
    f64: &'static [u64],
}

impl Polynomial {
    fn at<'a>(&self, x: Vector<'a>) -> Vector<'a> {
        self.halved_at(x, 0)
    }

    /// Its value over `2^halvings`, which must leave every coefficient a normal number.
    fn halved_at<'a>(&self, x: Vector<'a>, halvings: u64) -> Vector<'a> {
        let halved = |bits: &u64| bits - (halvings << x.fraction_bits());
        let mut coefficients = x.by_width(self.f32, self.f64).iter().rev().map(halved);
        let start = Vector::constant(x.builder, x.ty, coefficients.next().expect("a polynomial has terms"));
        coefficients.fold(start, |sum, coefficient| sum.mul_add(x, coefficient as i64))
    }
}

impl Vector<'_> {
    fn fraction_bits(&self) -> u32 {
        self.by_width(23, 52)
    }

    fn exponent_bias(&self) -> f64 {
        self.by_width(127.0, 1023.0)
    }

    /// The least power of two from which all values are whole.
    fn least_whole(&self) -> f64 {
        (1u64 << self.fraction_bits()) as f64
    }

    /// Adding this rounds a small value to an integer, and leaves that in the low bits of the sum.
    fn shifter(&self) -> f64 {
        1.5 * self.least_whole()
    }
}

/// A constant as the sum of a short part, whose product with an exponent is exact, and the rest.
struct Split {
    f32: [f64; 2],
    f64: [f64; 2],
}

impl Split {
    fn of(&self, x: Vector<'_>) -> [f64; 2] {
        x.by_width(self.f32, self.f64)
    }
}

const LN_2: Split = Split {
    f32: [22713.0 / 32768.0, 1.4286068203094173e-6],
    f64: [0.6931471805592082, 7.371002565167799e-13],
};

/// These lanes, but those of `rare` where the mask is set. Its code runs only if some lane needs it.
fn unless_rare<'a>(usual: Vector<'a>, mask: Vector<'a>, rare: impl FnOnce() -> Vector<'a>) -> Vector<'a> {
    let (b, mixed) = (usual.builder, || usual.replace(mask, rare()).parts().to_vec());
    Vector::new(b, usual.ty, b.either(mask.none(), || usual.parts().to_vec(), mixed))
}

/// Has the host compute one of [`CALLED`], a lane at a time.
fn call_out<'a>(op: ScalarOp, x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let b = x.builder;
    x.store(b.scratch);
    y.store(b.scratch.plus(OPERAND_BYTES as i64));
    let number = CALLED.iter().position(|&called| called == op).expect("the host has the operation");
    let bytes = x.by_width(4, 8);
    let [number, bytes, count] =
        [number, bytes, x.len() * b.width() / bytes].map(|value| b.int(value as i64));
    let evaluate = b.load(I64, b.support.plus(offset_of!(Support, evaluate) as i64));
    b.call(evaluate, &[number, bytes, count, b.address(b.scratch)]);
    Vector::load(b, x.ty, x.len(), b.scratch)
}
