//! The Rust types of tensors' elements.

use half::{bf16, f16};

use crate::DType;

/// A Rust type that is laid out as a [`DType`]. The half types are those of the [`half`] crate.
pub trait Element: Sealed + Copy + Send + Sync + 'static {
    /// The dtype.
    const DTYPE: DType;
}

pub trait Sealed: bytemuck::NoUninit {}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),+) => {$(
        impl Sealed for $rust {}

        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )+};
}

elements!(bool => Bool, u8 => U8, i8 => I8, i32 => I32, i64 => I64, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);
