//! Memory that holds machine code. It is never writable and executable at once.

use std::io;

use memmap2::{Mmap, MmapMut};

/// Copies `code` into pages of its own, which are unmapped when the result is dropped.
pub fn map(code: &[u8]) -> io::Result<Mmap> {
    let mut pages = MmapMut::map_anon(code.len())?;
    pages.copy_from_slice(code);
    let pages = pages.make_exec()?;
    #[cfg(not(target_arch = "x86_64"))]
    flush_instruction_cache(&pages);
    Ok(pages)
}

#[cfg(not(target_arch = "x86_64"))]
fn flush_instruction_cache(code: &[u8]) {
    unsafe extern "C" {
        #[cfg(target_vendor = "apple")]
        fn sys_icache_invalidate(start: *const u8, len: usize);
        #[cfg(not(target_vendor = "apple"))]
        fn __clear_cache(start: *const u8, end: *const u8);
    }
    // SAFETY: the range is mapped, and neither function changes its contents.
    unsafe {
        #[cfg(target_vendor = "apple")]
        sys_icache_invalidate(code.as_ptr(), code.len());
        #[cfg(not(target_vendor = "apple"))]
        __clear_cache(code.as_ptr(), code.as_ptr_range().end);
    }
}
