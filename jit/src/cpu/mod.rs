//! The CPU back end.

pub mod codegen;
