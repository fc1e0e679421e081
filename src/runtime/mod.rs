//! Running functions: devices and their settings, tensors and borrowed views, and calls.

mod arg;
pub(crate) mod config;
mod device;
mod device_id;
mod disk_cache;
mod doctor;
mod element;
pub(crate) mod explain;
pub(crate) mod function;
mod generator;
mod interrupt;
pub(crate) mod measure;
#[cfg(feature = "ndarray")]
mod ndarray;
pub(crate) mod prepared;
mod run;
mod spec;
pub(crate) mod tensor;
mod view;

pub use arg::{Arg, Args};
pub use config::{CacheDir, Config, Tune};
pub use device::{Counters, Device};
pub use device_id::DeviceId;
pub use disk_cache::CacheStats;
pub use element::Element;
pub use explain::{CutInfo, Explanation, LaunchInfo, Stage, Target};
pub use function::{DynFunction, Function, Outputs, fuse};
use hotfuse_jit as jit;
pub use interrupt::interruptible;
pub use prepared::{OnFault, PrepareOptions, Prepared, RunOptions, Stream};
pub use spec::Spec;
pub use tensor::Tensor;
pub use view::View;

use crate::{Error, ErrorKind};

#[doc(hidden)]
impl From<jit::Error> for Error {
    fn from(error: jit::Error) -> Self {
        let kind = match error {
            jit::Error::Argument(_) => ErrorKind::Argument,
            jit::Error::Data(_) => ErrorKind::Data,
            jit::Error::Limit(_) => ErrorKind::Limit,
            jit::Error::Device(_) => ErrorKind::Device,
            jit::Error::Compile(_) => ErrorKind::Compile,
            jit::Error::OutOfMemory { .. } => ErrorKind::OutOfMemory,
            jit::Error::Io(_) => ErrorKind::Io,
            jit::Error::Interrupted => ErrorKind::Interrupted,
        };
        Self::new(kind, error.to_string())
    }
}
