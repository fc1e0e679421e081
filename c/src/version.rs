//! The version of the interface. The build script and `scripts/c-install` read it too.

/// It changes when a host that was built for an earlier header could no longer use the library.
pub const HOTFUSE_INTERFACE_MAJOR: u32 = 1;
/// It grows when the interface gains something.
pub const HOTFUSE_INTERFACE_MINOR: u32 = 0;
