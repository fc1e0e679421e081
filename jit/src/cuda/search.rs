//! The places where users have NVRTC: the loader's path, a toolkit, or a pip wheel.

use std::ffi::{c_int, c_void};
use std::path::{Path, PathBuf};
use std::{env, fs, iter};

use crate::sync::Lock;

const NAMES: &[&str] = if cfg!(windows) {
    &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"]
} else {
    &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"]
};

static PACKAGE_FOLDERS: Lock<Vec<PathBuf>> = Lock::new(Vec::new());

/// Adds a folder of Python packages to look in, for a binding that knows its interpreter's.
pub fn add_package_folder(folder: PathBuf) {
    PACKAGE_FOLDERS.write().push(folder);
}

/// The libraries to try, best first. Folders are listed only if the loader has none.
pub(super) fn candidates() -> impl Iterator<Item = PathBuf> {
    let folders = iter::once_with(toolkit_folders).chain(iter::once_with(wheel_folders)).flatten();
    // A relative folder would load code from wherever the process happens to run.
    let files = folders
        .filter(|folder| folder.is_absolute())
        .flat_map(|folder| NAMES.iter().map(move |name| folder.join(name)))
        .filter(|path| path.is_file());
    NAMES.iter().map(PathBuf::from).chain(files)
}

/// The file of the loaded library that holds this address.
#[cfg(unix)]
pub(super) fn file_with(address: *const c_void) -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;

    // SAFETY: zeros are valid for each field, and the name that is given lasts while the library is loaded.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut found) != 0 && !found.dli_fname.is_null())
            .then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
    }
}

#[cfg(not(unix))]
pub(super) fn file_with(_: *const c_void) -> Option<PathBuf> {
    None
}

/// Where the built-ins of an NVRTC of this version may be: beside it, or beside what it is a link to.
pub(super) fn builtins(nvrtc: &Path, major: c_int, minor: c_int) -> impl Iterator<Item = PathBuf> {
    let name = match cfg!(windows) {
        true => format!("nvrtc-builtins64_{major}{minor}.dll"),
        false => format!("libnvrtc-builtins.so.{major}.{minor}"),
    };
    let target = nvrtc.parent().filter(|folder| folder.is_dir()).and_then(|_| fs::canonicalize(nvrtc).ok());
    iter::once(nvrtc.to_owned()).chain(target).map(move |file| file.with_file_name(&name))
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from)
}

fn path_list(name: &str) -> Vec<PathBuf> {
    env::var_os(name).map(|list| env::split_paths(&list).collect()).unwrap_or_default()
}

fn toolkit_folders() -> Vec<PathBuf> {
    let roots = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable);
    let roots = roots.chain(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));
    roots.flat_map(|root| ["lib64", "lib", "bin", "bin/x64"].map(|folder| root.join(folder))).collect()
}

fn wheel_folders() -> Vec<PathBuf> {
    let mut prefixes: Vec<PathBuf> =
        ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable).collect();
    let program = env::current_exe().ok().and_then(|path| Some(path.parent()?.to_owned()));
    let binaries = program.into_iter().chain(path_list("PATH"));
    prefixes.extend(binaries.filter_map(|folder| Some(folder.parent()?.to_owned())));
    prefixes.extend(env::home_dir().map(|home| home.join(".local")));

    let mut packages = PACKAGE_FOLDERS.read().clone();
    packages.extend(path_list("PYTHONPATH"));
    packages.extend(prefixes.iter().flat_map(|prefix| package_folders(prefix)));
    let inside = ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "nvidia/cuda_nvrtc/bin", "torch/lib"];
    packages.iter().flat_map(|folder| inside.map(|wheel| folder.join(wheel))).collect()
}

/// Where the Pythons that are installed under a prefix keep their packages.
fn package_folders(prefix: &Path) -> Vec<PathBuf> {
    let libraries = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
    let pythons = libraries.filter(|entry| entry.file_name().to_string_lossy().starts_with("python3"));
    let mut pythons: Vec<PathBuf> = pythons.map(|entry| entry.path()).collect();
    pythons.sort();
    pythons.push(prefix.join("Lib"));
    pythons
        .iter()
        .flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)))
        .collect()
}
