//! What a kind of device does for the engine. Each of its four jobs is a trait, in a file of its own.

mod codegen;
mod executor;
mod memory;
mod timer;

pub use codegen::Codegen;
pub use executor::{Bindings, Executor, OnFault, Stream};
pub use memory::{Buffer, Memory};
pub use timer::{Timed, Timer};

/// A device: whatever compiles, launches, holds memory and keeps time.
pub trait Backend: Codegen + Executor + Memory + Timer + Send + Sync {}

impl<T: Codegen + Executor + Memory + Timer + Send + Sync> Backend for T {}
