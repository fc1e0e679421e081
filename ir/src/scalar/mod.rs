//! Single values, and the operations on them that every back end implements.

mod function;
mod op;
pub mod philox;

use std::fmt;

use crate::DType;
use crate::dtype::Kind;
pub use function::Function;
pub use op::ScalarOp;

/// One value of any dtype. It compares and hashes by its bits, so `0.0` and `-0.0` differ.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// The value whose memory is the low bytes of `bits`.
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        let bits = bits & (u64::MAX >> (64 - 8 * dtype.bytes()));
        match dtype {
            DType::Bool => Self::bool(bits != 0),
            _ => Self { dtype, bits },
        }
    }

    /// A `Bool`.
    pub fn bool(value: bool) -> Self {
        Self { dtype: DType::Bool, bits: value.into() }
    }

    /// `value` cast to `dtype`: integers wrap, and half types round through f32.
    pub fn int(dtype: DType, value: i64) -> Self {
        match dtype.kind() {
            Kind::Bool => Self::bool(value != 0),
            Kind::Unsigned | Kind::Signed => Self::from_bits(dtype, value as u64),
            Kind::Float(format) if format.computed_in == DType::F32 => {
                Self::float(dtype, (value as f32).into())
            }
            Kind::Float(_) => Self::float(dtype, value as f64),
        }
    }

    /// `value` cast to `dtype`: integers saturate, NaN gives 0, and half types round through f32.
    pub fn float(dtype: DType, value: f64) -> Self {
        let saturated = |(least, most)| (value as i64).clamp(least, most) as u64;
        let bits = match dtype.kind() {
            Kind::Bool => (value != 0.0).into(),
            _ if dtype == DType::U64 => value as u64,
            Kind::Unsigned | Kind::Signed => dtype.int_range().map_or(0, saturated),
            Kind::Float(format) => (format.encode)(value),
        };
        Self::from_bits(dtype, bits)
    }

    /// The value that no other of its dtype is below.
    pub fn lowest(dtype: DType) -> Self {
        Self::float(dtype, if dtype == DType::Bool { 0.0 } else { f64::NEG_INFINITY })
    }

    /// The value that no other of its dtype is above.
    pub fn highest(dtype: DType) -> Self {
        Self::float(dtype, f64::INFINITY)
    }

    /// The value's type.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The value's memory, zero-extended.
    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The value as an i64. A float is truncated and saturates, and a u64 wraps.
    pub fn to_i64(self) -> i64 {
        let unused = 64 - 8 * self.dtype.bytes();
        match self.dtype.kind() {
            Kind::Bool | Kind::Unsigned => self.bits as i64,
            Kind::Signed => (self.bits << unused) as i64 >> unused,
            Kind::Float(_) => self.to_f64() as i64,
        }
    }

    /// The value as an f64, which is exact for all but a large integer.
    pub fn to_f64(self) -> f64 {
        match self.dtype.kind() {
            Kind::Float(format) => (format.decode)(self.bits),
            Kind::Unsigned => self.bits as f64,
            _ => self.to_i64() as f64,
        }
    }

    /// The value converted as [`ScalarOp::Cast`] converts it.
    pub fn cast(self, to: DType) -> Self {
        match self.dtype {
            DType::U64 if to.computed_in() == DType::F32 => Self::float(to, (self.bits as f32).into()),
            from if from.is_float() || to == DType::F64 => Self::float(to, self.to_f64()),
            _ => Self::int(to, self.to_i64()),
        }
    }

    /// The reciprocal of a power of two, by which multiplying is the same as dividing.
    pub fn exact_reciprocal(self) -> Option<Self> {
        const MANTISSA: u64 = (1 << 52) - 1;
        let value = self.to_f64();
        let inverse = Self::float(self.dtype(), 1.0 / value);
        let power_of_two = value.is_normal() && value.to_bits() & MANTISSA == 0;
        (self.dtype().is_float() && power_of_two && inverse.to_f64() * value == 1.0).then_some(inverse)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            DType::Bool => write!(f, "{}", self.bits != 0),
            DType::F64 => write!(f, "{:?}", self.to_f64()),
            dtype if dtype.is_float() => write!(f, "{:?}", self.to_f64() as f32),
            DType::U64 => write!(f, "{}", self.bits),
            _ => write!(f, "{}", self.to_i64()),
        }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}{}", self.dtype)
    }
}
