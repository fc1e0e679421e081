//! The compiler's middle: a tensor [`graph`], its partition into kernels, and their lowering to
//! [`loops`], which both back ends emit.
//!
//! This crate is internal to `hotfuse`. Its interface changes without notice.

#![forbid(unsafe_code)]

pub mod dtype;
pub mod fault;
pub mod graph;
pub mod index;
pub mod kernel;
pub mod launch;
pub mod loops;
pub mod lower;
pub mod partition;
pub mod problem;
pub mod reference;
pub mod scalar;
pub mod schedule;
pub mod target;

pub use dtype::DType;
pub use scalar::{Scalar, ScalarOp};
