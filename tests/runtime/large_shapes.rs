//! Schedules for tensors that are too large for any test to run: each must be one that its device can launch.

use hotfuse::{DType, Spec, internal};
use hotfuse_compiler::partition::partition;
use hotfuse_compiler::schedule;
use hotfuse_ir::target::{Cpu, Gpu, Target};

use crate::support::program;

const TARGETS: [Target; 4] = [
    Target::Gpu(Gpu::typical(75)),
    Target::Gpu(Gpu::typical(80)),
    Target::Gpu(Gpu::typical(90)),
    Target::Cpu(Cpu::typical(32)),
];

/// `A` and `B` stand for lists of axes.
const PROGRAMS: [&str; 12] = [
    "y = amax(x, dim=A)",
    "v, m = var_mean(x, dim=A)",
    "y = x - mean(x, A, True)",
    "y = x - mean(x, A, True); z = sum(y * x, dim=B)",
    "a = sum(x, dim=A); b = sum(x * x, dim=B)",
    "y = x * 2; s = sum(y, dim=A)",
    "y = flip(x, A) + x",
    "y = (x - mean(x, A, True)) * rsqrt(var(x, A, keepdim=True))",
    "y = x + sum(x, A, True) * amax(x, B, True)",
    "y = amin(cumsum(x, 0), dim=A)",
    "y = cumsum(x, -1); s = sum(y, dim=B)",
    "y = cumsum(x - mean(x, A, True), 0)",
];

fn assert_schedules_suit(text: &str, spec: Spec) {
    let problem = internal::problem(&program(text), std::slice::from_ref(&spec)).unwrap();
    for target in TARGETS {
        for kernel in partition(&problem, &schedule::limits(&target)).kernels {
            let mut schedules = schedule::candidates(&kernel, &target, schedule::CANDIDATES);
            schedules.extend(schedule::step_down(&kernel, &schedules[0], 0, &target));
            for schedule in schedules {
                assert!(
                    schedule.suits(&kernel, &target),
                    "`{text}` on {spec} gets `{schedule}` on {target:?}"
                );
            }
        }
    }
}

/// Up to 2^35 elements, dense in any order of axes.
fn random_spec(rng: &mut fastrand::Rng) -> Spec {
    const EXTENTS: [usize; 20] =
        [2, 2, 3, 4, 5, 8, 12, 16, 17, 49, 64, 100, 256, 513, 1024, 5003, 16_384, 50_257, 1 << 20, 1 << 24];

    let (mut shape, mut count) = (Vec::new(), 1);
    for _ in 0..rng.usize(1..6) {
        let fitting = EXTENTS.partition_point(|extent| extent * count <= 1 << 35).max(1);
        let among = if rng.bool() { fitting } else { rng.usize(1..=fitting) };
        count *= *shape.push_mut(EXTENTS[rng.usize(..among)]);
    }
    rng.shuffle(&mut shape);
    let mut order: Vec<usize> = (0..shape.len()).rev().collect();
    if rng.u8(..3) == 0 {
        rng.shuffle(&mut order);
    }
    let (mut strides, mut stride) = (vec![0; shape.len()], 1);
    for axis in order {
        strides[axis] = stride;
        stride *= shape[axis] as isize;
    }
    let dtype = rng.choice([DType::F32, DType::BF16, DType::F64]).unwrap();
    Spec::tensor(dtype, shape).unwrap().with_strides(strides).unwrap()
}

#[test]
fn a_long_reduction_in_short_lines_fits_a_block() {
    assert_schedules_suit("y = amax(x, dim=[0, 2])", Spec::tensor(DType::F32, [100_000, 16, 2]).unwrap());
}

#[test]
fn every_candidate_for_a_random_shape_suits_its_device() {
    std::thread::scope(|scope| [0..200, 200..400].map(|seeds| _ = scope.spawn(|| try_shapes(seeds))));
}

fn try_shapes(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let spec = random_spec(&mut rng);
        let mut text = rng.choice(PROGRAMS).unwrap().to_owned();
        for name in ["A", "B"] {
            let (rank, sure) = (spec.shape().len(), rng.usize(..spec.shape().len()));
            let axes: Vec<usize> = (0..rank).filter(|&axis| axis == sure || rng.bool()).collect();
            text = text.replace(name, &format!("{axes:?}"));
        }
        assert_schedules_suit(&text, spec);
    }
}
