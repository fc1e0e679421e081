//! The Rust types of tensors' elements.

use std::slice;

use half::{bf16, f16};

use crate::DType;

/// A Rust type that is laid out as a [`DType`]. The half types are those of the [`half`] crate.
///
/// Only this crate implements it.
pub trait Element: Sealed + Copy + Send + Sync + 'static {
    /// The dtype.
    const DTYPE: DType;
}

pub trait Sealed {}

/// The elements as they lie in memory.
pub(super) fn bytes_of<T: Element>(elements: &[T]) -> &[u8] {
    // SAFETY: each of the types below is one number or a bool, with no padding.
    unsafe { slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),+) => {$(
        impl Sealed for $rust {}

        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )+};
}

elements!(bool => Bool, u8 => U8, i8 => I8, i32 => I32, i64 => I64, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);
