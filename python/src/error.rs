//! Errors and panics as Python's exceptions.

use std::panic::{self, AssertUnwindSafe};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

pyo3::create_exception!(
    hotfuse,
    Error,
    PyRuntimeError,
    "What hotfuse raises for a faulty program, argument, setting or device."
);

/// Returns an [`Error`] with a formatted message.
macro_rules! bail {
    ($($message:tt)+) => {
        return Err($crate::error::Error::new_err(format!($($message)+)))
    };
}

pub(crate) use bail;

pub fn raise(error: hotfuse::Error) -> PyErr {
    Error::new_err(error.to_string())
}

/// Calls into the library. PyO3's own exception for a panic would pass `except Exception`.
pub fn guarded<T>(work: impl FnOnce() -> hotfuse::Result<T>) -> PyResult<T> {
    crate::interpreter::outlast_shutdown();
    catching(work).map_err(Error::new_err)?.map_err(raise)
}

/// Gives a message in place of a panic.
pub fn catching<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        format!("this is a bug in hotfuse: {text}")
    })
}
