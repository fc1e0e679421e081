//! Casts on the tape. No kernel knows a carried dtype, so a cast from or to one is arithmetic on its bits.

use hotfuse_ir::{DType, Scalar, ScalarOp};

use super::tape::Var;

const TWO_63: f64 = (1_u64 << 63) as f64;
/// The bits of an f32's exponent, which are also those of infinity.
const EXPONENT: i64 = 0x7f80_0000;
const MAGNITUDE: i64 = 0x7fff_ffff;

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
            (code << 23).max(1 << 22).bitcast().unless(code.eq(0xff), f64::NAN)
        }
        dtype @ (DType::F8E4M3 | DType::F8E5M2) => SignedByte::of(dtype).value(bits.cast(DType::I32)),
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
            let size = (x.cast(DType::F32).bitcast() & MAGNITUDE).min(EXPONENT);
            // A tie goes up, unless it is subnormal.
            (size + ((1 << 22) - 1) + size.ge(1 << 23).cast(DType::I32)) >> 23
        }
        DType::F8E4M3 | DType::F8E5M2 => SignedByte::of(to).code(x.cast(DType::F32)),
        _ => x,
    };
    bits.cast(to.carrier())
}

/// A float of one byte that has a sign.
struct SignedByte {
    /// How many more bits of fraction an f32 has.
    shift: i64,
    least_normal: f64,
    /// The code that follows the greatest number's. It is infinity, unless it is that of [`Self::NAN`].
    overflow: i64,
}

impl SignedByte {
    const NAN: i64 = 0x7f;

    fn of(dtype: DType) -> Self {
        let format = dtype.float_format().expect("it is a float");
        let overflow = Scalar::highest(dtype).bits() as i64;
        Self { shift: 23 + format.epsilon.log2() as i64, least_normal: format.least_normal, overflow }
    }

    /// What makes a normal number's f32 bits of its code, once that is shifted into place.
    fn rebias(&self) -> i64 {
        i64::from((self.least_normal as f32 / 2.0).to_bits())
    }

    /// The f32 that an i32 from 0 to 255 stands for.
    fn value(&self, code: Var) -> Var {
        let size = code & 0x7f;
        let moved = size << self.shift;
        let normal = (moved + self.rebias()).bitcast();
        // The second is the lesser for subnormal codes alone.
        let finite = normal.min(normal.fma(2.0, -self.least_normal)).bitcast();
        (finite.when(size.lt(self.overflow), moved | EXPONENT) | code << 24 & !MAGNITUDE).bitcast()
    }

    /// An i32 whose lowest byte is the code that is nearest to an f32.
    fn code(&self, x: Var) -> Var {
        let (bits, least) = (x.bitcast(), self.rebias() + (1 << 23));
        let size = (bits & MAGNITUDE).min((self.overflow << self.shift) + self.rebias());
        let binade = (size & EXPONENT).max(least);
        // Next to a number 2^shift times as great, f32 values are as far apart as ours, so the sum rounds and its
        // last bits count the steps. They start from an even offset, which cancels the exponent's bias below.
        let offset = (-(least >> self.shift)).rem_euclid(256) as f64 * f64::from(f32::EPSILON);
        let sum = binade.bitcast().fma(f64::from(1 << self.shift) * (1.0 + offset), size.bitcast());
        let code = sum.bitcast() + (binade >> self.shift);
        let code = if self.overflow == Self::NAN { code } else { code.unless(x.is_nan(), Self::NAN) };
        code | bits >> 24 & 0x80
    }
}
