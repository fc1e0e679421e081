//! The parts of XLA's foreign function interface (`xla/ffi/api/c_api.h`) that a handler needs.
//!
//! XLA only ever appends to its structs, so each of these is the start of one.

use std::ffi::{CString, c_char, c_void};
use std::{ptr, slice};

use hotfuse::DType;

/// The version that these are laid out as. XLA also takes a handler of an earlier version than its own.
const VERSION: [i32; 2] = [0, 3];
const METADATA_EXTENSION: i32 = 1;
const STRING_ATTRIBUTE: i32 = 4;
const COMMAND_BUFFER_COMPATIBLE: u32 = 1;
const INVALID_ARGUMENT: i32 = 3;

/// An `XLA_FFI_Error`, which only XLA looks into.
pub type Status = *mut c_void;

/// What most structs start with.
#[repr(C)]
struct Header {
    size: usize,
    extension: *const Extension,
}

impl Header {
    fn of<T>() -> Self {
        Self { size: size_of::<T>(), extension: ptr::null() }
    }
}

#[repr(C)]
struct Extension {
    size: usize,
    kind: i32,
    next: *const Extension,
    /// Only an extension of that kind has this.
    metadata: *mut Metadata,
}

#[repr(C)]
struct Version {
    header: Header,
    numbers: [i32; 2],
}

#[repr(C)]
struct Metadata {
    size: usize,
    version: Version,
    traits: u32,
}

#[repr(C)]
struct NewError {
    header: Header,
    message: *const c_char,
    code: i32,
}

/// The arguments of a function that tells one thing about a run.
#[repr(C)]
struct Question<T> {
    header: Header,
    context: *mut c_void,
    answer: T,
}

type Ask<T> = unsafe extern "C" fn(*mut Question<T>) -> Status;

#[repr(C)]
struct Api {
    header: Header,
    version: Version,
    internal: usize,
    create_error: unsafe extern "C" fn(*mut NewError) -> Status,
    unused_before_stream: [usize; 3],
    get_stream: Ask<*mut c_void>,
    unused_before_ordinal: [usize; 12],
    get_device_ordinal: Ask<i32>,
}

/// An operand or a result.
#[repr(C)]
pub struct Buffer {
    header: Header,
    dtype: i32,
    pub data: *mut u8,
    rank: i64,
    extents: *const i64,
}

/// Buffers are the only kind of operand and of result.
#[repr(C)]
struct Buffers {
    header: Header,
    count: i64,
    kinds: *const i32,
    items: *const *const Buffer,
}

#[repr(C)]
struct Bytes {
    start: *const u8,
    len: usize,
}

#[repr(C)]
struct Attributes {
    header: Header,
    count: i64,
    kinds: *const i32,
    names: *const *const Bytes,
    values: *const *const c_void,
}

/// One call of a handler. Only XLA makes one, and all that it points to lasts as long as the call.
#[repr(C)]
pub struct CallFrame {
    header: Header,
    api: *const Api,
    context: *mut c_void,
    stage: i32,
    operands: Buffers,
    results: Buffers,
    attributes: Attributes,
}

/// # Safety
/// Unless `count` is 0, that many items must lie at `start` for `'a`.
unsafe fn items<'a, T>(start: *const T, count: i64) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count > 0 { unsafe { slice::from_raw_parts(start, count as usize) } } else { &[] }
}

impl CallFrame {
    /// Describes the handler, if that is all that XLA asks for. Nothing else of such a frame may be used.
    pub fn describe_handler(&self) -> bool {
        let extension = self.header.extension;
        // SAFETY: every extension starts with its kind, and this kind points to metadata for us to fill in.
        unsafe {
            if extension.is_null() || (*extension).kind != METADATA_EXTENSION {
                return false;
            }
            let metadata = (*extension).metadata;
            (*metadata).version = Version { header: Header::of::<Version>(), numbers: VERSION };
            (*metadata).traits = COMMAND_BUFFER_COMPATIBLE;
        }
        true
    }

    pub fn operands(&self) -> &[&Buffer] {
        // SAFETY: the frame's own list, in which no pointer is null.
        unsafe { items(self.operands.items.cast(), self.operands.count) }
    }

    pub fn results(&self) -> &[&Buffer] {
        // SAFETY: likewise.
        unsafe { items(self.results.items.cast(), self.results.count) }
    }

    /// The string attribute of this name.
    pub fn text(&self, name: &str) -> Option<&[u8]> {
        let Attributes { count, kinds, names, values, .. } = self.attributes;
        // SAFETY: the three lists have `count` items, and the value of a string is its bytes.
        unsafe {
            let bytes = |span: *const Bytes| items((*span).start, (*span).len as i64);
            let number = items(names, count).iter().position(|&each| bytes(each) == name.as_bytes())?;
            (*kinds.add(number) == STRING_ATTRIBUTE).then(|| bytes((*values.add(number)).cast()))
        }
    }

    /// The ordinal of the GPU that the call is for, and the stream that it goes to.
    pub fn gpu(&self) -> Result<(usize, *mut c_void), Status> {
        // SAFETY: each function is given the struct that it takes, with this call's context.
        unsafe {
            let ordinal = self.ask((*self.api).get_device_ordinal, 0)?;
            Ok((ordinal as usize, self.ask((*self.api).get_stream, ptr::null_mut())?))
        }
    }

    unsafe fn ask<T>(&self, function: Ask<T>, answer: T) -> Result<T, Status> {
        let mut question = Question { header: Header::of::<Question<T>>(), context: self.context, answer };
        // SAFETY: the caller's promise.
        let status = unsafe { function(&mut question) };
        if status.is_null() { Ok(question.answer) } else { Err(status) }
    }

    /// A status for the handler to return.
    pub fn error(&self, message: &str) -> Status {
        let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
        let mut error =
            NewError { header: Header::of::<NewError>(), message: message.as_ptr(), code: INVALID_ARGUMENT };
        // SAFETY: XLA copies the message.
        unsafe { ((*self.api).create_error)(&mut error) }
    }
}

impl Buffer {
    pub fn shape(&self) -> &[i64] {
        // SAFETY: a buffer has an extent for each axis.
        unsafe { items(self.extents, self.rank) }
    }

    pub fn dtype(&self) -> Option<DType> {
        use DType::*;

        Some(match self.dtype {
            code @ 1..=12 => [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64][code as usize - 1],
            16 => BF16,
            19 => F8E5M2,
            20 => F8E4M3,
            33 => F8E8M0,
            _ => return None,
        })
    }
}
