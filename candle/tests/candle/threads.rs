//! Writes in place, beside threads that use the same tensors.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::support::*;

/// Fails where `work` would hang.
fn without_deadlock(work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let (sender, outcome) = mpsc::channel();
    thread::spawn(move || sender.send(work()));
    let outcome = outcome.recv_timeout(Duration::from_secs(60));
    assert!(!matches!(outcome, Err(RecvTimeoutError::Timeout)), "the threads have deadlocked");
    outcome.expect("a thread has panicked")
}

/// These are on the CPU, since candle gives each thread its own stream of a GPU, and does not order them.
fn pair() -> Result<[Tensor; 2]> {
    Ok([Tensor::zeros(64, DType::F32, &Device::Cpu)?, Tensor::zeros(64, DType::F32, &Device::Cpu)?])
}

#[test]
fn a_write_gives_way_to_an_operation_that_has_locked_one_of_its_tensors() -> Result<()> {
    without_deadlock(|| {
        let (step, [a, b]) = (fuse(|[a, b]| [a + 1, b + 1]), pair()?);
        let write = || step.call_into(&[&a, &b], &[&a, &b]);
        write()?;
        for (first, second, before) in [(&a, &b, 1.0), (&b, &a, 2.0)] {
            thread::scope(|scope| {
                // This thread is as one of candle's operations, between its first argument and its second.
                let locked = first.storage_and_layout();
                let writer = scope.spawn(write);
                thread::sleep(Duration::from_millis(100));
                assert_eq!(floats(second), [before; 64]);
                drop(locked);
                writer.join().unwrap()
            })?;
        }
        assert_eq!([floats(&a), floats(&b)], [[3.0; 64]; 2]);
        Ok(())
    })
}

#[test]
fn writes_are_whole_and_none_is_lost_among_readers_in_either_order() -> Result<()> {
    const STEPS: u32 = 300;

    without_deadlock(|| {
        let (step, [a, b]) = (fuse(|[a, b]| [a + 1, b + 1]), pair()?);
        let (difference, done) = (fuse(|[a, b, again]| a - b + (a - again)), AtomicBool::new(false));
        let write = || (0..STEPS).try_for_each(|_| step.call_into(&[&a, &b], &[&a, &b]));
        let read = |x: &Tensor, y: &Tensor| -> Result<()> {
            while !done.load(Ordering::Relaxed) {
                assert_eq!(floats(&(x - y)?), [0.0; 64]);
                assert_eq!(floats(&difference.call([x, y, x])?[0]), [0.0; 64]);
            }
            Ok(())
        };
        thread::scope(|scope| {
            let readers = [scope.spawn(|| read(&a, &b)), scope.spawn(|| read(&b, &a))];
            let written = [scope.spawn(write), scope.spawn(write)].map(|writer| writer.join());
            done.store(true, Ordering::Relaxed);
            written.into_iter().chain(readers.map(|reader| reader.join())).try_for_each(|it| it.unwrap())
        })?;
        assert_eq!([floats(&a), floats(&b)], [[f64::from(2 * STEPS); 64]; 2]);
        Ok(())
    })
}
