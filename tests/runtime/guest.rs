//! Living in a host's process, which forks, interrupts, exits and has small stacks.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, OnceLock};
use std::thread;

use hotfuse::{DType, DeviceId, DynFunction, ErrorKind, Expr, Spec, Target, Tensor, fuse, interruptible};
use hotfuse_ir::target::{self, Gpu};

use crate::stand_in::StandIn;
use crate::support::*;

fn on_a_small_stack(work: impl FnOnce() + Send) {
    thread::scope(|scope| {
        thread::Builder::new().stack_size(256 << 10).spawn_scoped(scope, work).unwrap().join()
    })
    .unwrap();
}

/// Programs that reach the bounds on each pass's recursion, for an input of shape `[6, 10]`.
fn deep_programs() -> [String; 6] {
    let repeated =
        |statement: &str, times| format!("_t = x\n{}y = _t", format!("{statement}\n").repeat(times));
    [
        format!("y = x{}", " * x".repeat(400)),
        format!("y = {}x{}", "abs(1 - ".repeat(100), ")".repeat(100)),
        repeated("_t = -abs(_t)", 150) + "\ndx = grad(_t, x, x)",
        repeated("_t = flip(pad(_t, [1, -1]), [0])", 100),
        repeated("_t = reshape(transpose(_t, 0, 1), [6, 10]) + x", 6),
        repeated("_t = softmax(_t, 1) - mean(_t, 1, True)", 8),
    ]
}

/// An overflow ends the child.
#[test]
fn deep_programs_work_on_a_small_stack() {
    let child = children(|_| {
        for text in deep_programs() {
            on_a_small_stack(|| {
                let (device, function) = (open(DeviceId::Cpu), program(&text));
                let data: Vec<f32> = values(60, 1).iter().map(|value| 1.0 + value / 1024.0).collect();
                let x = Tensor::from_slice(&device, &data, [6, 10]).unwrap();
                check(&function, &[&x]);
                for target in [Target::of(&device), Target::cuda(90).unwrap()] {
                    let explanation = function.explain(&target, &[x.spec()]).unwrap();
                    assert!(!explanation.to_string().is_empty() && !explanation.source().is_empty());
                }
            });
        }
    });
    log_of(child("").output());
}

#[test]
fn a_run_of_hours_is_interrupted_and_the_device_goes_on() {
    for (threads, text) in [
        (1, "y = sum(tanh(cast(arange(2 ** 40), f32) * x[0]))"),
        (3, "y = sum(sin(cast(arange(2 ** 37), f64) * x[:, None]), 1)"),
    ] {
        let device = open_with(DeviceId::Cpu, |config| config.threads = Some(threads));
        let (function, x) = (program(text), random(&device, &[8], 1));
        function.prepare(&device, &[x.spec()]).unwrap();
        for _ in 0..2 {
            let outcome = interruptible(|| true, || function.call(&args([&x])));
            assert_refused(outcome, ErrorKind::Interrupted, "interrupted");
        }
        check(&program("y = sum(x, 1)"), &[&random(&device, &[1000, 1000], 1)]);
    }
}

#[test]
fn a_long_run_that_is_not_interrupted_is_right() {
    const COUNT: i64 = 1 << 26;
    let device = open_with(DeviceId::Cpu, |config| config.threads = Some(2));
    // Each row is one long block.
    let function = program("_i = arange(2 ** 26) + x[:, None]; y = sum(_i + amax(_i, 1, True), 1)");
    let x = Tensor::from_slice(&device, &[0_i64, 1, 2, 3, 4, 5, 6, 7], [8]).unwrap();
    let sums = interruptible(|| false, || function.call(&args([&x]))).unwrap();
    let wanted = (0..8).map(|row| COUNT * (COUNT - 1) / 2 + COUNT * (COUNT - 1 + 2 * row));
    assert!(sums[0].to_vec::<i64>().unwrap().into_iter().eq(wanted));
}

#[test]
fn a_compile_is_interrupted_while_the_compiler_is_still_busy() {
    let gate = Arc::new(OnceLock::new());
    let compiler_gate = gate.clone();
    let stand_in = StandIn::new(target::Target::Gpu(Gpu::typical(90)), None, move |_| *compiler_gate.wait());
    let outcome = interruptible(|| true, || stand_in.call("y = x + 1", &[4]));
    assert!(matches!(outcome, Err(hotfuse_jit::Error::Interrupted)));
    gate.set(0).unwrap();
    stand_in.call("y = x + 1", &[4]).unwrap();
}

/// A function whose first trace waits at the barrier twice.
fn pausing(barrier: &Arc<Barrier>) -> DynFunction {
    let (barrier, is_first) = (barrier.clone(), AtomicBool::new(true));
    DynFunction::new(move |inputs| {
        if is_first.swap(false, Ordering::Relaxed) {
            barrier.wait();
            barrier.wait();
        }
        vec![inputs[0] + 1.0]
    })
}

#[test]
fn the_wait_for_another_threads_trace_is_interrupted() {
    let barrier = Arc::new(Barrier::new(2));
    let (function, x) = (pausing(&barrier), random(&open(DeviceId::Cpu), &[4], 1));
    thread::scope(|scope| {
        scope.spawn(|| check(&function, &[&x]));
        barrier.wait();
        let outcome = interruptible(|| true, || function.call(&args([&x])));
        barrier.wait();
        assert_refused(outcome, ErrorKind::Interrupted, "interrupted");
    });
}

