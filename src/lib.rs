//! A JIT kernel-fusion engine.

mod dtype;
mod error;
mod expr;
mod limits;
mod ops;
mod runtime;
mod text;
mod trace;

pub use dtype::{DType, Scalar};
pub use error::{Error, ErrorKind, Result};
pub use expr::Expr;
pub use half;
pub use ops::{argument, options};
pub use runtime::{
    Arg, Args, CacheDir, Config, Counters, CutInfo, Device, DeviceId, DynFunction, Element, Explanation,
    Function, LaunchInfo, Outputs, PrepareOptions, Prepared, RunOptions, Spec, Stream, Target, Tensor, Tune,
    View, fuse,
};

#[cfg(all(doctest, feature = "cpu"))]
#[doc = include_str!("../docs/cache.md")]
#[doc = include_str!("../docs/embedding.md")]
struct RuntimeManual;

#[doc(hidden)]
pub mod internal {
    //! What the CLI, the benchmarks, the tests and the Python binding need. It changes without notice.

    pub use hotfuse_jit::Trial;
    #[cfg(feature = "cuda")]
    pub use hotfuse_jit::cuda::add_package_folder;
    pub use hotfuse_jit::host::empty_pool as empty_host_pool;

    pub use crate::error::error;
    pub use crate::ops::{BinaryOperator, Operation, Parameter, UnaryOperator, Value, nearest};
    pub use crate::runtime::explain::problem;
    pub use crate::runtime::function::{fallible_function, inline};
    pub use crate::runtime::measure::{candidates, copy_time, time_call, tune, with_candidate};
    pub use crate::runtime::report::{CacheStats, cache_clear, cache_stats, doctor};
    pub use crate::runtime::tensor::{tensor_with, with_bytes};
    pub use crate::text::MAX_PROGRAM_BYTES;
}
