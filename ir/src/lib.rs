//! The data that the compiler's passes hand on: a tensor [`graph`], a fused [`kernel`], its [`schedule`], and the
//! [`loops`] that both back ends emit. The [`mod@reference`] interpreter says what a graph means.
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
pub mod problem;
pub mod reference;
pub mod scalar;
pub mod schedule;
pub mod target;

pub use dtype::DType;
pub use scalar::{Scalar, ScalarOp};
