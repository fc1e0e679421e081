//! The back ends, the cache and the tuner. This crate is internal to `hotfuse`.

#[cfg(feature = "cpu")]
pub mod cpu;
pub mod cuda;
mod error;

pub use error::{Error, Result};
