//! Tests that find faults of the compiler with no GPU.

mod builder;
mod emitter;
mod host;
mod interpret;
mod memory;
