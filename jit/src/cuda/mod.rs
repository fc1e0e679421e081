//! The CUDA back end.

pub mod emit;