#[test]
fn the_answer_to_an_interruption_may_call_the_same_function() {
    let gate = Arc::new(OnceLock::new());
    let compiler_gate = gate.clone();
    let stand_in = StandIn::new(target::Target::Gpu(Gpu::typical(90)), None, move |_| *compiler_gate.wait());
    let called = Cell::new(false);
    let should_stop = || {
        gate.get_or_init(|| 0);
        called.set(stand_in.call("y = x + 1", &[4]).is_ok());
        false
    };
    interruptible(should_stop, || stand_in.call("y = x + 1", &[4])).unwrap();
    assert!(called.get());
}

#[test]
fn a_body_that_calls_its_own_function_is_refused() {
    static FUNCTION: OnceLock<DynFunction> = OnceLock::new();
    static REFUSAL: OnceLock<String> = OnceLock::new();

    let device = open(DeviceId::Cpu);
    let x = random(&device, &[4], 1);
    let function = FUNCTION.get_or_init(|| {
        DynFunction::new(move |inputs| {
            let spec = Spec::tensor(DType::F32, [4]).unwrap();
            if let Err(error) = FUNCTION.get().unwrap().prepare(&device, &[spec]) {
                REFUSAL.get_or_init(|| error.to_string());
            }
            inputs.into()
        })
    });
    function.call(&args([&x])).unwrap();
    assert!(REFUSAL.get().unwrap().contains("calls itself"));
}

#[test]
fn a_closure_without_end_is_refused() {
    let x = random(&open(DeviceId::Cpu), &[4], 1);
    // One step may have any number of operands.
    let endless = fuse(|[x]| (0..u64::MAX).fold(x, |x, _| Expr::cat([x; 256], 0).narrow(0, 1, 4)));
    assert_refused(endless.call([&x]), ErrorKind::Limit, "primitive steps");
}

#[test]
fn ten_thousand_softmaxes_are_within_the_limit_on_steps() {
    let function = fuse(|[x]| (0..10_000).fold(x, |x, _| x.softmax(0, ())));
    let problem = hotfuse::internal::problem(&function, &[Spec::tensor(DType::F32, [4]).unwrap()]).unwrap();
    assert!(problem.graph.ids().len() > 50_000);
}

#[cfg(target_os = "linux")]
mod linux {
    use std::sync::atomic::AtomicU32;

    use super::*;

    /// The harness's subscriber would write under a lock of the standard library's.
    fn quietly(work: impl FnOnce()) {
        tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), work);
    }

    #[test]
    fn a_child_forked_during_a_trace_traces_for_itself() {
        let child = children(|_| {
            let barrier = Arc::new(Barrier::new(2));
            let (function, x) = (pausing(&barrier), random(&open(DeviceId::Cpu), &[4], 1));
            thread::scope(|scope| {
                scope.spawn(|| check(&function, &[&x]));
                barrier.wait();
                in_a_fork(|| drop(check(&function, &[&x])));
                barrier.wait();
            });
        });
        log_of(child("").output());
    }

    #[test]
    fn a_child_forked_during_a_compile_compiles_for_itself() {
        let child = children(|_| {
            let (barrier, is_first) = (Arc::new(Barrier::new(2)), AtomicBool::new(true));
            let compilers_barrier = barrier.clone();
            let stand_in = StandIn::new(target::Target::Gpu(Gpu::typical(90)), None, move |_| {
                if is_first.swap(false, Ordering::Relaxed) {
                    compilers_barrier.wait();
                    compilers_barrier.wait();
                }
                0
            });
            let call = || drop(stand_in.call("y = x + 1", &[4]).unwrap());
            thread::scope(|scope| {
                scope.spawn(call);
                barrier.wait();
                in_a_fork(|| in_a_fork(call));
                barrier.wait();
            });
        });
        log_of(child("").output());
    }

    #[test]
    fn a_child_forked_while_a_tensor_is_read_can_write_it() {
        let child = children(|_| {
            let (barrier, x) = (Barrier::new(2), random(&open(DeviceId::Cpu), &[4], 1));
            thread::scope(|scope| {
                scope.spawn(|| x.with_bytes(|_| (barrier.wait(), barrier.wait())).unwrap());
                barrier.wait();
                in_a_fork(|| {
                    fuse(|[x]| -x).call_into([&x], [&x]).unwrap();
                    assert!(floats(&x).into_iter().eq(values(4, 1).into_iter().map(|value| -value)));
                });
                barrier.wait();
            });
        });
        log_of(child("").output());
    }

    #[test]
    fn children_forked_at_any_moment_of_busy_threads_work() {
        let child = children(|_| {
            let device = open_with(DeviceId::Cpu, |config| {
                (config.threads, config.cache_entries) = (Some(3), Some(2))
            });
            let (rounds, done) = (AtomicU32::new(0), AtomicBool::new(false));
            let round = || {
                let constant = f64::from(rounds.fetch_add(1, Ordering::Relaxed) % 5);
                let x = Tensor::zeros(&device, DType::F32, [1 << 19]).unwrap();
                let add = fuse(move |[x]| x + constant);
                (0..4).for_each(|_| add.call_into([&x], [&x]).unwrap());
                assert_eq!(floats(&x.narrow(0, 77, 1).unwrap()), [4.0 * constant as f32]);
            };
            // Setting a subscriber takes a lock of `tracing`'s, so each thread has done that before the first fork.
            let all_quiet = Barrier::new(3);
            let keep_busy = || {
                all_quiet.wait();
                while !done.load(Ordering::Relaxed) {
                    round();
                }
            };
            thread::scope(|scope| {
                for _ in 0..2 {
                    scope.spawn(|| quietly(keep_busy));
                }
                quietly(|| {
                    all_quiet.wait();
                    (0..40).for_each(|_| in_a_fork(round));
                });
                done.store(true, Ordering::Relaxed);
            });
        });
        log_of(child("").output());
    }
}
