//! Writes results atomically: whatever happens, the path holds either its old contents or all the new ones.

use std::fs;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hotfuse::Tensor;

use super::draft::Draft;
use super::{npy, npz, safetensors};

enum Format {
    Npy,
    Npz,
    Safetensors,
}

/// Where results will go. It is checked before any work is done.
pub struct Destination {
    path: PathBuf,
    format: Format,
}

impl Destination {
    pub fn new(path: &Path, outputs: &[impl AsRef<str>]) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let format = match extension.to_str() {
            Some("npy") => Format::Npy,
            Some("npz") => Format::Npz,
            Some("safetensors") => Format::Safetensors,
            _ => bail!("the name must end in .safetensors, .npz or .npy"),
        };
        if matches!(format, Format::Npy) && outputs.len() != 1 {
            bail!(
                "a .npy file holds one tensor, and the outputs are {}; write a .npz or .safetensors file, or \
                 start the other names with `_`",
                outputs.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", ")
            );
        }
        // Renaming onto a link would replace the link, and leave the file that was meant as it was.
        let destination = Self { path: fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()), format };
        if let Ok(existing) = fs::metadata(&destination.path) {
            ensure!(existing.is_file(), "it is not a regular file");
            ensure!(!existing.permissions().readonly(), "it is read-only");
        }
        ensure!(destination.folder().is_dir(), "there is no folder `{}`", destination.folder().display());
        Ok(destination)
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    pub fn write(&self, tensors: &[(&str, &Tensor)]) -> Result<()> {
        let draft = Draft::new(self.folder()).context("cannot create a file in its folder")?;
        if let Ok(existing) = fs::metadata(&self.path) {
            draft.file().set_permissions(existing.permissions())?;
        }
        let mut to = BufWriter::new(draft.file());
        match self.format {
            Format::Npy => tensors.iter().try_for_each(|(_, tensor)| npy::write(&mut to, tensor))?,
            Format::Npz => npz::write(&mut to, tensors)?,
            Format::Safetensors => safetensors::write(&mut to, tensors)?,
        }
        to.flush()?;
        drop(to);
        Ok(draft.publish(&self.path)?)
    }
}
