//! What can go wrong between a problem and its results.

use hotfuse_ir::fault::Fault;

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with a whole message for a person.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The caller's tensors or pointers do not fit the call.
    #[error("{0}")]
    Argument(String),
    /// A check of the data failed. The run is complete all the same.
    #[error("{0}")]
    Data(Fault),
    /// A stated limit was passed.
    #[error("{0}")]
    Limit(String),
    /// A device or one of its libraries is missing or has failed.
    #[error("{0}")]
    Device(String),
    /// A kernel could not be compiled.
    #[error("{0}")]
    Compile(String),
    /// An allocation could not be met.
    #[error("out of {memory} memory: could not allocate {bytes} bytes")]
    OutOfMemory {
        /// `"host"` or `"device"`.
        memory: &'static str,
        /// The size of the request.
        bytes: u64,
    },
    /// A file could not be read or written.
    #[error("{0}")]
    Io(String),
    /// The caller asked for the work to be stopped.
    #[error("the call was interrupted")]
    Interrupted,
}
