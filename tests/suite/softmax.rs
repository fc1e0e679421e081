//! Softmax and its kin on rows too long to keep, whose maximum and sum come from one pass.

use hotfuse::DType::{BF16, F32, F64};
use hotfuse::{DType, DynFunction, Spec};
use hotfuse_compiler::online_softmax::merge_passes;
use hotfuse_compiler::plan::by_rules;
use hotfuse_ir::target::{Cpu, Gpu, Target};

const GPU: Target = Target::Gpu(Gpu::typical(90));

/// More than a cluster holds in its registers. The width is odd, so that the last step is masked.
const LONG: [usize; 2] = [32, 600_001];

/// The reductions that a program's kernels are lowered with.
fn reductions(program: &str, dtype: DType, shape: [usize; 2], target: Target) -> String {
    let (function, spec) = (DynFunction::parse(program).unwrap(), Spec::tensor(dtype, shape).unwrap());
    let plan = by_rules(&hotfuse::internal::problem(&function, &[spec]).unwrap(), &target);
    let kernels = plan
        .kernels
        .iter()
        .map(|planned| merge_passes(&planned.kernel, &planned.schedule, &target.capabilities()));
    let names =
        kernels.flat_map(|it| it.reductions().map(|(_, it)| it.monoid.to_string()).collect::<Vec<_>>());
    names.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_maximum_and_its_sum_are_merged_where_that_saves_a_trip_over_memory() {
    for (program, dtype, shape, wanted) in [
        ("y = softmax(x, 1)", F32, LONG, "softmax"),
        ("y = log_softmax(x * 0.5, 1)", BF16, LONG, "softmaxapprox"),
        ("y = logsumexp(x, 1)", F64, LONG, "softmax"),
        ("_e = exp(x - amax(x, 1, True)); y = _e / sum(_e, 1, True)", F32, LONG, "softmax"),
        // The row stays in registers.
        ("y = softmax(x, 1)", F32, [64, 4096], "max add"),
        // The maximum is of other values.
        ("y = sum(exp(x - amax(abs(x), 1, True)), 1)", F32, LONG, "max add"),
        // The second pass is needed anyway.
        ("_e = exp(x - amax(x, 1, True)); y = sum(_e * x, 1) / sum(_e, 1)", F32, LONG, "max add add"),
    ] {
        assert_eq!(reductions(program, dtype, shape, GPU), wanted, "{program}");
    }
    assert_eq!(reductions("y = softmax(x, 1)", F32, LONG, Target::Cpu(Cpu::typical(32))), "max add");
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn needs_gpu_long_rows_are_as_exact_as_short_ones() {
    use crate::host::{Host, run, ulp};

    const WIDTH: usize = LONG[1];
    const INF: f64 = f64::INFINITY;
    // Rows that are hard on a running maximum, as functions of the position.
    let rows: [fn(usize) -> f64; 8] = [
        |i| i as f64 * 1e-9,
        |i| i as f64 * 1e-4 - 20.0,
        |i| if i < WIDTH - 9 { -INF } else { -1000.0 - (i % 3) as f64 },
        |i| if i % 1000 == 999 { (i % 7) as f64 } else { f32::MIN.into() },
        |i| (i * 7919 % 1009) as f64 / 50.0,
        |_| -INF,
        |i| if i == 70_000 { INF } else { 1.0 },
        |i| if i == 70_000 { f64::NAN } else { -INF },
    ];
    fn pairwise_sum(terms: &[f64]) -> f64 {
        let (left, right) = terms.split_at(terms.len() / 2);
        if left.is_empty() { right[0] } else { pairwise_sum(left) + pairwise_sum(right) }
    }

    let device = hotfuse::Device::cuda(0).unwrap();
    for (dtype, ulps) in [(F32, 8.0), (F64, 8.0), (BF16, 1.0)] {
        let values = rows.iter().cycle().take(LONG[0]).flat_map(|row| (0..WIDTH).map(row));
        let x = Host::from_floats(dtype, &LONG, values);
        let [probabilities, logarithms] = ["y = softmax(x, 1)", "y = logsumexp(x, 1)"]
            .map(|program| run(&device, program, &[&x])[0].floats());
        for (number, row) in x.floats().chunks(WIDTH).enumerate() {
            let top = (0..WIDTH).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap();
            let total = |shift: f64| pairwise_sum(&row.iter().map(|x| (x - shift).exp()).collect::<Vec<_>>());
            let shift = if row[top].is_finite() { row[top] } else { 0.0 };
            let results = [
                (probabilities[number * WIDTH + top], 1.0 / total(row[top])),
                (logarithms[number], total(shift).ln() + shift),
            ];
            for (got, wanted) in results {
                let is_near = wanted.is_finite() && (got - wanted).abs() <= ulps * ulp(wanted, dtype);
                assert!(
                    is_near || got == wanted || got.is_nan() && wanted.is_nan(),
                    "row {number} in {dtype} gives {got}, not {wanted}"
                );
            }
        }
    }
}
