//! Tests that find faults of the compiler, most of them with no GPU.

mod builder;
mod cooperation;
mod emitter;
#[cfg(feature = "cuda")]
mod gpu;
mod host;
mod interpret;
mod lists;
mod memory;
mod parallel;
mod random;
mod sample;
mod slabs;
