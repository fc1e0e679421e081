//! The caches in memory: what shares a kernel, what must not, and eviction.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use hotfuse::{DType, Device, DeviceId, DynFunction, Spec, Tensor, fuse};

use crate::support::*;

on_each_device! {
    sixteen_threads_that_miss_on_one_key_compile_once,
    programs_that_differ_in_a_constant_share_no_kernel,
    calls_that_differ_in_layout_or_aliasing_share_no_wrong_kernel,
    a_new_scalar_compiles_nothing,
    batch_sizes_share_a_few_kernels,
    widths_share_kernels_and_keep_their_bits,
    only_inner_extents_end_specialization,
    eviction_frees_code_but_not_that_of_a_prepared_call,
}

fn prepare(function: &DynFunction, device: &Device, shape: [usize; 2]) {
    function.prepare(device, &[Spec::tensor(DType::F32, shape).unwrap()]).unwrap();
}

fn sixteen_threads_that_miss_on_one_key_compile_once(id: DeviceId) {
    let device = open(id);
    let traces: &AtomicUsize = Box::leak(Box::default());
    let function = fuse(move |[x]| {
        traces.fetch_add(1, Ordering::Relaxed);
        x * 3.0
    });
    let (x, start) = (random(&device, &[1000], 1), Barrier::new(16));
    let wanted: Vec<f32> = floats(&x).iter().map(|value| value * 3.0).collect();
    thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                start.wait();
                assert_eq!(floats(&function.call([&x]).unwrap()[0]), wanted);
            });
        }
    });
    let counters = device.counters();
    assert_eq!(
        (traces.load(Ordering::Relaxed), counters.plans, counters.compiled, counters.launches),
        (1, 1, 1, 16)
    );
}

fn programs_that_differ_in_a_constant_share_no_kernel(id: DeviceId) {
    let device = open(id);
    let x = Tensor::from_slice(&device, &[1.0_f32; 64], [64]).unwrap();
    for factor in [0.0, -0.0, 2.0, 2.0_f32.next_up(), 0.0, -0.0] {
        let [y] = fuse(move |[x]| x * f64::from(factor)).call([&x]).unwrap();
        assert!(floats(&y).iter().all(|value| value.to_bits() == factor.to_bits()), "{factor:?}");
    }
    assert_eq!(device.counters().compiled, 4);
}

fn calls_that_differ_in_layout_or_aliasing_share_no_wrong_kernel(id: DeviceId) {
    let device = open(id);
    let function = program("y = x * 2 + flip(x, [0])");
    // One shape throughout: the input's strides and offset, and the output's offset.
    let calls = [
        ([64, 1], 0, 5000),
        ([1, 64], 0, 5000),
        ([64, 1], 1, 5000),
        ([64, 1], 0, 5001),
        ([64, 1], 0, 0),
        ([64, 1], 0, 64),
    ];
    for (strides, from, to) in calls.into_iter().chain(calls) {
        let base = random(&device, &[10_000], 1);
        let (x, y) = (
            base.as_strided([64, 64], strides, from).unwrap(),
            base.as_strided([64, 64], [64, 1], to).unwrap(),
        );
        let wanted = expected(&function, &[&x]);
        function.call_into(&args([&x]), &args([&y])).unwrap();
        assert_eq!(floats(&y), floats(&wanted[0]), "{strides:?} from {from} to {to}");
    }
    assert!(device.counters().plans <= calls.len() as u64);
}

fn a_new_scalar_compiles_nothing(id: DeviceId) {
    let device = open(id);
    let (function, x) =
        (fuse(|[x, factor]| x * factor), Tensor::from_slice(&device, &[1.0_f32], [1]).unwrap());
    for factor in (0..1000).map(|step| step as f32 / 4.0).chain([-0.0, f32::INFINITY]) {
        assert_eq!(floats(&function.call((&x, factor)).unwrap()[0])[0].to_bits(), factor.to_bits());
    }
    assert_eq!((device.counters().plans, device.counters().compiled), (1, 1));
}

fn batch_sizes_share_a_few_kernels(id: DeviceId) {
    let (device, function) = (open(id), program("y = softmax(x, dim=-1)"));
    (1..20).chain((20..=1000).step_by(37)).for_each(|batch| prepare(&function, &device, [batch, 256]));
    assert!(device.counters().compiled <= 8, "{:?}", device.counters());
    check(&function, &[&random(&device, &[77, 256], 1)]);
}

fn widths_share_kernels_and_keep_their_bits(id: DeviceId) {
    let (device, function) = (open(id), program("y = softmax(x, dim=-1)"));
    (1..20).chain((20..=1000).step_by(13)).for_each(|width| prepare(&function, &device, [64, width]));
    assert!(device.counters().compiled <= 24, "{:?}", device.counters());
    for width in [24, 131, 512, 999] {
        let x = random(&device, &[64, width], 1);
        let specialized = program("y = softmax(x, dim=-1)").call(&args([&x])).unwrap();
        assert_eq!(
            check(&function, &[&x])[0].to_bytes().unwrap(),
            specialized[0].to_bytes().unwrap(),
            "{width}"
        );
    }
}

fn only_inner_extents_end_specialization(id: DeviceId) {
    let (device, function) = (open(id), program("y = softmax(x, dim=-1)"));
    let compiles_for = |widths: &[usize]| {
        let before = device.counters().compiled;
        widths.iter().for_each(|&width| prepare(&function, &device, [500, width]));
        device.counters().compiled - before
    };
    (490..510).for_each(|batch| prepare(&function, &device, [batch, 801]));
    assert_eq!(compiles_for(&[805, 809]), 2);
    assert_eq!(compiles_for(&[813, 817, 821]), 1);
}

fn eviction_frees_code_but_not_that_of_a_prepared_call(id: DeviceId) {
    let device = open_with(id, |config| config.cache_entries = Some(2));
    let (x, y) = (random(&device, &[100], 1), random(&device, &[100], 2));
    let function = program("y = x * x");
    let prepared = function.prepare(&device, &[x.spec()]).unwrap();
    // Their launches are still queued on a GPU when their kernels are evicted.
    let results: Vec<_> =
        (1..=40).map(|step| fuse(move |[x]| x + f64::from(step)).call([&x]).unwrap()).collect();
    for ([result], step) in results.iter().zip(1..) {
        assert_eq!(floats(result)[0], floats(&x)[0] + step as f32);
    }
    let counters = device.counters();
    assert!(counters.compiled == 41 && (32..=38).contains(&counters.unloaded), "{counters:?}");

    prepared.run(&args([&x]), &args([&y])).unwrap();
    assert_close([&y], &expected(&function, &[&x]));
    assert_eq!(device.counters().compiled, 41);
}
