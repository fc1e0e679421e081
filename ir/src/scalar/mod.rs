//! Single values, and the operations on them that every back end implements.

mod op;

use std::fmt;

use half::{bf16, f16};

use crate::DType;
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
        match dtype {
            DType::Bool => Self::bool(value != 0),
            DType::F64 => Self::float(dtype, value as f64),
            DType::F16 | DType::BF16 | DType::F32 => Self::float(dtype, (value as f32).into()),
            DType::U8 | DType::I8 | DType::I32 | DType::I64 => Self::from_bits(dtype, value as u64),
        }
    }

    /// `value` cast to `dtype`: integers saturate, NaN gives 0, and half types round through f32.
    pub fn float(dtype: DType, value: f64) -> Self {
        let bits = match dtype {
            DType::Bool => (value != 0.0).into(),
            DType::U8 => (value as u8).into(),
            DType::I8 => value as i8 as u64,
            DType::I32 => value as i32 as u64,
            DType::I64 => value as i64 as u64,
            DType::F16 => f16::from_f32(value as f32).to_bits().into(),
            DType::BF16 => bf16::from_f32(value as f32).to_bits().into(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F64 => value.to_bits(),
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

    /// The value as an i64. A float is truncated and saturates.
    pub fn to_i64(self) -> i64 {
        match self.dtype {
            DType::Bool | DType::U8 | DType::I64 => self.bits as i64,
            DType::I8 => (self.bits as i8).into(),
            DType::I32 => (self.bits as i32).into(),
            DType::F16 | DType::BF16 | DType::F32 | DType::F64 => self.to_f64() as i64,
        }
    }

    /// The value as an f64, which is exact for all but a large i64.
    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::F16 => f16::from_bits(self.bits as u16).to_f64(),
            DType::BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            DType::F32 => f32::from_bits(self.bits as u32).into(),
            DType::F64 => f64::from_bits(self.bits),
            DType::Bool | DType::U8 | DType::I8 | DType::I32 | DType::I64 => self.to_i64() as f64,
        }
    }

    /// The value converted as [`ScalarOp::Cast`] converts it.
    pub fn cast(self, to: DType) -> Self {
        if self.dtype.is_float() { Self::float(to, self.to_f64()) } else { Self::int(to, self.to_i64()) }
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
            _ => write!(f, "{}", self.to_i64()),
        }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}{}", self.dtype)
    }
}
