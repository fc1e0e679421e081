//! Stopping a long compile, or a long run on the CPU.

/// Runs `work`, and lets `should_stop` end the calls that it makes on this thread.
///
/// While such a call plans, compiles, waits for another thread's compile or runs on the CPU, `should_stop` is
/// called on this thread about every 50 ms, and never in the first 50 ms. Once it returns true, the call fails
/// with [`ErrorKind::Interrupted`](crate::ErrorKind::Interrupted). Nothing writes to the call's tensors after
/// it has returned, and the same call can be made again.
///
/// An interrupted compile has written nothing. After an interrupted run, the elements of the supplied outputs
/// are unspecified, those written in place included, and all other memory is unchanged.
///
/// ```
/// use std::sync::atomic::{AtomicBool, Ordering};
///
/// // A signal's handler or another thread sets it.
/// static CANCELLED: AtomicBool = AtomicBool::new(false);
///
/// let x = hotfuse::Tensor::from_slice(&hotfuse::Device::auto()?, &[1.0_f32, 2.0], [2])?;
/// let square = hotfuse::fuse(|[x]| x * x);
/// let [y] = hotfuse::interruptible(|| CANCELLED.load(Ordering::Relaxed), || square.call([&x]))?;
/// assert_eq!(y.to_vec::<f32>()?, [1.0, 4.0]);
/// # Ok::<(), hotfuse::Error>(())
/// ```
#[inline]
pub fn interruptible<R>(should_stop: impl Fn() -> bool, work: impl FnOnce() -> R) -> R {
    hotfuse_jit::sync::interrupt::watch(&should_stop, work)
}
