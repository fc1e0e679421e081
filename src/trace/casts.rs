//! Casts on the tape. No kernel knows a carried dtype, so a cast from or to one works on its bits.

use hotfuse_ir::signed_byte::SignedByte;
use hotfuse_ir::{DType, ScalarOp};

use super::Machine;
use super::tape::Var;

const TWO_63: f64 = (1_u64 << 63) as f64;

impl Var {
    pub fn cast(self, to: DType) -> Self {
        match self.dtype() {
            from if from == to => self,
            from if from.is_carried() || to.is_carried() => {
                encoded(decoded(self, to), to).carrying(to).with_gradient_if_float(self)
            }
            _ => Self::apply(ScalarOp::Cast(to), &[self]),
        }
    }

    /// The value in the dtype that it is computed in: f32 for a narrower float.
    pub fn wide(self) -> Self {
        self.cast(self.dtype().computed_in())
    }

    fn with_gradient_if_float(self, source: Var) -> Self {
        if source.dtype().is_float() { self.with_gradient([source], |g| [g]) } else { self }
    }
}

/// A value that kernels compute with, which converts to `to` as `x` does.
fn decoded(x: Var, to: DType) -> Var {
    let bits = x.carrying(x.dtype().carrier());
    match x.dtype() {
        DType::U16 => bits.cast(DType::I32) & 0xffff,
        DType::U32 => bits.cast(DType::I64) & 0xffff_ffff,
        DType::U64 if to.is_float() => {
            // The last bit stays, to break a tie.
            let half = (bits >> 1 & i64::MAX | bits & 1).cast(to.computed_in());
            (half * 2.0).when(bits.lt(0), bits.cast(half.dtype()))
        }
        DType::F8E8M0 => {
            let code = bits.cast(DType::I32);
            // The last code is NaN, and gets the least payload.
            ((code << 23).max(1 << 22) + ((code + 1) >> 8)).bitcast()
        }
        dtype @ (DType::F8E4M3 | DType::F8E5M2) => match Machine::current() {
            Machine::Cpu => rebiased(bits.cast(DType::I32), SignedByte::of(dtype)),
            Machine::Gpu => scaled_up(bits.cast(DType::I8).cast(DType::I32), SignedByte::of(dtype)),
        },
        _ => bits,
    }
}

/// The carrier of `x` as a `to`.
fn encoded(x: Var, to: DType) -> Var {
    let is_float = x.dtype().is_float();
    let bits = match to {
        DType::U16 if is_float => x.cast(DType::I32).max(0).min(0xffff),
        DType::U32 if is_float => x.cast(DType::I64).max(0).min(0xffff_ffff),
        DType::U64 if is_float => {
            let x = x.wide();
            ((x - TWO_63).cast(DType::I64) ^ i64::MIN).when(x.ge(TWO_63), x.cast(DType::I64).max(0))
        }
        DType::F8E8M0 => {
            let size = (x.cast(DType::F32).bitcast() & SignedByte::MAGNITUDE).min(SignedByte::EXPONENT);
            // A tie goes up, unless it is subnormal.
            (size + ((1 << 22) - 1) + size.ge(1 << 23).cast(DType::I32)) >> 23
        }
        DType::F8E4M3 | DType::F8E5M2 => Var::apply(ScalarOp::Encode(to), &[x.cast(DType::F32)]),
        _ => x,
    };
    bits.cast(to.carrier())
}

/// The f32 that a byte stands for, whose sign fills an i32. It multiplies subnormal numbers, which only a GPU does quickly.
fn scaled_up(code: Var, format: SignedByte) -> Var {
    let moved = code << format.shift & (!SignedByte::MAGNITUDE | SignedByte::NAN << format.shift);
    let finite = moved.bitcast() * (format.least_normal / f64::from(f32::MIN_POSITIVE));
    let overflow = f32::from_bits(((format.overflow << format.shift) + format.rebias()) as u32);
    finite.bitcast().when(finite.abs().lt(f64::from(overflow)), beyond_numbers(moved, format)).bitcast()
}

/// The same for an i32 from 0 to 255, in twice the operations and with no subnormal number.
fn rebiased(code: Var, format: SignedByte) -> Var {
    let size = code & 0x7f;
    let moved = size << format.shift;
    let normal = (moved + format.rebias()).bitcast();
    // The second is the lesser for subnormal codes alone.
    let finite = normal.min(normal.fma(2.0, -format.least_normal)).bitcast();
    let size = finite.when(size.lt(format.overflow), beyond_numbers(moved, format));
    (size | code << 24 & !SignedByte::MAGNITUDE).bitcast()
}

/// The bits of the infinity or the quiet NaN whose code has been shifted into place.
fn beyond_numbers(moved: Var, format: SignedByte) -> Var {
    const QUIET: i64 = 1 << 22;
    let bits = moved | SignedByte::EXPONENT;
    if format.overflow == SignedByte::NAN { bits } else { bits | moved << 1 & QUIET }
}
