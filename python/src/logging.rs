//! Prints the library's `tracing` events on standard error, as `HOTFUSE_LOG` asks.

use std::env;
use std::io::{self, IsTerminal, Write};

use pyo3::prelude::*;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use crate::error::bail;

/// Standard error without its lock, which a forked child could find held. Each event is one write.
struct Unlocked;

impl Write for Unlocked {
    #[cfg(unix)]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        use std::os::fd::FromRawFd;

        // SAFETY: the descriptor is only borrowed, since the file is never dropped.
        std::mem::ManuallyDrop::new(unsafe { std::fs::File::from_raw_fd(2) }).write(bytes)
    }

    #[cfg(not(unix))]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stderr().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start() -> PyResult<()> {
    let setting = env::var_os("HOTFUSE_LOG").filter(|setting| !setting.is_empty());
    let setting = setting.as_deref().map_or("warn".into(), |setting| setting.to_string_lossy());
    // The filter takes any bare word for a module's name, and would then silently log nothing.
    let is_sound = |directive: &str| {
        directive.contains(['=', '['])
            || directive.starts_with("hotfuse")
            || directive.parse::<LevelFilter>().is_ok()
    };
    let Some(filter) = EnvFilter::try_new(&*setting).ok().filter(|_| setting.split(',').all(is_sound)) else {
        bail!(
            "HOTFUSE_LOG is `{setting}`; it takes off, error, warn, info, debug or trace, or a filter such as \
             `hotfuse_jit=debug`"
        )
    };
    // Events do not go to Python's `logging`, since threads that compile must not wait for the GIL.
    let printer = tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| Unlocked);
    let printer = printer.with_ansi(io::stderr().is_terminal()).log_internal_errors(false).finish();
    // Not `init`, which would also let in the `log` crate, and with it every step of Cranelift. This fails
    // only when another interpreter of this process has done it already.
    drop(tracing::subscriber::set_global_default(printer));
    Ok(())
}

/// Adds a line to the library's log.
#[pyfunction]
pub fn log_info(line: &str) {
    tracing::info!(target: "hotfuse", "{line}");
}
