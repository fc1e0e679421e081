//! Finds NVRTC, and compiles CUDA source with it. No GPU is needed.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{mem, ptr};

use libloading::Library;

use super::arch::Arch;
use super::{exit, search};
use crate::sync::Lock;
use crate::{Error, Result};

/// `nvrtcProgram`.
type Program = *mut c_void;
/// `nvrtcResult`.
type Status = c_int;
type SizeOf = unsafe extern "C" fn(Program, *mut usize) -> Status;
type CopyOut = unsafe extern "C" fn(Program, *mut c_char) -> Status;
type Strings = *const *const c_char;

/// The oldest major version of CUDA that works.
pub const OLDEST_MAJOR: u32 = 12;

/// A loaded NVRTC. It stays loaded for the life of the process.
pub struct Nvrtc {
    path: PathBuf,
    version: (u32, u32),
    archs: Vec<u32>,
    create:
        unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Strings, Strings) -> Status,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> Status,
    destroy: unsafe extern "C" fn(*mut Program) -> Status,
    log: (SizeOf, CopyOut),
    cubin: (SizeOf, CopyOut),
    ptx: (SizeOf, CopyOut),
}

/// A compiled program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// A cubin, or PTX with a final NUL for a GPU that is newer than NVRTC.
    pub bytes: Vec<u8>,
    /// The bytes of registers that were moved to memory.
    pub spilled_bytes: u32,
    /// The registers of a thread, or 0 for PTX.
    pub registers: u32,
    /// What the compiler said. The disk cache does not keep it.
    pub log: String,
}

