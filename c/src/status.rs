//! Turns errors and panics into a status, and keeps the message for the thread to fetch.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};

use hotfuse::ErrorKind;

/// How a function ended. Later versions may add failures.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum hotfuse_status {
    /// It succeeded.
    HOTFUSE_OK = 0,
    /// A program's text does not parse.
    HOTFUSE_ERROR_SYNTAX = 1,
    /// A name in a program is not known.
    HOTFUSE_ERROR_NAME = 2,
    /// Shapes do not fit together, or a rank, an extent, an axis or an index is out of range.
    HOTFUSE_ERROR_SHAPE = 3,
    /// A dtype is not supported, or an operation does not take it.
    HOTFUSE_ERROR_DTYPE = 4,
    /// An argument is null, out of range, on another device or not as prepared.
    HOTFUSE_ERROR_ARGUMENT = 5,
    /// The request makes sense, but hotfuse does not do it.
    HOTFUSE_ERROR_UNSUPPORTED = 6,
    /// A limit on axes, elements, windows or program size was passed.
    HOTFUSE_ERROR_LIMIT = 7,
    /// A device's name or a setting in the environment has a bad value.
    HOTFUSE_ERROR_CONFIG = 8,
    /// A device is missing or has failed.
    HOTFUSE_ERROR_DEVICE = 9,
    /// A kernel could not be compiled.
    HOTFUSE_ERROR_COMPILE = 10,
    /// Host or device memory ran out.
    HOTFUSE_ERROR_OUT_OF_MEMORY = 11,
    /// A file could not be read or written.
    HOTFUSE_ERROR_IO = 12,
    /// A tensor holds a value that its operation does not take, such as a class that is out of range.
    HOTFUSE_ERROR_DATA = 13,
    /// hotfuse has a bug.
    HOTFUSE_ERROR_INTERNAL = 14,
}

/// Why a function failed. It is boxed so that a success is returned in registers.
pub(crate) struct Failure(Box<(hotfuse_status, String)>);

pub(crate) type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    #[cold]
    pub fn new(status: hotfuse_status, message: String) -> Self {
        Self(Box::new((status, message)))
    }

    /// Puts `subject` and a colon before the message.
    #[cold]
    pub fn about(self, subject: impl Display) -> Self {
        let (status, message) = *self.0;
        Self::new(status, format!("{subject}: {message}"))
    }
}

impl From<hotfuse::Error> for Failure {
    fn from(error: hotfuse::Error) -> Self {
        use hotfuse_status::*;

        let status = match error.kind() {
            ErrorKind::Syntax => HOTFUSE_ERROR_SYNTAX,
            ErrorKind::Name => HOTFUSE_ERROR_NAME,
            ErrorKind::Shape => HOTFUSE_ERROR_SHAPE,
            ErrorKind::DType => HOTFUSE_ERROR_DTYPE,
            ErrorKind::Argument => HOTFUSE_ERROR_ARGUMENT,
            ErrorKind::Unsupported => HOTFUSE_ERROR_UNSUPPORTED,
            ErrorKind::Limit => HOTFUSE_ERROR_LIMIT,
            ErrorKind::Config => HOTFUSE_ERROR_CONFIG,
            ErrorKind::Device => HOTFUSE_ERROR_DEVICE,
            ErrorKind::Compile => HOTFUSE_ERROR_COMPILE,
            ErrorKind::OutOfMemory => HOTFUSE_ERROR_OUT_OF_MEMORY,
            ErrorKind::Io => HOTFUSE_ERROR_IO,
            ErrorKind::Data => HOTFUSE_ERROR_DATA,
            // Nothing here can be interrupted.
            _ => HOTFUSE_ERROR_INTERNAL,
        };
        Self::new(status, error.to_string())
    }
}

/// Returns a failure of this status, with a formatted message.
macro_rules! bail {
    ($status:ident, $($message:tt)+) => {
        return Err($crate::status::Failure::new($crate::status::hotfuse_status::$status, format!($($message)+)))
    };
}

pub(crate) use bail;

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// Runs the body of an exported function, which must not unwind into its host.
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> hotfuse_status {
    let failure = match panic::catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return hotfuse_status::HOTFUSE_OK,
        Ok(Err(failure)) => failure,
        Err(payload) => {
            let formatted = payload.downcast_ref::<String>().map(String::as_str);
            let cause = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            Failure::new(hotfuse_status::HOTFUSE_ERROR_INTERNAL, format!("hotfuse has a bug: {cause}"))
        }
    };
    let (status, message) = *failure.0;
    // A host may call from a destructor that runs after this thread's message is gone. It still gets the status.
    _ = MESSAGE.try_with(|last| last.replace(c_string(&message)));
    status
}

/// The same text for C, with any zero byte spelt out.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Returns the message of this thread's latest failure, in UTF-8, or "" if there was none. It is valid until the
/// thread's next failure or its end.
#[unsafe(no_mangle)]
pub extern "C" fn hotfuse_last_error() -> *const c_char {
    MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        // SAFETY: the message is copied before this thread's next failure.
        let message = || unsafe { CStr::from_ptr(hotfuse_last_error()) }.to_owned();
        assert_eq!(guard(|| panic!("plain")), hotfuse_status::HOTFUSE_ERROR_INTERNAL);
        assert_eq!(message(), c"hotfuse has a bug: plain");
        assert_eq!(guard(|| panic::panic_any("a\0b".to_owned())), hotfuse_status::HOTFUSE_ERROR_INTERNAL);
        assert_eq!(message(), c"hotfuse has a bug: a\\0b");
    }
}
