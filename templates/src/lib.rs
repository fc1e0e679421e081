//! Device helpers for the generated CUDA. This crate is internal to `hotfuse`.
