//! Seeded random problems, compiled every way and compared with the reference.
//!
//! `HOTFUSE_TEST_SEEDS` gives other seeds, as `FIRST..END`. A failure is shrunk before it is shown.

mod case;
mod checks;
#[cfg(feature = "cpu")]
mod cpu;
mod endings;
mod graph;
mod layout;
mod order;
mod plan;
mod puts;
mod recipe;
mod scans;
mod sizes;
mod stray;
mod views;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use hotfuse_compiler::lower::Extents;
use hotfuse_compiler::partition::{Limits, partition};
use hotfuse_compiler::schedule;
use hotfuse_ir::launch::Launch;
use hotfuse_ir::target::Target;

use self::case::Case;
use self::plan::{GPUS, Variant};
use self::recipe::Recipe;
use crate::host::Executable;
use crate::memory::Memory;
use crate::{interpret, parallel};

/// How many failures of one kind are shrunk and shown.
const SHOWN: usize = 2;

type Make = fn(&Recipe) -> Case;
type Runner = fn(&[Launch], &Target, &mut Memory) -> Result<(), String>;

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("HOTFUSE_TEST_SEEDS") else { return default };
    let ends = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    ends.expect("HOTFUSE_TEST_SEEDS must be FIRST..END")
}

/// Runs a variant. Where the order of sums shows, it must depend neither on which extents are compiled in
/// nor on alignment.
fn check(case: &Case, variant: Variant, run: Runner) -> Result<(), String> {
    let inexact_outputs = |case: &Case, variant: Variant| -> Result<_, String> {
        let launches = variant.launches(case);
        let mut memory = case.memory.with_scratch(&launches);
        run(&launches, &variant.target, &mut memory).and_then(|()| case.check(&memory)).map_err(|fault| {
            let schedules: Vec<&str> = launches.iter().map(|launch| &launch.schedule[..]).collect();
            format!("{fault}\n  under {schedules:#?}")
        })?;
        Ok(case.inexact_outputs(&memory))
    };
    let attempt = || {
        let values = inexact_outputs(case, variant)?;
        let extents = if variant.extents == Extents::Inner { Extents::None } else { Extents::Inner };
        if values.is_empty() {
            Ok(())
        } else if values != inexact_outputs(case, Variant { extents, ..variant })? {
            Err("other bits when extents are not compiled in".to_owned())
        } else if values != inexact_outputs(&case.shifted(), variant)? {
            Err("other bits at another alignment".to_owned())
        } else {
            Ok(())
        }
    };
    catch_unwind(AssertUnwindSafe(attempt)).unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("panic, {}", message.unwrap_or("with no message")))
    })
}

/// What faults with one cause are likely to share.
fn kind(fault: &str) -> String {
    fault
        .split([':', '\n'])
        .next()
        .unwrap_or(fault)
        .chars()
        .filter(|c| !c.is_ascii_digit())
        .take(40)
        .collect()
}

fn shrunk(case: &Case, make: Make, variant: Variant, run: Runner, fault: &str) -> String {
    let recipe = case.recipe.clone().shrink(|recipe| {
        let case = make(recipe);
        check(&case, variant, run).is_err_and(|other| kind(&other) == kind(fault)).then_some(case.recipe)
    });
    let case = make(&recipe);
    format!("{}\n  on {variant:?}\n{case}", check(&case, variant, run).err().as_deref().unwrap_or(fault))
}

