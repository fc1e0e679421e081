//! A file that is being written, and that leaves nothing behind however its process ends.
//!
//! Where the system allows, it has no name until it is complete. Elsewhere, and for the moment before it takes its
//! place, it has a hidden name and is locked. A lock ends with its process, so the next writer in that folder can
//! tell which drafts were abandoned, and removes them.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::{Builder, NamedTempFile, TempPath};

const PREFIX: &str = ".hotfuse-";
const SUFFIX: &str = ".partial";

pub struct Draft<'a> {
    folder: &'a Path,
    file: File,
    name: Option<TempPath>,
}

impl<'a> Draft<'a> {
    pub fn new(folder: &'a Path) -> io::Result<Self> {
        remove_abandoned(folder);
        match unnamed::create(folder) {
            Some(file) => Ok(Self { folder, file: locked(file), name: None }),
            None => Self::named(folder),
        }
    }

    fn named(folder: &'a Path) -> io::Result<Self> {
        let create = |path: &Path| {
            // `File::create_new` gives the permissions that the umask allows; a temporary file's own are private.
            let file = locked(File::create_new(path)?);
            // Another writer may have removed it before it was locked. This error asks for another name.
            if path.exists() { Ok(file) } else { Err(io::ErrorKind::AlreadyExists.into()) }
        };
        let (file, name) = under_new_name(folder, create)?.into_parts();
        Ok(Self { folder, file, name: Some(name) })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Puts the file at a path in its folder, in one step.
    pub fn publish(self, path: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        let name = match self.name {
            Some(name) => name,
            // A link cannot replace a file, so it gets a name of its own first.
            None => under_new_name(self.folder, |name| unnamed::link(&self.file, name))?.into_temp_path(),
        };
        name.persist(path).map_err(|failure| failure.error)
    }
}

fn under_new_name<T>(
    folder: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    Builder::new().prefix(PREFIX).suffix(SUFFIX).make_in(folder, make)
}

/// A file system that has no locks also keeps others from taking one, so they leave the file alone.
fn locked(file: File) -> File {
    let _ = file.lock();
    file
}

/// What cannot be removed, such as another user's file, is no reason to fail.
fn remove_abandoned(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_draft =
            entry.file_name().to_str().is_some_and(|it| it.starts_with(PREFIX) && it.ends_with(SUFFIX))
                && entry.file_type().is_ok_and(|kind| kind.is_file());
        if is_draft
            && let Ok(file) = File::open(entry.path())
            && file.try_lock_shared().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    /// A file that can be given a name later, if the file system has such files and `/proc` is there to reach it.
    pub fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)).ok()?);
        handle(&file).exists().then_some(file)
    }

    pub fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, handle(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn handle(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use std::fs::File;
    use std::io;
    use std::path::Path;

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_new_draft_removes_abandoned_ones_but_no_live_one_and_no_other_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let (live, killed) = (Draft::named(folder.path()).unwrap(), Draft::named(folder.path()).unwrap());
        // A killed process closes its files, and removes none.
        let abandoned = killed.name.unwrap().keep().unwrap();
        drop(killed.file);
        [".hotfuse-config", "notes.partial"].iter().for_each(|name| fs::write(path(name), "").unwrap());

        assert!(abandoned.exists());
        drop(Draft::new(folder.path()).unwrap());
        live.file().write_all(b"whole").unwrap();
        live.publish(&path("y")).unwrap();
        let mut names: Vec<_> =
            fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        assert_eq!(names, [".hotfuse-config", "notes.partial", "y"]);
        assert_eq!(fs::read(path("y")).unwrap(), b"whole");
    }
}
