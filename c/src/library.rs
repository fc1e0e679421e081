//! What a host can ask of the library itself.

use crate::pointer::Out;
use crate::status::{guard, hotfuse_status};
use crate::version::{HOTFUSE_INTERFACE_MAJOR, HOTFUSE_INTERFACE_MINOR};

/// Gives the version of the interface that the library has. It suits this header if `major` equals
/// `HOTFUSE_INTERFACE_MAJOR` and `minor` is at least `HOTFUSE_INTERFACE_MINOR`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_interface_version(major: *mut u32, minor: *mut u32) -> hotfuse_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (major, minor) = unsafe { (Out::new(major, "`major`")?, Out::new(minor, "`minor`")?) };
        major.set(HOTFUSE_INTERFACE_MAJOR);
        minor.set(HOTFUSE_INTERFACE_MINOR);
        Ok(())
    })
}
