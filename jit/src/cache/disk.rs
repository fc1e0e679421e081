//! The disk cache: one checksummed, versioned file an entry, published by rename. Any fault is a miss.
//!
//! A file is the magic bytes, the format's version, a checksum of the key and the payload, and the
//! payload. Only files that are named as ours are ever deleted.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use super::Digest;
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"hotfuse\0";
/// That of the envelope, which stored winners share. A new form of kernel gets a new key, not a new version.
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 8 + 4 + 32;
const MAX_ENTRY_BYTES: u64 = 256 << 20;
/// A file that is still being written has its entry's name, a dot, random letters and this.
const PARTIAL: &str = ".partial";
/// After this long, the writer of a partial file is taken to be dead.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// What an entry holds. The order is that of eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A GPU's code.
    Kernel,
    /// The tuner's winner, which is small and took long to find.
    Winner,
}

impl Kind {
    const fn extension(self) -> &'static str {
        match self {
            Self::Kernel => "hotfuse-kernel",
            Self::Winner => "hotfuse-tuning",
        }
    }
}

/// How much a cache holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The number of compiled kernels.
    pub kernels: u64,
    /// The number of tuning results.
    pub winners: u64,
    /// The size of both.
    pub bytes: u64,
}

/// A cache folder, which any number of processes may share.
#[derive(Debug)]
pub struct DiskCache {
    folder: PathBuf,
    max_bytes: u64,
    /// How much more may be written before the folder is measured again.
    allowance: AtomicU64,
    warned: AtomicBool,
}

struct Listed {
    path: PathBuf,
    kind: Kind,
    partial: bool,
    bytes: u64,
    used: SystemTime,
}

impl DiskCache {
    /// A cache in `folder`, which is not touched until it is needed.
    pub fn new(folder: &Path, max_bytes: u64) -> Self {
        Self { folder: folder.to_owned(), max_bytes, allowance: 0.into(), warned: false.into() }
    }

    /// An entry's payload, if the file is whole and of this version.
    pub fn load(&self, kind: Kind, key: Digest) -> Option<Vec<u8>> {
        let path = self.folder.join(file_name(kind, key));
        let payload = read(&path).map_err(|error| error.to_string()).and_then(|(file, mut bytes)| {
            verify(key, &bytes)?;
            // The time orders eviction. In a read-only folder there is none to order.
            let _ = file.set_modified(SystemTime::now());
            bytes.drain(..HEADER_BYTES);
            Ok(bytes)
        });
        // A kernel is soon compiled again, but nothing replaces a winner unless the user asks.
        let report = |reason: &String| match kind == Kind::Winner && path.exists() {
            true => tracing::warn!("the tuning result {} is not used: {reason}", path.display()),
            false => tracing::debug!(path = %path.display(), reason, "disk cache miss"),
        };
        payload.inspect_err(report).ok()
    }