impl Nvrtc {
    /// The first NVRTC to be found whose cubins a driver of this major version can load.
    pub fn find(driver_major: Option<u32>) -> Result<Arc<Self>> {
        static FOUND: Lock<Vec<Arc<Nvrtc>>> = Lock::new(Vec::new());

        let suits =
            |nvrtc: &Self| (OLDEST_MAJOR..=driver_major.unwrap_or(u32::MAX)).contains(&nvrtc.version.0);
        let mut found = FOUND.write();
        if let Some(nvrtc) = found.iter().find(|nvrtc| suits(nvrtc)) {
            return Ok(nvrtc.clone());
        }
        let mut passed_over = String::new();
        for path in search::candidates() {
            match exit::unless_exiting(|| Ok(Self::open(&path)))? {
                Ok(nvrtc) if suits(&nvrtc) => return Ok(found.push_mut(Arc::new(nvrtc)).clone()),
                Ok(Self { version: (major, minor), .. }) => {
                    passed_over +=
                        &format!("\n  {} is version {major}.{minor}, which does not suit", path.display());
                }
                Err(error) if path.is_absolute() => {
                    passed_over += &format!("\n  {}: {error}", path.display())
                }
                Err(_) => {}
            }
        }
        let wheel = if driver_major == Some(12) { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
        Err(Error::Device(format!(
            "no usable NVRTC was found on the loader's path, under CUDA_HOME or in a pip wheel: \
             run `pip install {wheel}`, or install the CUDA toolkit{passed_over}"
        )))
    }

    fn open(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: these are NVIDIA's libraries, and each function has the signature of nvrtc.h. They are
        // never unloaded, so the pointers stay valid.
        unsafe {
            let library = mem::ManuallyDrop::new(Library::new(path)?);
            type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status;
            type Numbers = unsafe extern "C" fn(*mut c_int) -> Status;
            let (mut major, mut minor, mut count) = (0, 0, 0);
            let version = *library.get::<Version>("nvrtcVersion")?;
            version(&mut major, &mut minor);
            // A bare name may have given a library that a host has loaded from anywhere.
            let path = search::file_with(version as *const c_void).unwrap_or_else(|| path.to_owned());
            // NVRTC opens its built-ins by bare name, which works outside the loader's path only if they
            // are already loaded.
            mem::forget(search::builtins(&path, major, minor).find_map(|file| Library::new(file).ok()));
            library.get::<Numbers>("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut archs = vec![0; count as usize];
            library.get::<Numbers>("nvrtcGetSupportedArchs")?(archs.as_mut_ptr());
            Ok(Self {
                path,
                version: (major as u32, minor as u32),
                archs: archs.into_iter().map(|arch| arch as u32).collect(),
                create: *library.get("nvrtcCreateProgram")?,
                compile: *library.get("nvrtcCompileProgram")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
                log: (*library.get("nvrtcGetProgramLogSize")?, *library.get("nvrtcGetProgramLog")?),
                cubin: (*library.get("nvrtcGetCUBINSize")?, *library.get("nvrtcGetCUBIN")?),
                ptx: (*library.get("nvrtcGetPTXSize")?, *library.get("nvrtcGetPTX")?),
            })
        }
    }

    /// The library's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The major and minor version.
    pub fn version(&self) -> (u32, u32) {
        self.version
    }

    /// The compute capability that the code for a GPU of `arch` is written for.
    pub fn arch_for(&self, arch: u32) -> Result<u32> {
        self.choose(arch).map(Arch::number)
    }

    fn choose(&self, arch: u32) -> Result<Arch> {
        let (major, minor) = self.version;
        Arch::choose(arch, &self.archs)
            .ok_or_else(|| Error::Device(format!("NVRTC {major}.{minor} does not support sm_{arch}")))
    }

    /// The options for a GPU of this compute capability.
    pub fn options(&self, arch: u32) -> Result<Vec<String>> {
        let mut options = vec![match self.choose(arch)? {
            Arch::Cubin(number) => format!("--gpu-architecture=sm_{number}"),
            Arch::Ptx(number) => format!("--gpu-architecture=compute_{number}"),
        }];
        options.extend(["--std=c++17", "--fmad=false", "--ptxas-options=-v"].map(String::from));
        if self.version >= (12, 4) {
            options.push("--minimal".into());
        }
        if self.version >= (12, 9) {
            // A hit in NVRTC's own cache would come without the report on spills.
            options.push("--no-cache".into());
        }
        Ok(options)
    }

    /// Compiles for a GPU of this compute capability. An error has the log and the source.
    pub fn compile(&self, source: &str, arch: u32) -> Result<Image> {
        exit::unless_exiting(|| self.compile_now(source, arch))
    }

    fn compile_now(&self, source: &str, arch: u32) -> Result<Image> {
        let failure =
            |what: &str| Error::Compile(format!("NVRTC failed for sm_{arch}: {what}\nThe source:\n{source}"));
        let text = CString::new(source).map_err(|_| failure("the source has a NUL"))?;
        let options: Vec<CString> = self.options(arch)?.into_iter().flat_map(CString::new).collect();
        let options: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();
        let output = if let Arch::Cubin(_) = self.choose(arch)? { self.cubin } else { self.ptx };

        // SAFETY: the strings outlive the calls, each buffer has the size that NVRTC asked for, and the
        // program is destroyed once, after its last use.
        let (status, log, bytes) = unsafe {
            let mut program = ptr::null_mut();
            let status = (self.create)(
                &mut program,
                text.as_ptr(),
                c"hotfuse.cu".as_ptr(),
                0,
                ptr::null(),
                ptr::null(),
            );
            if status != 0 {
                return Err(failure(&format!("status {status} from nvrtcCreateProgram")));
            }
            let status = (self.compile)(program, options.len() as c_int, options.as_ptr());
            let fetch = |(size_of, copy_out): (SizeOf, CopyOut)| {
                let mut size = 0;
                if size_of(program, &mut size) != 0 || size == 0 {
                    return None;
                }
                let mut bytes = vec![0_u8; size];
                (copy_out(program, bytes.as_mut_ptr().cast()) == 0).then_some(bytes)
            };
            let results = (status, fetch(self.log), (status == 0).then(|| fetch(output)).flatten());
            (self.destroy)(&mut program);
            results
        };
        let log = String::from_utf8_lossy(&log.unwrap_or_default()).trim_end_matches('\0').to_owned();
        let bytes = bytes.ok_or_else(|| failure(&format!("status {status}\n{log}")))?;
        Ok(Image {
            bytes,
            spilled_bytes: total(&log, " bytes spill stores"),
            registers: total(&log, " registers"),
            log,
        })
    }
}

/// Adds up the numbers before some words in ptxas's lines, such as `Used 32 registers` and `8 bytes spill stores`.
fn total(log: &str, words: &str) -> u32 {
    let count = |line: &str| line.split_once(words)?.0.rsplit(' ').next()?.parse::<u32>().ok();
    log.lines().filter_map(count).fold(0, u32::saturating_add)
}
