//! The layout of the signed floats of one byte.

use crate::{DType, Scalar};

/// How the codes of such a format lie in the bits of an f32, for the kernels that convert them.
#[derive(Clone, Copy)]
pub struct SignedByte {
    /// How many more bits of fraction an f32 has.
    pub shift: i64,
    /// The least normal number.
    pub least_normal: f64,
    /// The code that follows the greatest number's. It is infinity, unless it is [`Self::NAN`].
    pub overflow: i64,
}

impl SignedByte {
    /// The code of NaN, without a sign.
    pub const NAN: i64 = 0x7f;
    /// The bits of an f32's exponent, which are also those of infinity.
    pub const EXPONENT: i64 = 0x7f80_0000;
    /// All of an f32's bits but its sign.
    pub const MAGNITUDE: i64 = 0x7fff_ffff;

    /// Of `f8e4m3` or `f8e5m2`.
    pub fn of(dtype: DType) -> Self {
        let format = dtype.float_format().expect("it is a float");
        let overflow = Scalar::highest(dtype).bits() as i64;
        Self { shift: 23 + format.epsilon.log2() as i64, least_normal: format.least_normal, overflow }
    }

    /// The code of the greatest number.
    pub fn greatest(self) -> u64 {
        self.overflow as u64 - 1
    }

    /// What makes a normal number's f32 bits of its code, once that is shifted into place.
    pub fn rebias(self) -> i64 {
        i64::from((self.least_normal as f32 / 2.0).to_bits())
    }
}
