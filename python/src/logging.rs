//! Prints the library's `tracing` events on standard error, as `HOTFUSE_LOG` asks.

use std::env::{self, VarError};
use std::io::{self, IsTerminal};

use pyo3::prelude::*;
use tracing_subscriber::EnvFilter;

use crate::error::bail;

pub fn start() -> PyResult<()> {
    let filter = match env::var("HOTFUSE_LOG") {
        Ok(text) if !text.is_empty() => EnvFilter::try_new(text).map_err(|error| error.to_string()),
        Ok(_) | Err(VarError::NotPresent) => Ok(EnvFilter::new("warn")),
        Err(error) => Err(error.to_string()),
    };
    match filter {
        // Events do not go to Python's `logging`, since threads that compile must not wait for the GIL.
        Ok(filter) => {
            let printer = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
            // It fails only when another interpreter of this process has done it already.
            drop(printer.with_ansi(io::stderr().is_terminal()).try_init());
            Ok(())
        }
        Err(error) => bail!("HOTFUSE_LOG must be a filter such as `info` or `hotfuse_jit=debug`: {error}"),
    }
}

/// Adds a line to the library's log.
#[pyfunction]
pub fn log_info(line: &str) {
    tracing::info!(target: "hotfuse", "{line}");
}
