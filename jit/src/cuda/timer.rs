//! Device time, from replays of a CUDA graph, which leaves the host's cost out.

use std::ptr;
use std::time::Duration;

use super::driver::{Context, OwnedStream, check};
use super::sys;
use crate::Result;
use crate::backend::{Stream, Timed};

const WARM_UPS: usize = 3;
const REPLAYS: usize = 15;

/// Calls a driver function on a handle when dropped.
struct Owned<T: Copy>(T, unsafe fn(T) -> sys::CUresult);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: each is made with its own destructor, and the context is current until all are dropped.
        unsafe { self.1(self.0) };
    }
}

/// Captures one call on each set in a graph, and returns the median replay's time for a call.
pub(super) fn time(context: Context, sets: usize, call: &mut Timed<'_>) -> Result<Duration> {
    let _entered = context.enter_relaxed()?;
    let stream = OwnedStream::new(context)?;
    let raw = stream.raw();
    // SAFETY: the context is current, the stream is ours alone, and each handle outlives its uses.
    unsafe {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        check(sys::cuStreamBeginCapture_v2(raw, mode), "begin a capture")?;
        let captured = (0..sets).try_for_each(|set| call(set, Stream::Timer(raw as usize)));
        let mut graph = ptr::null_mut();
        let ended = check(sys::cuStreamEndCapture(raw, &mut graph), "end a capture");
        let _graph = ended.is_ok().then(|| Owned(graph, sys::cuGraphDestroy));
        captured.and(ended)?;

        let mut replay = ptr::null_mut();
        check(sys::cuGraphInstantiateWithFlags(&mut replay, graph, 0), "instantiate a graph")?;
        let _replay = Owned(replay, sys::cuGraphExecDestroy);
        let mut events = Vec::new();
        for _ in 0..WARM_UPS + REPLAYS {
            let mut event = ptr::null_mut();
            check(sys::cuEventCreate(&mut event, 0), "make an event")?;
            events.push(Owned(event, sys::cuEventDestroy_v2));
        }
        let queued = events.iter().try_for_each(|event| {
            check(sys::cuGraphLaunch(replay, raw), "replay a graph")?;
            check(sys::cuEventRecord(event.0, raw), "record an event")
        });
        // The caller's buffers and kernels must be idle on return, whatever has failed.
        stream.synchronize().and(queued)?;

        let mut times = Vec::new();
        for pair in events[WARM_UPS - 1..].windows(2) {
            let mut milliseconds = 0.0;
            check(sys::cuEventElapsedTime(&mut milliseconds, pair[0].0, pair[1].0), "time a replay")?;
            times.push(milliseconds);
        }
        times.sort_by(f32::total_cmp);
        Ok(Duration::from_secs_f64(f64::from(times[REPLAYS / 2].max(0.0)) / 1e3 / sets as f64))
    }
}
