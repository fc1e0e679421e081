//! The outer size: which sizes share a trace and a plan, and that sharing changes no result.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering};

use hotfuse::{DType, Device, DeviceId, ErrorKind, Expr, Spec, Target, Tensor, fuse, internal};

use crate::support::*;

on_each_device! {
    sizes_share_plans_and_keep_their_bits_whichever_comes_first,
    a_program_that_needs_its_size_is_planned_for_each,
    a_closure_is_traced_again_only_if_it_reads_the_outer_size,
    an_extent_that_equals_the_outer_size_by_chance_stays_apart,
    supplied_outputs_are_checked_and_written_at_every_size,
    a_split_reduction_merges_the_states_of_its_own_size,
    bodies_that_differ_between_sizes_share_no_plan,
}

/// Stands for the outer size in a shape.
const N: usize = usize::MAX;

type Case = (&'static str, &'static [&'static [usize]]);
/// The bounds of the sizes that a plan serves, and what they are multiples of.
type Served = (RangeInclusive<usize>, usize);

fn shapes_at(shapes: &[&[usize]], size: usize) -> Vec<Vec<usize>> {
    shapes.iter().map(|shape| shape.iter().map(|&it| if it == N { size } else { it }).collect()).collect()
}

fn inputs(device: &Device, shapes: &[&[usize]], size: usize) -> Vec<Tensor> {
    shapes_at(shapes, size).iter().zip(1..).map(|(shape, seed)| random(device, shape, seed)).collect()
}

/// Runs a program at some sizes in a random order, against the reference, and then in the reverse order on another
/// device, which must give the same bits. Returns the most plans that either made.
fn plans_for(id: DeviceId, (text, shapes): Case, sizes: impl IntoIterator<Item = usize>) -> u64 {
    let mut sizes = Vec::from_iter(sizes);
    fastrand::Rng::with_seed(text.len() as u64).shuffle(&mut sizes);
    let (function, [first, second]) = (program(text), [open(id), open(id)]);
    let bytes = |outputs: Vec<Tensor>| Vec::from_iter(outputs.iter().map(|it| it.to_bytes().unwrap()));
    let checked = |&size: &usize| bytes(check(&function, &Vec::from_iter(&inputs(&first, shapes, size))));
    let results: Vec<_> = sizes.iter().map(checked).collect();
    for (&size, result) in sizes.iter().zip(results).rev() {
        let again = bytes(function.call(&args(&inputs(&second, shapes, size))).unwrap());
        assert!(again == result, "`{text}` has other bits at {size} after other sizes");
    }
    first.counters().plans.max(second.counters().plans)
}

/// Programs that leave their outer size a symbol.
const SYMBOLIC: [Case; 19] = [
    ("y = x * 2 + 1", &[&[N]]),
    ("y = gelu(x + b)", &[&[N, 70], &[70]]),
    ("y = b * x", &[&[70], &[N, 70]]),
    ("y = softmax(x, dim=-1)", &[&[1, N, 5]]),
    ("y = softmax(x, dim=0)", &[&[N, 3]]),
    ("y = layer_norm(x, x.shape[-1:], w) / x.size(1)", &[&[N, 96], &[96]]),
    ("dx, dw = grad(rms_norm(x, [72], w), [x, w], g)", &[&[N, 72], &[72], &[N, 72]]),
    ("y = mean((x - t) ** 2)", &[&[N, 7], &[N, 7]]),
    ("m = mean(x, dim=0); v = var(x, dim=0)", &[&[N, 6]]),
    ("y = x - x.mean()", &[&[N]]),
    ("y = argmax(x).float(); z = argmin(x, dim=0).float()", &[&[N, 5]]),
    ("y = batch_norm(x, None, None, training=True)", &[&[N, 3, 4, 5]]),
    ("y = group_norm(x, 2)", &[&[N, 4, 3]]),
    ("dx = grad(avg_pool2d(x, 3, stride=2, padding=1), x, g)", &[&[N, 2, 6, 6], &[N, 2, 3, 3]]),
    ("y = cat([x[:, 2:], flip(x, [1])[..., :3]], dim=1)", &[&[N, 6]]),
    ("y = x.reshape(-1, 3).sum(dim=1)", &[&[N, 6]]),
    ("y = tril(x, -1) + ones_like(x).sum()", &[&[N, 5]]),
    ("y = x[:, None].expand(-1, 3, -1) * 2", &[&[N, 2]]),
    ("y = cross_entropy(x, t.abs().long())", &[&[N, 5], &[N]]),
];

/// The sizes that each plan serves, for the plans that these sizes would get if each came first.
fn explained(target: &Target, (text, shapes): Case, sizes: impl IntoIterator<Item = usize>) -> Vec<Served> {
    let function = program(text);
    let served = |size| {
        let specs = shapes_at(shapes, size).into_iter().map(|shape| Spec::tensor(DType::F32, shape).unwrap());
        let explanation = function.explain(target, &Vec::from_iter(specs)).unwrap();
        (explanation.outer_sizes().unwrap_or(size..=size), explanation.outer_multiple())
    };
    let mut all = Vec::from_iter(sizes.into_iter().map(served));
    all.sort_by_key(|(sizes, multiple)| (*sizes.start(), *multiple));
    all.dedup();
    all
}

/// Checks the results at some sizes, and that they take no more plans than their explanations name.
fn assert_plans_are_shared(id: DeviceId, case: Case, sizes: &[usize]) {
    let named = explained(&Target::of(&open(id)), case, sizes.to_vec());
    let plans = plans_for(id, case, sizes.to_vec());
    assert!(plans <= named.len() as u64 && named.len() < sizes.len(), "`{}`: {plans} for {named:?}", case.0);
}

fn sizes_share_plans_and_keep_their_bits_whichever_comes_first(id: DeviceId) {
    SYMBOLIC.into_iter().for_each(|case| assert_plans_are_shared(id, case, &[65, 66, 67, 77, 100, 127, 128]));
}

#[test]
fn a_few_ranges_that_do_not_overlap_cover_a_power_of_two() {
    for target in [Target::cuda(90).unwrap(), Target::of(&open(DeviceId::Cpu))] {
        for case in SYMBOLIC {
            let mut ranges = explained(&target, case, (1 << 20..2 << 20).skip(1).step_by(149_796));
            ranges.dedup_by_key(|(sizes, _)| sizes.clone());
            let are_apart = ranges.windows(2).all(|pair| pair[0].0.end() < pair[1].0.start());
            assert!(are_apart && ranges.len() <= 4, "`{}`: {ranges:?}", case.0);
        }
    }
}

fn a_program_that_needs_its_size_is_planned_for_each(id: DeviceId) {
    let cases: [Case; 11] = [
        ("y = x[:10] * 2", &[&[N, 3]]),
        ("y = x[-1] + x", &[&[N, 3]]),
        ("y = flip(x, [0])", &[&[N, 3]]),
        ("y = pad(x, [1, 2])", &[&[N]]),
        ("y = cat([x, x])", &[&[N, 3]]),
        ("y = x * len(x) + x.numel()", &[&[N, 3]]),
        ("y = x[:, None] * x", &[&[N]]),
        ("y = x.T * 2", &[&[N, 3]]),
        ("y = x.reshape(3, -1).sum(dim=0)", &[&[N, 3]]),
        ("y = avg_pool1d(x[None], 2)", &[&[N]]),
        ("y = pad((x * 2).reshape(-1, 1), [1, 1]) + (x * 2).reshape(-1, 1)[0]", &[&[N, 3]]),
    ];
    for case in cases {
        assert_eq!(plans_for(id, case, 9..=16), 8, "`{}`", case.0);
    }
}

fn a_closure_is_traced_again_only_if_it_reads_the_outer_size(id: DeviceId) {
    let traces_of = |body: fn(Expr) -> Expr, wanted: fn(usize) -> f32| {
        let (device, traces): (_, &AtomicUsize) = (open(id), Box::leak(Box::default()));
        let function = fuse(move |[x]| {
            traces.fetch_add(1, Ordering::Relaxed);
            body(x)
        });
        for size in 17..=32 {
            let [y] = function
                .call([&Tensor::from_slice(&device, &vec![1.0_f32; 2 * size], [size, 2]).unwrap()])
                .unwrap();
            assert_eq!(floats(&y), vec![wanted(size); 2 * size], "{size}");
        }
        traces.load(Ordering::Relaxed)
    };
    assert_eq!(traces_of(|x| x * (x.size(1) * x.ndim()) as f64, |_| 4.0), 1);
    assert_eq!(traces_of(|x| x * x.size(0) as f64, |size| size as f32), 16);
    assert_eq!(
        traces_of(|x| if x.shape()[0] > 20 { x } else { -x }, |size| if size > 20 { 1.0 } else { -1.0 }),
        16
    );
}

fn an_extent_that_equals_the_outer_size_by_chance_stays_apart(id: DeviceId) {
    assert_eq!(plans_for(id, ("y = x * w", &[&[N, 12], &[12]]), 9..=16), 1);
    // Only at 12 could the second input be a batch too, or the transpose have the first's shape.
    assert!(plans_for(id, ("y = x.sum(dim=0) + w.sum()", &[&[N, 3], &[12]]), 9..=16) <= 2);
    plans_for(id, ("y = x * 2; z = w + 1", &[&[N], &[16]]), 9..=16);
    plans_for(id, ("y = x.sum() + ones([16]).sum()", &[&[N]]), 9..=16);

    let (device, function) = (open(id), program("y = x + w"));
    let call =
        |size, other| function.call(&args(&[random(&device, &[size], 1), random(&device, &[other], 2)]));
    call(12, 12).unwrap();
    assert_eq!(call(13, 12).unwrap_err().kind(), ErrorKind::Shape);
    let literal = program("y = x.reshape(4, 3)");
    literal.call(&args(&[random(&device, &[12], 1)])).unwrap();
    assert_eq!(literal.call(&args(&[random(&device, &[13], 1)])).unwrap_err().kind(), ErrorKind::Shape);
}

fn supplied_outputs_are_checked_and_written_at_every_size(id: DeviceId) {
    let (device, function) = (open(id), program("y = x - amax(x, dim=0)"));
    for size in (241..=256).step_by(3) {
        for start in [0, 4, 1200] {
            let memory = random(&device, &[2400], 1);
            let [x, y] = [0, start].map(|start| memory.as_strided([size, 4], [4, 1], start).unwrap());
            let mut wanted = floats(&memory);
            wanted[start as usize..][..4 * size].copy_from_slice(&floats(&expected(&function, &[&x])[0]));
            function.call_into(&args([&x]), &args([&y])).unwrap();
            assert_eq!(floats(&memory), wanted, "{size} rows to {start}");
        }
    }
    assert_eq!(device.counters().plans, 3);
    let [x, y] = [245, 246].map(|size| random(&device, &[size, 4], 1));
    let error = function.call_into(&args([&x]), &args([&y])).unwrap_err();
    assert!(error.to_string().contains("output 0 is f32[245, 4], but f32[246, 4] was supplied"), "{error}");
}

fn a_split_reduction_merges_the_states_of_its_own_size(id: DeviceId) {
    let columns: Case =
        ("v, m = var_mean(x, dim=0); s = x.sum(); top = argmax(x, dim=0).float()", &[&[N, 16]]);
    assert_plans_are_shared(id, columns, &[4097, 4200, 5000, 8192]);
    // Here the finisher has the outer size as an axis. On a GPU, so few rows may each have a grid of their own.
    plans_for(id, ("y = x.sum(dim=1)", &[&[N, 20_000]]), [9, 13]);
}

fn bodies_that_differ_between_sizes_share_no_plan(id: DeviceId) {
    static FACTOR: AtomicUsize = AtomicUsize::new(0);
    let function = internal::fallible_function(|x| Ok(vec![x[0] * FACTOR.load(Ordering::Relaxed) as f64]));
    let device = open(id);
    for size in 17..=32 {
        FACTOR.store(2 + size % 2, Ordering::Relaxed);
        let x = Tensor::from_slice(&device, &vec![1.0_f32; size], [size]).unwrap();
        assert_eq!(floats(&function.call(&args([&x])).unwrap()[0]), vec![(2 + size % 2) as f32; size]);
    }
    assert_eq!(device.counters().plans, 2);
}

#[test]
fn an_explanation_says_which_sizes_its_plan_serves() {
    let served = |case, size| explained(&Target::cuda(90).unwrap(), case, [size]).remove(0);
    assert_eq!(served(("y = softmax(x, dim=-1)", &[&[N, 50]]), 100), (65..=128, 1));
    assert_eq!(served(("y = softmax(x, dim=-1)", &[&[N, 50]]), 8), (8..=8, 1));
    assert_eq!(served(("y = flip(x, [0])", &[&[N, 50]]), 100), (100..=100, 1));
    // A diagonal is clamped to the matrix, which compares the two.
    assert_eq!(served(("y = tril(x, -90)", &[&[N, 50]]), 100), (91..=128, 1));
    // The elements are walked as one axis, and a winner is stored for each power of two of that.
    assert_eq!(served(("y = x * 2", &[&[N, 3]]), 100), (86..=128, 1));
    // Rows of odd width are read in aligned runs, and the last needs no clipping if the tensor ends with it.
    assert_eq!(served(("y = x.sum(dim=1)", &[&[N, 1025]]), 300), (257..=512, 4));
    assert_eq!(served(("y = x.sum(dim=1)", &[&[N, 1025]]), 301), (257..=512, 1));
}

#[test]
fn scratch_memory_and_traffic_are_those_of_the_size_of_the_call() {
    let (device, function) =
        (open(DeviceId::Cpu), program("_t = tanh(avg_pool1d(x, 2)); y = avg_pool1d(_t, 5, 1)"));
    for size in [128, 65, 100] {
        let specs = [Spec::tensor(DType::F32, [size, 128]).unwrap()];
        let explanation = function.explain(&Target::of(&device), &specs).unwrap();
        assert_eq!(explanation.launches()[0].bytes_read(), size as u64 * 512);
        assert_eq!(explanation.scratch_bytes(), size as u64 * 256);
        assert_eq!(function.prepare(&device, &specs).unwrap().scratch_bytes(), size * 256);
    }
    assert_eq!(device.counters().plans, 1);
}
