//! Caches: bounded maps in [`memory`], files on [`disk`], and the [`Digest`]s that name their entries.

mod digest;
pub mod disk;
pub mod memory;

pub use digest::Digest;
