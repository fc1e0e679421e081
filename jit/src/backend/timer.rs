//! Measuring calls on a device, for the tuner and the benchmarks.

use std::time::{Duration, Instant};

use super::executor::Stream;
use crate::Result;

/// Runs one call on the set of buffers of this number, on this stream.
pub type Timed<'a> = dyn FnMut(usize, Stream) -> Result<()> + 'a;

/// Keeps time. The provided methods use the host's clock.
pub trait Timer {
    /// How many sets of buffers to time a call of `bytes` on.
    fn timing_sets(&self, _bytes: usize) -> usize {
        1
    }

    /// The time of one call: on the host, the best of several after a warm-up.
    fn time(&self, sets: usize, call: &mut Timed<'_>) -> Result<Duration> {
        const LEAST_CALLS: usize = 5;
        const MOST_CALLS: usize = 2000;
        // As long as the benchmarks give each peer.
        const ENOUGH: Duration = Duration::from_millis(200);

        (0..sets).try_for_each(|set| call(set, Stream::Own))?;
        let (began, mut best) = (Instant::now(), Duration::MAX);
        for round in 0..MOST_CALLS {
            if round >= LEAST_CALLS && began.elapsed() > ENOUGH {
                break;
            }
            let start = Instant::now();
            call(round % sets, Stream::Own)?;
            best = best.min(start.elapsed());
        }
        Ok(best)
    }

    /// The time of a plain copy that moves `bytes`, half read and half written.
    fn copy_time(&self, bytes: usize) -> Result<Duration>;
}
