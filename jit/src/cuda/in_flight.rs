//! Which modules may still be running on callers' streams.
//!
//! Waiting for the whole context would invalidate a capture on any stream, and a caller's stream may be
//! destroyed once its call returns. So an event is recorded during a call, and asked about later. One after
//! every run would slow small calls, so a stream gets one after each of its first few runs, which covers
//! short-lived streams, and from then on only when a sweep has asked for it.

use std::ptr;

use rustc_hash::{FxHashMap, FxHashSet};

use super::driver::check;
use super::sys::{self, CUevent_flags, CUresult};
use crate::Result;

/// The runs of a new stream that are each followed by an event.
const FIRST_RUNS: u32 = 16;
/// With no miss to cause a sweep, there is one whenever this many more streams have appeared.
const STREAMS_A_SWEEP: usize = 64;

/// The launches on callers' streams that are not known to have finished.
#[derive(Default)]
pub(super) struct InFlight {
    /// By the stream's id, which unlike its handle is never reused, nor shared by threads.
    streams: FxHashMap<u64, Trail>,
    new_streams: usize,
}

/// The handles of the modules that one stream has launched.
struct Trail {
    event: Event,
    before_event: FxHashSet<usize>,
    after_event: FxHashSet<usize>,
    /// How many of the next runs the event is to follow.
    events_wanted: u32,
}

impl InFlight {
    /// Notes that these modules were just launched on a stream. After an error, they are not noted.
    ///
    /// # Safety
    /// The context must be current, and the stream one of its own that is not being captured.
    pub unsafe fn note(&mut self, stream: sys::CUstream, modules: impl Iterator<Item = usize>) -> Result<()> {
        let mut id = 0;
        // SAFETY: the caller's promise.
        check(unsafe { sys::cuStreamGetId(stream, &mut id) }, "identify the stream")?;
        let trail = match self.streams.get_mut(&id) {
            Some(trail) => trail,
            None => {
                // SAFETY: the caller's promise.
                let event = unsafe { Event::new() }?;
                let (before_event, after_event) = Default::default();
                self.new_streams += 1;
                let trail = Trail { event, before_event, after_event, events_wanted: FIRST_RUNS };
                self.streams.entry(id).or_insert(trail)
            }
        };
        modules.for_each(|module| _ = trail.after_event.insert(module));
        if trail.events_wanted > 0 {
            // SAFETY: the caller's promise, and the event is alive.
            check(unsafe { sys::cuEventRecord(trail.event.raw(), stream) }, "record an event")?;
            trail.before_event.extend(trail.after_event.drain());
            trail.events_wanted -= 1;
        }
        Ok(())
    }

    /// Whether so many streams have appeared that it is time for a sweep.
    pub fn is_crowded(&self) -> bool {
        self.new_streams >= STREAMS_A_SWEEP
    }

    /// Forgets the launches that have finished, and asks for an event after the others. It waits for nothing.
    ///
    /// # Safety
    /// The context must be current, in the relaxed mode of capture.
    pub unsafe fn sweep(&mut self) {
        self.new_streams = 0;
        self.streams.retain(|_, trail| {
            // SAFETY: the caller's promise, and the event is alive.
            if unsafe { sys::cuEventQuery(trail.event.raw()) } != CUresult::CUDA_SUCCESS {
                return true;
            }
            trail.before_event.clear();
            trail.events_wanted = trail.events_wanted.max(1);
            !trail.after_event.is_empty()
        });
    }

    /// The modules that may be running.
    pub fn modules(&self) -> FxHashSet<usize> {
        self.streams
            .values()
            .flat_map(|trail| trail.before_event.union(&trail.after_event))
            .copied()
            .collect()
    }
}

/// An event that keeps no time.
pub(super) struct Event(usize);

impl Event {
    /// # Safety
    /// A context must be current.
    pub unsafe fn new() -> Result<Self> {
        let mut event = ptr::null_mut();
        // SAFETY: the caller's promise, and the pointer is to a local.
        let status = unsafe { sys::cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DISABLE_TIMING.0) };
        check(status, "make an event").map(|()| Self(event as usize))
    }

    pub fn raw(&self) -> sys::CUevent {
        self.0 as sys::CUevent
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once. The driver frees one that is still queued after it has occurred.
        unsafe { sys::cuEventDestroy_v2(self.raw()) };
    }
}
