//! Where a GPU's kernels report faults: pinned memory of the host, which it reads without waiting for them.

use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};

use hotfuse_ir::fault::{Check, Fault};

use super::driver::{Context, check};
use super::sys;
use crate::Result;
use crate::backend::OnFault;
use crate::sync::lock;

/// `Faults` in `fault.cuh`.
#[repr(C)]
struct Record {
    state: AtomicU32,
    asserts: u32,
    value: u64,
    bound: u64,
    format: [u8; 232],
}

const _: () = assert!(Check::LONGEST_FORMAT < 232);

const FREE: u32 = 0;
const FILLED: u32 = 2;

/// The addresses of two records: one that is read, and then one that makes kernels assert.
struct Mapping {
    host: usize,
    device: u64,
}

/// A device's records. They are never freed, since a captured graph may outlive the device.
#[derive(Default)]
pub(super) struct Faults {
    mapping: OnceLock<Mapping>,
    changing: Mutex<()>,
}

impl Faults {
    /// Makes the records, unless they exist. A device that runs no check never needs them.
    pub fn prepare(&self, context: Context) -> Result<()> {
        let _changing = lock(&self.changing);
        if self.mapping.get().is_some() {
            return Ok(());
        }
        let _entered = context.enter_relaxed()?;
        let (mut host, mut device) = (ptr::null_mut(), 0);
        // SAFETY: the context is current, and the new memory is aligned and has room for two records.
        unsafe {
            let status =
                sys::cuMemHostAlloc(&mut host, 2 * size_of::<Record>(), sys::CU_MEMHOSTALLOC_DEVICEMAP);
            check(status, "allocate the record of faults")?;
            check(sys::cuMemHostGetDevicePointer_v2(&mut device, host, 0), "map the record of faults")?;
            let records = host.cast::<Record>();
            records.write_bytes(0, 2);
            (*records.add(1)).asserts = 1;
        }
        self.mapping.get_or_init(|| Mapping { host: host.expose_provenance(), device });
        Ok(())
    }

    /// The address that a kernel with checks is given.
    pub fn address(&self, on_fault: OnFault) -> u64 {
        match (self.mapping.get(), on_fault) {
            (Some(mapping), OnFault::Report) => mapping.device,
            (Some(mapping), OnFault::Assert) => mapping.device + size_of::<Record>() as u64,
            (None, _) | (_, OnFault::Ignore) => 0,
        }
    }

    /// The fault that has been reported, if there is one. That frees the record for the next.
    pub fn take(&self) -> Option<Fault> {
        let record = self.mapping.get()?.host as *const Record;
        let _changing = lock(&self.changing);
        // SAFETY: the record is never freed, and no kernel writes to it while it is filled.
        unsafe {
            if (*record).state.load(Ordering::Acquire) != FILLED {
                return None;
            }
            let format = (&raw const (*record).format).read_volatile();
            let [value, bound] =
                [&raw const (*record).value, &raw const (*record).bound].map(|at| at.read_volatile());
            (*record).state.store(FREE, Ordering::Release);
            let format = CStr::from_bytes_until_nul(&format).unwrap_or_default().to_string_lossy();
            Some(Fault::new(&format, value, bound))
        }
    }
}
