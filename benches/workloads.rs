//! `cargo bench --bench workloads` is `hotfuse bench`. Arguments go after `--`, as in `-- --only softmax`.

use std::process::{Command, ExitCode};

fn main() -> std::io::Result<ExitCode> {
    let (flag, arguments): (Vec<_>, Vec<_>) = std::env::args_os().skip(1).partition(|word| word == "--bench");
    // `cargo test --all-targets` runs this too, without that flag and without optimisation.
    if flag.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    let status = Command::new(env!("CARGO_BIN_EXE_hotfuse")).arg("bench").args(arguments).status()?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
