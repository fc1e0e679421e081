//! A JIT kernel-fusion engine.

mod dtype;
mod error;
mod expr;
mod limits;
mod ops;
mod trace;

pub use dtype::{DType, Scalar};
pub use error::{Error, ErrorKind, Result};
pub use expr::Expr;
pub use ops::{argument, options};

#[doc(hidden)]
pub mod internal {
    //! What the CLI, the benchmarks, the tests and the Python binding need. It changes without notice.

    pub use crate::ops::{BinaryOperator, Operation, Parameter, UnaryOperator, Value, nearest};
}
