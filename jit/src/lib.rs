//! The back ends, the cache and the tuner. This crate is internal to `hotfuse`.

pub mod cuda;
mod error;

pub use error::{Error, Result};
