//! Prints the library's `tracing` events on standard error, as `HOTFUSE_LOG` asks.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use tracing_subscriber::EnvFilter;

pub fn start() -> Result<()> {
    let setting = std::env::var_os("HOTFUSE_LOG").filter(|setting| !setting.is_empty());
    let setting = setting.as_deref().map_or("warn".into(), |setting| setting.to_string_lossy());
    // The filter takes any bare word for a module's name, and would then silently log nothing.
    let is_sound = |directive: &str| {
        directive.contains(['=', '['])
            || directive.starts_with("hotfuse")
            || directive.parse::<tracing::level_filters::LevelFilter>().is_ok()
    };
    let filter = EnvFilter::try_new(&*setting).ok().filter(|_| setting.split(',').all(is_sound)).with_context(|| {
        format!(
            "HOTFUSE_LOG is `{setting}`; it takes off, error, warn, info, debug or trace, or a filter such as \
             `hotfuse_jit=debug`"
        )
    })?;
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_span_events(tracing_subscriber::fmt::format::FmtSpan::CLOSE)
        .with_ansi(io::stderr().is_terminal())
        .log_internal_errors(false)
        .with_writer(io::stderr)
        .finish();
    // Not `init`, which would also let in the `log` crate, and with it every step of Cranelift.
    Ok(tracing::subscriber::set_global_default(subscriber)?)
}
