//! Seeded random programs that mix views, reductions, windows and gradients, against the reference.
//!
//! `HOTFUSE_TEST_PROGRAMS` says how many to run, or gives their seeds as `FIRST..END`. They use every core.

mod forms;
mod program;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use hotfuse::Device;

use self::program::Program;

fn seeds(default_count: u64) -> Range<u64> {
    let seeds = std::env::var("HOTFUSE_TEST_PROGRAMS").unwrap_or_else(|_| default_count.to_string());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let [first, end] =
        [first, end].map(|seed| seed.parse().expect("HOTFUSE_TEST_PROGRAMS must be a count, or FIRST..END"));
    first..end
}

/// Runs programs until the count is reached, and returns the forms that they used.
fn check_programs(device: &Device, default_count: u64) -> BTreeSet<&'static str> {
    let Range { start: first, end } = seeds(default_count);
    let next = AtomicU64::new(first);
    let work = || {
        let (mut forms, mut failed) = (BTreeSet::new(), Vec::new());
        for seed in
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&seed| seed < end)
        {
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                let program = Program::new(seed);
                forms.extend(program.forms.iter().copied());
                program.check(device)
            }));
            if let Err(fault) = outcome.unwrap_or_else(|_| Err("a panic".into())) {
                println!("seed {seed}: {fault}\n");
                failed.push(seed);
            }
        }
        (forms, failed)
    };
    let (forms, failed): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).unzip()
    });
    let failed = failed.concat();
    assert!(failed.is_empty(), "{} of {} programs fail: seeds {failed:?}", failed.len(), end - first);
    forms.into_iter().flatten().collect()
}

#[cfg(feature = "cpu")]
#[test]
fn random_programs_agree_with_the_reference_on_the_cpu() {
    use forms::{ELEMENTWISE, REDUCTIONS, VIEWS, WINDOWS};

    let used = check_programs(&Device::cpu().unwrap(), 400);
    let all = [VIEWS, ELEMENTWISE, REDUCTIONS, WINDOWS].concat();
    let unused: Vec<_> = all.iter().map(|&(_, form)| form).filter(|form| !used.contains(form)).collect();
    assert!(unused.is_empty(), "the reference refused these every time: {unused:#?}");
}

#[test]
fn a_trace_holds_for_every_outer_size_that_it_claims() {
    let seeds: Vec<u64> = seeds(300).collect();
    let shared = crate::host::in_parallel(&seeds, |&seed| {
        (Program::new(seed).check_other_sizes() > 0).then_some(seed)
    });
    assert!(shared.len() > seeds.len() / 10, "only {} programs hold for more than one size", shared.len());
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn needs_gpu_random_programs_agree_with_the_reference() {
    check_programs(&Device::cuda(0).unwrap(), 200);
}
