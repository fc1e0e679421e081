//! The C interface of hotfuse: a thin layer over prepared calls.
//!
//! `include/hotfuse.h` is generated from these files, so their comments on public items are written for a reader
//! of C. After a change, `HOTFUSE_WRITE_HEADER=1 cargo test -p hotfuse-c header` writes it again.

// Items have the names that they have in C.
#![allow(non_camel_case_types)]
// One contract holds for the pointers of every function, and stands at the top of the header.
#![allow(clippy::missing_safety_doc)]

mod argument;
mod call;
mod device;
mod dlpack;
mod layout;
mod library;
mod options;
mod pointer;
mod program;
mod status;
mod stencil;
mod version;

pub use argument::*;
pub use call::*;
pub use device::*;
pub use dlpack::{DLDataType, DLDevice, DLTensor};
pub use library::*;
pub use options::*;
pub use program::*;
pub use status::*;
pub use version::*;
