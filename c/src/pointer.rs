//! Checks a host's pointers as far as they can be checked, and names the one that is bad.

use std::ffi::{CStr, c_char};
use std::{ptr, slice};

use crate::status::{Result, bail};

#[inline]
fn check<T>(pointer: *const T, name: &str) -> Result<()> {
    if pointer.is_null() || !pointer.is_aligned() { refuse(pointer, name) } else { Ok(()) }
}

#[cold]
fn refuse<T>(pointer: *const T, name: &str) -> Result<()> {
    if pointer.is_null() {
        bail!(HOTFUSE_ERROR_ARGUMENT, "{name} is null");
    }
    bail!(HOTFUSE_ERROR_ARGUMENT, "{name} is not aligned to {} bytes", align_of::<T>());
}

/// # Safety
/// Unless it is null, `pointer` must be to a value that stays unchanged for `'a`.
#[inline]
pub unsafe fn one<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    check(pointer, name)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { &*pointer })
}

/// As [`one`], for a pointer that may be null.
#[inline]
pub unsafe fn optional<'a, T>(pointer: *const T, name: &str) -> Result<Option<&'a T>> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { one(pointer, name) }).transpose()
}

/// As [`one`], for `count` values. With none, the pointer is ignored.
#[inline]
pub unsafe fn many<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check(pointer, name)?;
    if count > isize::MAX as usize / size_of::<T>() {
        bail!(HOTFUSE_ERROR_ARGUMENT, "{name} cannot have {count} items");
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { slice::from_raw_parts(pointer, count) })
}

/// As [`one`], for text that ends in a zero byte.
pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    check(pointer, name)?;
    // SAFETY: the caller's promise.
    match unsafe { CStr::from_ptr(pointer) }.to_str() {
        Ok(text) => Ok(text),
        Err(error) => bail!(HOTFUSE_ERROR_ARGUMENT, "{name} is not UTF-8, from byte {}", error.valid_up_to()),
    }
}

/// Drops what a handle points to, if it is not null.
///
/// # Safety
/// It must come from [`Out::give`], and never be used again.
pub unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(handle) });
    }
}

/// A host's variable for a result. It may be uninitialised.
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    /// # Safety
    /// Unless it is null, `pointer` must stay writable while this value lives.
    pub unsafe fn new(pointer: *mut T, name: &str) -> Result<Self> {
        check(pointer, name).map(|()| Self(pointer))
    }

    pub fn set(&self, value: T) {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.write(value) }
    }
}

impl<T> Out<*mut T> {
    /// As [`new`](Self::new), for a handle. It is null until it is given, so a host may free it after a failure.
    pub unsafe fn for_handle(pointer: *mut *mut T, name: &str) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::new(pointer, name) }.inspect(|out| out.set(ptr::null_mut()))
    }

    /// Hands a value over to the host, whose threads may share it.
    pub fn give(self, value: T)
    where
        T: Send + Sync,
    {
        self.set(Box::into_raw(Box::new(value)));
    }
}
