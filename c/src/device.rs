//! Handles to devices.

use std::ffi::{CString, c_char};

use hotfuse::{Device, DeviceId};

use crate::dlpack::DLDevice;
use crate::pointer::{Out, free, one, text};
use crate::status::{bail, c_string, guard, hotfuse_status};

/// Where kernels run. All handles to one device share its caches and its threads.
pub struct hotfuse_device {
    pub(crate) device: Device,
    model: CString,
}

/// Opens "cpu", "cuda", "cuda:N", "reference", which is a slow interpreter, or "auto", which is what
/// `HOTFUSE_DEVICE` names, else the first GPU that works, else the CPU. The settings are the environment's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_device_open(
    name: *const c_char,
    device: *mut *mut hotfuse_device,
) -> hotfuse_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (out, name) = unsafe { (Out::for_handle(device, "`device`")?, text(name, "`name`")?) };
        let device = match name.parse()? {
            DeviceId::Auto => Device::auto(),
            DeviceId::Cpu => Device::cpu(),
            DeviceId::Cuda(ordinal) => Device::cuda(ordinal),
            DeviceId::Reference => Device::reference(),
            other => bail!(HOTFUSE_ERROR_UNSUPPORTED, "the C interface cannot open {other}"),
        }?;
        out.give(hotfuse_device { model: c_string(device.name()), device });
        Ok(())
    })
}

/// Gives what a tensor on this device has in its `device` field.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_device_dlpack(
    device: *const hotfuse_device,
    dlpack: *mut DLDevice,
) -> hotfuse_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (handle, out) = unsafe { (one(device, "`device`")?, Out::new(dlpack, "`dlpack`")?) };
        out.set(DLDevice::of(handle.device.id()));
        Ok(())
    })
}

/// Gives the model's name, such as "NVIDIA H100".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_device_model(
    device: *const hotfuse_device,
    model: *mut *const c_char,
) -> hotfuse_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (handle, out) = unsafe { (one(device, "`device`")?, Out::new(model, "`model`")?) };
        out.set(handle.model.as_ptr());
        Ok(())
    })
}

/// Makes the later random draws that name no `key` repeatable. On a GPU every draw must name one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_device_seed(device: *const hotfuse_device, seed: u64) -> hotfuse_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { one(device, "`device`") }.map(|handle| handle.device.manual_seed(seed)))
}

/// Returns `HOTFUSE_ERROR_DATA`, once, if a finished run with `HOTFUSE_FAULT_REPORT` met a fault on this GPU. It
/// does not wait, so synchronise the stream first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_device_take_fault(device: *const hotfuse_device) -> hotfuse_status {
    // SAFETY: the header's contract.
    guard(|| Ok(unsafe { one(device, "`device`") }?.device.take_fault()?))
}

/// Frees a handle, which may be null. Calls that were prepared with it go on working.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_device_free(device: *mut hotfuse_device) -> hotfuse_status {
    guard(|| {
        // SAFETY: the header's contract.
        unsafe { free(device) };
        Ok(())
    })
}
