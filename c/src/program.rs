//! Handles to programs.

use std::ffi::{CString, c_char};

use hotfuse::DynFunction;

use crate::pointer::{Out, free, one, text};
use crate::status::{Result, c_string, guard, hotfuse_status};

/// A parsed program. It serves any device, dtypes and shapes.
pub struct hotfuse_program {
    pub(crate) function: DynFunction,
    inputs: Names,
    outputs: Names,
}

/// An array of strings for C.
struct Names {
    _texts: Vec<CString>,
    pointers: Vec<*const c_char>,
}

// SAFETY: the pointers are to the texts beside them, which never change.
unsafe impl Send for Names {}
// SAFETY: the same.
unsafe impl Sync for Names {}

impl Names {
    fn new(names: &[String]) -> Self {
        let texts: Vec<_> = names.iter().map(|name| c_string(name)).collect();
        Self { pointers: texts.iter().map(|text| text.as_ptr()).collect(), _texts: texts }
    }

    /// # Safety
    /// Each pointer must be null or writable.
    unsafe fn lend(&self, names: *mut *const *const c_char, count: *mut usize) -> Result<()> {
        // SAFETY: the caller's promise.
        let (names, count) = unsafe { (Out::new(names, "`names`")?, Out::new(count, "`count`")?) };
        names.set(self.pointers.as_ptr());
        count.set(self.pointers.len());
        Ok(())
    }
}

/// Parses a program, such as "y = relu(x * scale + b)". A mistake that depends on dtypes or shapes is found by
/// `hotfuse_call_prepare`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_program_parse(
    source: *const c_char,
    program: *mut *mut hotfuse_program,
) -> hotfuse_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (out, source) = unsafe { (Out::for_handle(program, "`program`")?, text(source, "`source`")?) };
        let function = DynFunction::parse(source)?;
        let (inputs, outputs) = (Names::new(function.input_names()), Names::new(function.output_names()));
        out.give(hotfuse_program { function, inputs, outputs });
        Ok(())
    })
}

/// Gives the inputs' names in the order that calls take them, which is that of their first reads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_program_inputs(
    program: *const hotfuse_program,
    names: *mut *const *const c_char,
    count: *mut usize,
) -> hotfuse_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { one(program, "`program`")?.inputs.lend(names, count) })
}

/// Gives the outputs' names in the order that calls take them, which is that of their first assignments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_program_outputs(
    program: *const hotfuse_program,
    names: *mut *const *const c_char,
    count: *mut usize,
) -> hotfuse_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { one(program, "`program`")?.outputs.lend(names, count) })
}

/// Frees a handle, which may be null. Calls that were prepared with it go on working.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_program_free(program: *mut hotfuse_program) -> hotfuse_status {
    guard(|| {
        // SAFETY: the header's contract.
        unsafe { free(program) };
        Ok(())
    })
}
