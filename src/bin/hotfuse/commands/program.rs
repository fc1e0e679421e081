//! The arguments of `run` and `explain` that name a program and its inputs.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap_lex::OsStrExt;
use hotfuse::DynFunction;

use crate::text_file;

#[derive(clap::Args)]
pub struct ProgramArgs {
    /// The program's text, or @FILE
    program: OsString,

    /// x=FILE.npy; a .safetensors or .npz file; x=f32[32,64] for random data; or lr=0.01 for a scalar
    #[arg(value_name = "INPUT")]
    pub inputs: Vec<OsString>,
}

impl ProgramArgs {
    pub fn function(&self) -> Result<DynFunction> {
        if let Some(path) = self.program.strip_prefix("@") {
            let path = Path::new(path);
            return DynFunction::parse(&text_file::read(path)?).with_context(|| path.display().to_string());
        }
        let text = self.program.to_string_lossy();
        let is_path = !text.contains('=') && Path::new(&self.program).is_file();
        ensure!(!is_path, "to read the program from a file, write `@{text}`");
        Ok(DynFunction::parse(&text)?)
    }
}
