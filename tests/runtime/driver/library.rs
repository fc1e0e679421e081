//! Builds the stand-in for the driver, and talks to it.

use std::ffi::{CStr, c_void};
use std::process::Command;
use std::{fs, mem};

use tempfile::TempDir;

/// A folder with the stand-in as `libcuda.so.1`.
pub fn build_driver() -> TempDir {
    let mut source = include_str!("driver.cpp").to_owned();
    let declared = include_str!("../../../jit/src/cuda/sys.rs").lines();
    for (name, _) in declared.filter_map(|line| line.strip_prefix("    fn cu")?.split_once('(')) {
        if !source.contains(&format!("int cu{name}(")) {
            source += &format!("extern \"C\" int cu{name}() {{ return 0; }}\n");
        }
    }
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("driver.cpp"), source).unwrap();
    let arguments =
        ["-std=c++17", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "driver.cpp", "-o", "libcuda.so.1"];
    assert!(Command::new("g++").args(arguments).current_dir(&folder).status().unwrap().success());
    folder
}

/// Calls one of the stand-in's own functions, each of which takes a stream or nothing.
pub fn ask(name: &CStr, stream: usize) -> usize {
    // SAFETY: the library is the stand-in, which has this function.
    unsafe {
        let function = libc::dlsym(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW), name.as_ptr());
        mem::transmute::<*mut c_void, extern "C" fn(usize) -> usize>(function)(stream)
    }
}