    /// Stores an entry, replacing any faulty one. The first failure is a warning.
    pub fn store(&self, kind: Kind, key: Digest, payload: &[u8]) {
        if let Err(error) = self.write(kind, key, payload)
            && !self.warned.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(
                "cannot write to the cache folder {}, so the next process will compile again: {error}. \
                 Set HOTFUSE_CACHE_DIR to another folder, or to `off`",
                self.folder.display()
            );
        }
    }

    /// What the folder holds.
    pub fn usage(&self) -> Result<Usage> {
        Ok(usage_of(&self.list().map_err(|error| self.failure("read", error))?))
    }

    /// Deletes every entry, and says what there was.
    pub fn clear(&self) -> Result<Usage> {
        let files = self.list().map_err(|error| self.failure("read", error))?;
        files.iter().try_for_each(|file| remove(&file.path)).map_err(|error| self.failure("clear", error))?;
        Ok(usage_of(&files))
    }

    fn failure(&self, verb: &str, error: io::Error) -> Error {
        Error::Io(format!("cannot {verb} the cache folder {}: {error}", self.folder.display()))
    }

    fn write(&self, kind: Kind, key: Digest, payload: &[u8]) -> io::Result<()> {
        let bytes = [MAGIC, &VERSION.to_le_bytes()[..], &checksum(key, payload).0, payload].concat();
        if bytes.len() as u64 > self.max_bytes.min(MAX_ENTRY_BYTES) {
            return Ok(());
        }
        fs::create_dir_all(&self.folder)?;
        let name = file_name(kind, key);
        let (mut builder, prefix) = (tempfile::Builder::new(), format!("{name}."));
        // The umask decides who may read it, as for any other file. A temporary one would be its owner's alone.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut file = builder.prefix(&prefix).suffix(PARTIAL).tempfile_in(&self.folder)?;
        // There is no fsync: the checksum finds what a crash leaves behind.
        file.write_all(&bytes)?;
        match file.persist(self.folder.join(name)) {
            // The cache was cleared meanwhile.
            Err(failure) if failure.error.kind() == io::ErrorKind::NotFound => return Ok(()),
            result => result?,
        };

        let spend = |allowance: u64| allowance.checked_sub(bytes.len() as u64);
        if self.allowance.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_err() {
            // Other processes write here too, so none takes all the room that it sees.
            self.allowance.store(self.trim()?.min(self.max_bytes / 64), Ordering::Relaxed);
        }
        Ok(())
    }

    /// Deletes abandoned files, and the least recently used entries of a full cache. Returns the room left.
    fn trim(&self) -> io::Result<u64> {
        let (partial, mut entries): (Vec<_>, Vec<_>) =
            self.list()?.into_iter().partition(|file| file.partial);
        for file in partial.iter().filter(|file| file.used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)) {
            remove(&file.path)?;
        }
        let mut total = usage_of(&entries).bytes;
        if total > self.max_bytes {
            entries.sort_unstable_by_key(|file| (file.kind, file.used));
            for file in entries {
                if total <= self.max_bytes - self.max_bytes / 8 {
                    break;
                }
                remove(&file.path)?;
                total -= file.bytes;
            }
        }
        Ok(self.max_bytes - total)
    }

    fn list(&self) -> io::Result<Vec<Listed>> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let describe = |entry: fs::DirEntry| {
            let (kind, partial) = parse_name(entry.file_name().to_str()?)?;
            let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
            Some(Listed {
                path: entry.path(),
                kind,
                partial,
                bytes: metadata.len(),
                used: metadata.modified().ok()?,
            })
        };
        Ok(entries.flatten().filter_map(describe).collect())
    }
}

fn file_name(kind: Kind, key: Digest) -> String {
    format!("{key}.{}", kind.extension())
}

/// The kind of one of our files, and whether it is partial.
fn parse_name(name: &str) -> Option<(Kind, bool)> {
    let (key, rest) = name.split_once('.')?;
    if key.len() != 64 || !key.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    [Kind::Kernel, Kind::Winner].into_iter().find_map(|kind| {
        let tail = rest.strip_prefix(kind.extension())?;
        (tail.is_empty() || tail.ends_with(PARTIAL)).then_some((kind, !tail.is_empty()))
    })
}

fn usage_of(files: &[Listed]) -> Usage {
    let count = |kind| files.iter().filter(|file| file.kind == kind && !file.partial).count() as u64;
    let bytes = files.iter().map(|file| file.bytes).sum();
    Usage { kernels: count(Kind::Kernel), winners: count(Kind::Winner), bytes }
}

fn checksum(key: Digest, payload: &[u8]) -> Digest {
    Digest::of_parts(&[&key.0, payload])
}

fn read(path: &Path) -> io::Result<(File, Vec<u8>)> {
    // Opening a pipe would block.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > MAX_ENTRY_BYTES {
        return Err(io::Error::other("not an entry"));
    }
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok((file, bytes))
}

fn verify(key: Digest, bytes: &[u8]) -> Result<(), &'static str> {
    let (header, payload) = bytes.split_at_checked(HEADER_BYTES).ok_or("truncated")?;
    if header[..8] != *MAGIC {
        Err("not an entry")
    } else if header[8..12] != VERSION.to_le_bytes() {
        Err("of another version")
    } else if header[12..] != checksum(key, payload).0 {
        Err("damaged")
    } else {
        Ok(())
    }
}

/// Deletes a file, unless another process just has.
fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
