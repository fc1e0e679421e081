//! NumPy's `.npz` format: a zip archive of `.npy` files, compressed or not.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom, Write};

use anyhow::{Context, Result, ensure};
use hotfuse::{Device, Spec, Tensor};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::Source;
use super::npy::{self, Stored};

/// Deflate cannot shrink data by more than this factor, so a member that claims more is lying.
const MAX_COMPRESSION: u64 = 1032;

pub struct File<R> {
    archive: ZipArchive<R>,
    members: BTreeMap<String, usize>,
    size: u64,
}

impl<R: Read + Seek> File<R> {
    pub fn open(file: R, size: u64) -> Result<Self> {
        let archive = ZipArchive::new(file).context("this .npz file is cut short or damaged")?;
        let mut members = BTreeMap::new();
        for (index, name) in archive.file_names().enumerate() {
            let name = name?;
            // This is how `torch.save` writes.
            ensure!(!name.ends_with("/data.pkl"), npy::PICKLED);
            members.extend(name.strip_suffix(".npy").map(|name| (name.to_owned(), index)));
        }
        Ok(Self { archive, members, size })
    }

    fn member(&mut self, name: &str) -> Result<(Stored, impl Read)> {
        let mut member =
            self.archive.by_index(*self.members.get(name).context("there is no such tensor")?)?;
        let size = member.size().min(self.size.saturating_mul(MAX_COMPRESSION));
        Ok((Stored::read(&mut member, size)?, member))
    }
}

impl<R: Read + Seek> Source for File<R> {
    fn names(&self) -> Vec<String> {
        self.members.keys().cloned().collect()
    }

    fn spec(&mut self, name: &str) -> Result<Spec> {
        Ok(self.member(name)?.0.spec)
    }

    fn read(&mut self, name: &str, device: &Device) -> Result<Tensor> {
        let (stored, mut member) = self.member(name)?;
        let tensor = stored.data(&mut member, device)?;
        // A member's checksum is verified when its end is read.
        io::copy(&mut member, &mut io::sink()).context("it is damaged")?;
        Ok(tensor)
    }
}

pub fn write(to: impl Write + Seek, tensors: &[(&str, &Tensor)]) -> Result<()> {
    let mut to = Deferring { to, outcome: Ok(()), position: 0, end: 0 };
    let mut archive = ZipWriter::new(&mut to);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, tensor) in tensors {
        archive.start_file(format!("{name}.npy"), options)?;
        npy::write(&mut archive, tensor).with_context(|| format!("output `{name}`"))?;
    }
    archive.finish()?;
    Ok(to.outcome?)
}

/// An empty file that keeps its first error for later, and from then on only counts. An archive that has seen an
/// error tries to finish when it is dropped, and prints that second failure to standard error.
struct Deferring<W> {
    to: W,
    outcome: io::Result<()>,
    position: u64,
    end: u64,
}

impl<W> Deferring<W> {
    fn attempt(&mut self, action: impl FnOnce(&mut W) -> io::Result<()>) {
        if self.outcome.is_ok() {
            self.outcome = action(&mut self.to);
        }
    }
}

impl<W: Write> Write for Deferring<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|to| to.write_all(bytes));
        self.position += bytes.len() as u64;
        self.end = self.end.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(W::flush);
        Ok(())
    }
}

impl<W: Seek> Seek for Deferring<W> {
    fn seek(&mut self, from: SeekFrom) -> io::Result<u64> {
        let position = match from {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(distance) => self.position.saturating_add_signed(distance),
            SeekFrom::End(distance) => self.end.saturating_add_signed(distance),
        };
        if position != self.position {
            self.attempt(|to| to.seek(SeekFrom::Start(position)).map(drop));
            self.position = position;
        }
        Ok(position)
    }
}
