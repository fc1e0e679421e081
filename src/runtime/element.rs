//! The Rust types of tensors' elements.

use std::slice;

use half::{bf16, f16};
use hotfuse_ir::fp8::{f8e4m3, f8e5m2, f8e8m0};

use crate::DType;

/// A Rust type that is laid out as a [`DType`]. The half types are those of the [`half`] crate, and the floats
/// of one byte are in [`fp8`](crate::fp8).
///
/// Only this crate implements it.
pub trait Element: Sealed + Copy + Send + Sync + 'static {
    /// The dtype.
    const DTYPE: DType;
}

pub trait Sealed {}

/// The elements as they lie in memory.
pub(super) fn bytes_of<T: Element>(elements: &[T]) -> &[u8] {
    // SAFETY: each type in the table of dtypes is one number or a bool, with no padding.
    unsafe { slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }
}

macro_rules! elements {
    ($($(#[$doc:meta])* $variant:ident, $name:literal, $element:ident, $kind:expr;)+) => {$(
        impl Sealed for $element {}

        impl Element for $element {
            const DTYPE: DType = DType::$variant;
        }
    )+};
}

hotfuse_ir::dtype_table!(elements);
