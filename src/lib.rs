//! A JIT kernel-fusion engine for elementwise, reduction and window operations, and their gradients.
//!
//! [`fuse`] takes a closure over [`Expr`]s. Its first call with some dtypes and shapes traces the closure,
//! fuses the operations into as few kernels as it can, and compiles those for the tensors' [`Device`].
//! Later calls only launch them.
//!
//! ```
//! use hotfuse::{Device, Tensor, fuse};
//!
//! let device = Device::auto()?; // A GPU if one works, else the CPU.
//! let centred = fuse(|[x]| x - x.mean((-1, true)));
//!
//! let x = Tensor::from_slice(&device, &[1.0_f32, 3.0, 10.0, 20.0], [2, 2])?;
//! let [y] = centred.call([&x])?;
//! assert_eq!(y.to_vec::<f32>()?, [-1.0, 1.0, -5.0, 5.0]);
//! # Ok::<(), hotfuse::Error>(())
//! ```
//!
//! # Gradients and run-time scalars
//!
//! [`Expr::grad`] gives a vector-Jacobian product, which is fused like anything else. A number among the
//! arguments is passed at launch, so a new value compiles nothing.
//!
//! ```
//! # use hotfuse::{Device, Tensor, fuse};
//! # let device = Device::auto()?;
//! let descend = fuse(|[w, seed, rate]| {
//!     let [slope] = w.square().grad([w], seed);
//!     w - slope * rate
//! });
//!
//! let w = Tensor::from_slice(&device, &[4.0_f32, -2.0], [2])?;
//! let ones = Tensor::from_slice(&device, &[1.0_f32; 2], [2])?;
//! descend.call_into((&w, &ones, 0.25), [&w])?; // In place.
//! assert_eq!(w.to_vec::<f32>()?, [2.0, -1.0]);
//! # Ok::<(), hotfuse::Error>(())
//! ```
//!
//! # Mistakes
//!
//! Building an expression returns no `Result`. The first mistake is kept, with its file and line, and comes
//! back from the call.
//!
//! ```
//! # use hotfuse::{DType, Device, Tensor, fuse};
//! # let device = Device::auto()?;
//! let (a, b) = (Tensor::zeros(&device, DType::F32, [2])?, Tensor::zeros(&device, DType::F32, [3])?);
//! let error = fuse(|[a, b]| a + b).call([&a, &b]).unwrap_err();
//! assert!(error.to_string().contains("[3]"));
//! # Ok::<(), hotfuse::Error>(())
//! ```
//!
//! # Where next
//!
//! - [`DynFunction`] has any number of inputs and outputs, and [parses](DynFunction::parse) programs from text.
//! - [`DynFunction::explain`] shows the kernels of a call, and why fusion stopped where it did.
//! - [`View`] borrows a slice, and [`Prepared`] runs on raw pointers in a host's own CUDA stream.
//! - [`Config`] holds the settings of a device and its caches.

mod dtype;
mod error;
mod expr;
mod limits;
mod ops;
mod runtime;
mod spelling;
mod text;
mod trace;

pub use dtype::{DType, Scalar};
pub use error::{Error, ErrorKind, Result};
pub use expr::Expr;
pub use half;
pub use hotfuse_ir::fp8;
pub use ops::{argument, options};
pub use runtime::{
    Arg, Args, CacheDir, CacheStats, Config, Counters, CutInfo, Device, DeviceId, DynFunction, Element,
    Explanation, Function, LaunchInfo, OnFault, Outputs, PrepareOptions, Prepared, RunOptions, Spec, Stage,
    Stream, Target, Tensor, Tune, View, fuse, interruptible,
};

#[cfg(all(doctest, feature = "cpu"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/cache.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/errors.md")]
#[doc = include_str!("../docs/operations.md")]
struct Manual;

#[doc(hidden)]
pub mod internal {
    //! What the workspace's other programs need of this crate's private parts. It changes without notice.

    // The Python binding traces a host's function, one operation of the table at a time.
    pub use crate::error::error;
    pub use crate::limits::MAX_STEPS;
    pub use crate::ops::{BinaryOperator, Operation, Parameter, UnaryOperator, Value};
    pub use crate::runtime::config::cache_entries;
    pub use crate::runtime::function::{fallible_function, inline, lend_key, tuned_function};
    pub use crate::runtime::prepared::delayed_outputs;
    pub use crate::trace::keys::NEEDS_KEY;
    pub use crate::trace::tape::set_default_float;

    // The CLI, the benchmarks and the tests reach the compiler and the tuner from a function.
    pub use crate::runtime::explain::problem;
    pub use crate::runtime::function::ignoring_faults;
    pub use crate::runtime::measure::{candidates, copy_time, time_call, tune, with_candidate};

    // The CLI words its hints as the library does.
    pub use crate::spelling::{look_alike_in, nearest};
}
