//! A JIT kernel-fusion engine.

mod dtype;
mod error;

pub use dtype::{DType, Scalar};
pub use error::{Error, ErrorKind, Result};
