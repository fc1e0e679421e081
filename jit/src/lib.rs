//! The back ends, the cache and the tuner. This crate is internal to `hotfuse`.
//!
//! An [`Engine`] looks a [`call`] up by its signature, has `hotfuse_compiler` plan it where it finds none,
//! compiles the [`plan`], and runs that on a [`backend`].

pub mod backend;
pub mod cache;
pub mod call;
mod codes;
mod counters;
#[cfg(feature = "cpu")]
pub mod cpu;
pub mod cuda;
mod dump;
mod engine;
mod error;
mod geometry;
pub mod host;
pub mod plan;
mod planner;
mod reference;
mod settings;
mod source;
pub mod sync;
mod tune;

pub use counters::{Counter, Counters};
pub use engine::{Engine, Hardware, Needs};
pub use error::{Error, Result};
pub use geometry::{Geometry, MAX_AXES, MAX_ELEMENTS};
pub use settings::{Settings, Tuning};
pub use source::source;
pub use tune::{Effort, Trial};
