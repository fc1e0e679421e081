//! The data that the compiler's passes hand on: a tensor [`graph`], a fused [`kernel`], its [`schedule`], and the
//! [`loops`] that both back ends emit. The [`mod@reference`] interpreter says what a graph means, and each
//! [`reduction`] is defined once for all of them.
//!
//! This crate is internal to `hotfuse`. Its interface changes without notice.

#![forbid(unsafe_code)]

mod collisions;
pub mod course;
pub mod dtype;
pub mod fault;
pub mod formula;
pub mod fp8;
pub mod graph;
pub mod index;
pub mod kernel;
pub mod launch;
pub mod loops;
pub mod problem;
pub mod reduction;
pub mod reference;
pub mod scalar;
pub mod schedule;
pub mod sets;
pub mod signed_byte;
pub mod size;
pub mod target;
pub mod verify;

pub use dtype::DType;
pub use scalar::{Function, Scalar, ScalarOp};

/// A variant's name, as the listings spell it.
fn lower_case(name: &impl std::fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}

/// Some things with commas between them.
fn list(things: impl IntoIterator<Item: ToString>) -> String {
    things.into_iter().map(|thing| thing.to_string()).collect::<Vec<_>>().join(", ")
}
