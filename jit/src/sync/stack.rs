//! How much of the calling thread's stack is left.

use std::ops::Range;
use std::ptr;

/// Twice what parsing or planning takes in a debug build, at the limits on nesting and on a kernel's size.
const ROOM: usize = 3 << 19;

thread_local! {
    static STACK: Range<usize> = bounds().unwrap_or_default();
}

/// Whether there is room here for the passes that recurse. On a coroutine's stack, nothing can tell.
pub(crate) fn has_room() -> bool {
    let local = 0_u8;
    let here = ptr::from_ref(&local).addr();
    STACK.with(|stack| stack.contains(&here) && here - stack.start >= ROOM)
}

#[cfg(target_os = "linux")]
fn bounds() -> Option<Range<usize>> {
    let mut attributes = std::mem::MaybeUninit::uninit();
    let (mut start, mut bytes) = (ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only once the first call has filled them in.
    let status = unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return None;
        }
        let status = libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut bytes);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        status
    };
    (status == 0).then(|| start.addr()..start.addr() + bytes)
}

#[cfg(not(target_os = "linux"))]
fn bounds() -> Option<Range<usize>> {
    None
}