fn explore(
    seeds: impl Iterator<Item = u64> + Send,
    make: Make,
    variants: impl Fn(u64) -> [Variant; 2] + Sync,
    run: Runner,
) {
    let failures = Mutex::new(BTreeMap::<String, Vec<u64>>::new());
    parallel::for_each(seeds, |seed| {
        let case = make(&Recipe::new(seed));
        let fault = |variant| Some((variant, check(&case, variant, run).err()?));
        if let Some((variant, fault)) = variants(seed).into_iter().find_map(fault) {
            let mut failures = failures.lock().unwrap();
            let alike = failures.entry(kind(&fault)).or_default();
            alike.push(seed);
            if alike.len() <= SHOWN {
                drop(failures);
                println!("seed {seed} fails, and is being shrunk");
                println!("seed {seed}: {}", shrunk(&case, make, variant, run, &fault));
            }
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "these seeds fail: {failures:?}");
}

#[test]
fn gpu_programs_agree_with_the_reference() {
    explore(seeds(0..80), Case::new, |seed| Variant::pair(seed, &GPUS), interpret::run);
}

#[test]
fn tensors_that_span_more_than_32_bits_are_indexed_in_64() {
    let far = |recipe: &Recipe| {
        let mut case = Case::new(recipe);
        case.memory.far = true;
        case
    };
    explore(
        seeds(500..530),
        far,
        |seed| Variant::pair(seed, &[GPUS[0], GPUS[2], plan::CPUS[0]]),
        interpret::run,
    );
}

#[cfg(feature = "cpu")]
#[test]
fn cpu_code_agrees_with_the_reference() {
    explore(seeds(1000..1080), Case::new, |seed| Variant::pair(seed, &cpu::targets()), cpu::run);
}

/// One of the tuner's schedules, and one that no rule gives.
fn tuned_and_stray(seed: u64, targets: &[Target]) -> [Variant; 2] {
    [Variant::pair(seed, targets)[seed as usize % 2], Variant::strays(seed, targets)[0]]
}

#[test]
fn gpu_programs_with_endings_agree_with_the_reference() {
    explore(seeds(6007..6036), Case::with_ending, |seed| tuned_and_stray(seed, &GPUS), interpret::run);
}

#[cfg(feature = "cpu")]
#[test]
fn cpu_code_with_endings_agrees_with_the_reference() {
    explore(seeds(7000..7040), Case::with_ending, |seed| tuned_and_stray(seed, &cpu::targets()), cpu::run);
}

#[test]
fn gpu_programs_with_a_softmax_agree_with_the_reference() {
    explore(seeds(8000..8020), Case::with_softmax, |seed| Variant::strays(seed, &GPUS), interpret::run);
}

#[cfg(feature = "cpu")]
#[test]
fn cpu_code_with_a_softmax_agrees_with_the_reference() {
    explore(seeds(9000..9015), Case::with_softmax, |seed| Variant::strays(seed, &cpu::targets()), cpu::run);
}

/// Explores the cases whose plans are for a larger outer size than they run at. Most random programs pin theirs.
fn explore_smaller_sizes(seeds: Range<u64>, targets: &[Target], run: Runner) {
    let is_cut_short = |&seed: &u64| {
        let problem = Case::with_outer_size(&Recipe::new(seed)).problem(&targets[0]);
        let kernels = partition(&problem, &schedule::limits(&targets[0])).kernels;
        kernels.iter().any(|it| it.outer_axis.is_some() && it.outer.value() > problem.graph.outer.value())
    };
    let chosen: Vec<u64> = seeds.clone().filter(is_cut_short).collect();
    assert!(chosen.len() >= seeds.count() / 8, "only {chosen:?} run at a smaller size");
    explore(chosen.into_iter(), Case::with_outer_size, |seed| tuned_and_stray(seed, targets), run);
}

#[test]
fn gpu_programs_are_right_at_a_smaller_size_than_planned() {
    explore_smaller_sizes(seeds(11_000..11_040), &GPUS, interpret::run);
}

#[cfg(feature = "cpu")]
#[test]
fn cpu_code_is_right_at_a_smaller_size_than_planned() {
    explore_smaller_sizes(seeds(12_000..12_040), &cpu::targets(), cpu::run);
}

#[test]
fn gpu_programs_with_scans_agree_with_the_reference() {
    explore(seeds(11_000..11_020), Case::with_scan, |seed| tuned_and_stray(seed, &GPUS), interpret::run);
}

#[cfg(feature = "cpu")]
#[test]
fn cpu_code_with_scans_agrees_with_the_reference() {
    // The last reduces groups of columns only after a window.
    let seeds = seeds(12_000..12_020).chain([20_113]);
    explore(seeds, Case::with_scan, |seed| tuned_and_stray(seed, &cpu::targets()), cpu::run);
}

#[test]
fn gpu_programs_with_puts_and_segments_agree_with_the_reference() {
    explore(seeds(15_000..15_020), Case::with_put, |seed| tuned_and_stray(seed, &GPUS), interpret::run);
}

#[cfg(feature = "cpu")]
#[test]
fn cpu_code_with_puts_and_segments_agrees_with_the_reference() {
    // The last overwrites an input that a second reduction reads.
    explore(
        seeds(16_000..16_030).chain([347]),
        Case::with_put,
        |seed| tuned_and_stray(seed, &cpu::targets()),
        cpu::run,
    );
}

#[test]
fn gpu_programs_whose_puts_share_a_kernel_agree_with_the_reference() {
    let seeds = seeds(19_000..19_016);
    let joins = |&seed: &u64| {
        let problem = Case::with_joined_puts(&Recipe::new(seed)).problem(&GPUS[0]);
        let kernels = partition(&problem, &schedule::limits(&GPUS[0])).kernels;
        kernels.iter().any(|it| it.scatters() && (it.stores.len() > 1 || !it.row.is_empty()))
    };
    assert!(seeds.clone().filter(joins).count() >= seeds.clone().count() / 2);
    explore(seeds, Case::with_joined_puts, |seed| tuned_and_stray(seed, &GPUS), interpret::run);
}

#[test]
fn gpu_programs_with_puts_in_turn_agree_with_the_reference() {
    // The last two have moments whose one step is dealt out over a grid of two, and whose tile overhangs a compiled-in extent.
    explore(
        seeds(17_000..17_016).chain([104, 740_072]),
        Case::with_put_in_turn,
        |seed| tuned_and_stray(seed, &GPUS),
        interpret::run,
    );
}

#[cfg(feature = "cpu")]
#[test]
fn cpu_code_with_puts_in_turn_agrees_with_the_reference() {
    let variants = |seed| tuned_and_stray(seed, &cpu::targets());
    explore(seeds(17_000..17_030), Case::with_put_in_turn, variants, cpu::run);
}

#[test]
fn gpu_programs_with_a_transpose_agree_with_the_reference() {
    static STAGED: AtomicUsize = AtomicUsize::new(0);
    let counting: Runner = |launches, target, memory| {
        STAGED.fetch_add(
            launches.iter().filter(|it| it.schedule.contains("staged")).count(),
            Ordering::Relaxed,
        );
        interpret::run(launches, target, memory)
    };
    explore(seeds(13_000..13_024), Case::with_transpose, |seed| tuned_and_stray(seed, &GPUS), counting);
    assert!(STAGED.load(Ordering::Relaxed) >= 8, "too few launches staged a tile");
}

#[cfg(feature = "cpu")]
#[test]
fn cpu_code_with_groups_of_columns_agrees_with_the_reference() {
    let (seeds, target) = (seeds(14_000..14_024), plan::CPUS[0]);
    let is_restructured = |&seed: &u64| {
        let problem = Case::with_groups(&Recipe::new(seed)).problem(&target);
        let [whole, split] = [u64::MAX, 0].map(|restructured_from| {
            partition(&problem, &Limits { restructured_from, ..schedule::limits(&target) }).kernels.len()
        });
        split > whole
    };
    assert!(seeds.clone().filter(is_restructured).count() >= seeds.clone().count() / 3);
    explore(seeds, Case::with_groups, |seed| tuned_and_stray(seed, &cpu::targets()), cpu::run);
}

#[test]
fn gpu_programs_that_reduce_rows_and_their_pieces_agree_with_the_reference() {
    let seeds = seeds(18_000..18_012);
    let nests = |&seed: &u64| {
        let problem = Case::with_pieces(&Recipe::new(seed)).problem(&GPUS[0]);
        partition(&problem, &schedule::limits(&GPUS[0])).kernels.iter().any(|kernel| {
            let mut overs = kernel.reductions().map(|(_, reduce)| reduce.over);
            overs.any(|over| over != kernel.row && over.is_within(kernel.row))
        })
    };
    assert!(seeds.clone().filter(nests).count() >= seeds.clone().count() / 2);
    explore(seeds, Case::with_pieces, |seed| tuned_and_stray(seed, &GPUS), interpret::run);
}

#[test]
fn gpu_programs_report_the_faults_that_matter_and_no_others() {
    explore(seeds(111..132), Case::with_checks, |seed| tuned_and_stray(seed, &GPUS), interpret::run);
}

#[cfg(feature = "cpu")]
#[test]
fn cpu_code_reports_the_faults_that_matter_and_no_others() {
    explore(seeds(140..150), Case::with_checks, |seed| tuned_and_stray(seed, &cpu::targets()), cpu::run);
}

#[test]
#[ignore = "needs g++"]
fn needs_cxx_a_fault_is_recorded_or_asserted_by_the_same_kernels() {
    let mut cases = (0..).map(|seed| Case::with_checks(&Recipe::new(seed)));
    let case = cases.find(|case| case.faults.is_required).unwrap();
    let launches = Variant::pair(0, &GPUS)[0].launches(&case);
    let executable = Executable::build(launches.iter().map(|launch| &launch.program));
    let [mut recording, mut asserting] = [(); 2].map(|()| case.memory.with_scratch(&launches));
    asserting.ask_for_assertions();
    executable.run(&launches, &mut recording).and_then(|()| case.check(&recording)).unwrap();
    let printed = executable.run(&launches, &mut asserting).unwrap_err();
    let expected = format!("{}: an assertion failed", recording.fault.take().unwrap());
    assert!(printed.starts_with(&expected), "{printed}");
    assert!(case.check(&recording).unwrap_err().starts_with("missed fault"));
}

#[test]
fn any_schedule_that_suits_a_gpu_is_right() {
    // The last two have aligned rows: with a tile that overhangs them, and outside a loop that does not move their start.
    explore(
        seeds(4000..4025).chain([284, 10_264]),
        Case::new,
        |seed| Variant::strays(seed, &GPUS),
        interpret::run,
    );
}

#[cfg(feature = "cpu")]
#[test]
fn any_schedule_that_suits_a_cpu_is_right() {
    // The last two try a tile on the axis that has the lanes.
    explore(
        seeds(5000..5025).chain([10_007, 10_171]),
        Case::new,
        |seed| Variant::strays(seed, &cpu::targets()),
        cpu::run,
    );
}

#[test]
fn a_launch_that_is_left_out_or_cut_short_is_noticed() {
    let careless: [Runner; 2] = [
        |launches, target, memory| interpret::run(&launches[1..], target, memory),
        |launches, target, memory| {
            let mut launches = launches.to_vec();
            launches.iter_mut().for_each(|launch| launch.program.lanes /= 2);
            interpret::run(&launches, target, memory)
        },
    ];
    let (case, [variant, _]) = (Case::new(&Recipe::new(2)), Variant::pair(2, &GPUS));
    assert_eq!(check(&case, variant, interpret::run), Ok(()));
    for run in careless {
        let fault = check(&case, variant, run).unwrap_err();
        assert!(fault.starts_with("wrong value") || fault.contains("unspecified"), "{fault}");
    }
}

/// A case, and one of its plans for a GPU.
fn gpu_plan(seed: u64, targets: &[Target]) -> (Case, Vec<Launch>) {
    let make = match seed % 10 {
        0 | 5 => Case::with_checks,
        2 => Case::with_joined_puts,
        3 => Case::with_scan,
        4 => Case::with_put_in_turn,
        6 => Case::with_pieces,
        7 => Case::with_transpose,
        9 => Case::with_put,
        _ => Case::new,
    };
    let case = make(&Recipe::new(seed));
    let launches = Variant::pair(seed, targets)[seed as usize % 2].launches(&case);
    (case, launches)
}

#[test]
#[ignore = "needs g++"]
fn needs_cxx_generated_cuda_agrees_with_the_reference() {
    let seeds: Vec<u64> = seeds(2000..2200).collect();
    parallel::for_each(seeds.chunks(50), |seeds| {
        let plans: Vec<_> = seeds.iter().map(|&seed| gpu_plan(seed, &GPUS)).collect();
        let executable =
            Executable::build(plans.iter().flat_map(|(_, launches)| launches).map(|launch| &launch.program));
        for (seed, (case, launches)) in seeds.iter().zip(plans) {
            let mut memory = case.memory.with_scratch(&launches);
            let outcome = executable.run(&launches, &mut memory).and_then(|()| case.check(&memory));
            outcome.unwrap_or_else(|fault| panic!("seed {seed}: {fault}\n{case}"));
        }
    });
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs NVRTC"]
fn needs_nvrtc_generated_cuda_compiles() {
    parallel::for_each(seeds(3000..3040), |seed| {
        let arch = [75, 80, 90, 100][seed as usize % 4];
        for launch in gpu_plan(seed, &[Target::Gpu(hotfuse_ir::target::Gpu::typical(arch))]).1 {
            crate::gpu::assert_compiles(&launch.program, arch);
        }
    });
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn needs_gpu_generated_cuda_agrees_with_the_reference() {
    parallel::for_each(seeds(2000..2200), |seed| {
        let (case, launches) = gpu_plan(seed, &[crate::gpu::target()]);
        let mut memory = case.memory.with_scratch(&launches);
        let outcome = crate::gpu::run(&launches, &mut memory).and_then(|()| case.check(&memory));
        outcome.unwrap_or_else(|fault| panic!("seed {seed}: {fault}\n{case}"));
    });
}
