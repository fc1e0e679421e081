//! The error that every fallible call returns.

use std::fmt;
use std::panic::Location;

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Its [`Display`](fmt::Display) form is a whole message for a person.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    location: Option<&'static Location<'static>>,
}

/// The class of an [`Error`], for programs that react to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A program's text does not parse.
    Syntax,
    /// A name is not known.
    Name,
    /// Shapes do not fit together, or an axis or index is out of range.
    Shape,
    /// An operation does not take this dtype.
    DType,
    /// An argument is missing, of the wrong type or out of range.
    Argument,
    /// The request makes sense, but hotfuse does not do it.
    Unsupported,
    /// A limit on axes, elements, windows or program size was passed.
    Limit,
    /// A setting has a bad value.
    Config,
    /// A device is missing or has failed.
    Device,
    /// A kernel could not be compiled.
    Compile,
    /// Host or device memory ran out.
    OutOfMemory,
    /// The caller stopped the call, through [`interruptible`](crate::interruptible).
    Interrupted,
    /// A file could not be read or written.
    Io,
    /// A tensor holds a value that its operation does not take, such as a class that is out of range.
    Data,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), location: None }))
    }

    /// Puts `subject` and a colon before the message.
    pub(crate) fn about(mut self, subject: impl fmt::Display) -> Self {
        self.0.message = format!("{subject}: {}", self.0.message);
        self
    }

    pub(crate) fn at(mut self, location: &'static Location<'static>) -> Self {
        self.0.location = Some(location);
        self
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The line of Rust that built a faulty expression.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.location
    }
}

/// An error for a fallible function's body to return.
pub fn error(kind: ErrorKind, message: &str) -> Error {
    Error::new(kind, message)
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.location {
            Some(location) => write!(f, "{location}: {}", self.0.message),
            None => f.write_str(&self.0.message),
        }
    }
}

// `main` and `unwrap` print this form, so it keeps the message's line breaks.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({:?})", self.0.kind)
    }
}

impl std::error::Error for Error {}

/// Returns an error of this kind, with a formatted message.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)))
    };
}

/// Returns an error of this kind unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        match $condition {
            true => {}
            false => $crate::error::bail!($kind, $($message)+),
        }
    };
}

pub(crate) use {bail, ensure};
