//! Prepared calls.

use std::ptr;

use hotfuse::{DType, DeviceId, ErrorKind, PrepareOptions, RunOptions, Scalar, Spec, Tensor};

use crate::counting::ALLOCATIONS;
use crate::support::*;

on_each_device! {
    a_run_allocates_nothing,
    a_run_checks_alignment_and_overlap_again,
    declared_outputs_need_no_second_plan,
    the_callers_scratch_is_checked_and_used,
    outputs_can_be_row_major_whatever_the_inputs,
    a_backward_pass_has_the_draws_of_its_key,
}

fn a_run_allocates_nothing(id: DeviceId) {
    let device = open(id);
    let (x, y) = (random(&device, &[30, 30], 1), random(&device, &[30, 30], 2));
    let function = program("y = transpose(x, 0, 1) * s");
    let specs = [x.spec(), Spec::scalar(DType::F32)];
    let apart = function.prepare(&device, &specs).unwrap();
    let in_place = function.prepare_with(&device, &specs, &PrepareOptions::new().in_place(0, 0)).unwrap();
    assert!(in_place.scratch_bytes() > 0);
    let run = || {
        apart.run(&[(&x).into(), 2.0.into()], &[(&y).into()]).unwrap();
        in_place.run(&[(&y).into(), 0.5.into()], &[(&y).into()]).unwrap();
        // SAFETY: both tensors are as prepared, and only this thread and the device's own stream use them.
        unsafe { apart.run_raw(&[y.as_ptr()], &[Scalar::Float(1.0)], &[x.as_ptr()], &RunOptions::new()) }
            .unwrap();
    };
    run();
    let before = ALLOCATIONS.get();
    (0..3).for_each(|_| run());
    assert_eq!(ALLOCATIONS.get(), before);
    assert_eq!(floats(&x), values(900, 1));
    assert!(ALLOCATIONS.get() > before);
}

fn outputs_can_be_row_major_whatever_the_inputs(id: DeviceId) {
    let (device, function) = (open(id), program("y = x + 1; z = x * 2"));
    let columns = [Spec::tensor(DType::F32, [3, 5]).unwrap().with_strides([1, 3]).unwrap()];
    let strides = |options: PrepareOptions| {
        let prepared = function.prepare_with(&device, &columns, &options).unwrap();
        [0, 1].map(|output| prepared.outputs()[output].strides().to_vec())
    };
    assert_eq!(strides(PrepareOptions::new()), [[1, 3], [1, 3]]);
    assert_eq!(strides(PrepareOptions::new().row_major()), [[5, 1], [5, 1]]);
    assert_eq!(strides(PrepareOptions::new().row_major().in_place(0, 0)), [[1, 3], [5, 1]]);
}

fn a_backward_pass_has_the_draws_of_its_key(id: DeviceId) {
    let (device, forward) = (open(id), program("y = dropout(x, 0.5)"));
    let (ones, result) =
        (Tensor::from_slice(&device, &[1.0_f32; 99], [99]).unwrap(), random(&device, &[99], 1));
    let run = |function: &hotfuse::DynFunction, inputs: usize, key: u64| {
        let prepared = function.prepare(&device, &vec![ones.spec(); inputs]).unwrap();
        assert!(prepared.takes_key());
        let (inputs, options) = (vec![ones.as_ptr().cast_const(); inputs], RunOptions::new().key(key));
        // SAFETY: the tensors are as prepared, and only this thread and the device's own stream use them.
        unsafe { prepared.run_raw(&inputs, &[], &[result.as_ptr()], &options) }.unwrap();
        floats(&result)
    };
    let key = device.next_key();
    assert_eq!(run(&forward.backward(&[0], &[0]), 2, key), run(&forward, 1, key));
    assert_ne!(run(&forward, 1, device.next_key()), run(&forward, 1, key));

    for (outputs, inputs, words) in [([1], [0], "no output 1"), ([0], [1], "no input 1")] {
        let error =
            forward.backward(&outputs, &inputs).prepare(&device, &[ones.spec(), ones.spec()]).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

fn a_run_checks_alignment_and_overlap_again(id: DeviceId) {
    let device = open(id);
    let function = program("y = flip(x, [0]) + 1");
    let prepared = function.prepare(&device, &[Spec::tensor(DType::F32, [4096]).unwrap()]).unwrap();
    for (from, to) in [(0, 5000), (1, 5002), (0, 0), (0, 8), (0, 5000)] {
        let base = random(&device, &[10_000], 1);
        let [x, y] = [from, to].map(|start| base.narrow(0, start, 4096).unwrap());
        let wanted = expected(&function, &[&x]);
        prepared.run(&args([&x]), &args([&y])).unwrap();
        assert_eq!(floats(&y), floats(&wanted[0]), "from {from} to {to}");
    }
}

fn declared_outputs_need_no_second_plan(id: DeviceId) {
    let device = open(id);
    let function = program("y = s * x; z = x + 1");
    let (x, z) = (random(&device, &[8, 16], 1), random(&device, &[16, 8], 2).permute([1, 0]).unwrap());
    let options = PrepareOptions::new().in_place(0, 1).output(1, z.spec());
    let prepared = function.prepare_with(&device, &[Spec::scalar(DType::I64), x.spec()], &options).unwrap();
    assert_eq!(
        (prepared.outputs(), prepared.launches(), prepared.scratch_bytes()),
        (&[x.spec(), z.spec()][..], 1, 0)
    );

    prepared.run(&[3.into(), (&x).into()], &args([&x, &z])).unwrap();
    assert!(floats(&x).into_iter().eq(values(128, 1).iter().map(|value| value * 3.0)));
    assert!(floats(&z).into_iter().eq(values(128, 1).iter().map(|value| value + 1.0)));
    assert_eq!(device.counters().plans, 1);
}

fn the_callers_scratch_is_checked_and_used(id: DeviceId) {
    let device = open(id);
    let (x, y) = (random(&device, &[1 << 20], 1), random(&device, &[], 1));
    let prepared = program("y = sum(x)").prepare(&device, &[x.spec()]).unwrap();
    let bytes = prepared.scratch_bytes();
    let scratch = Tensor::zeros(&device, DType::U8, [bytes + 4]).unwrap();
    let run = |offset: usize, bytes: usize| {
        let options = RunOptions::new().scratch(scratch.as_ptr().wrapping_add(offset), bytes);
        // SAFETY: the tensors are as prepared, and the scratch has these bytes.
        unsafe { prepared.run_raw(&[x.as_ptr()], &[], &[y.as_ptr()], &options) }
    };
    assert_refused(run(0, bytes - 1), ErrorKind::Argument, "bytes of scratch");
    assert_refused(run(4, bytes), ErrorKind::Argument, "256 bytes");
    run(0, bytes).unwrap();
    assert_eq!(floats(&y), [floats(&x).iter().sum::<f32>()]);
    assert!(scratch.to_bytes().unwrap().iter().any(|&byte| byte != 0));
}

#[test]
fn a_run_refuses_what_was_not_prepared() {
    let device = open(DeviceId::Cpu);
    let (x, function) = (random(&device, &[4, 4], 1), program("y = x * s; z = -x"));
    let specs = [x.spec(), Spec::scalar(DType::F64)];
    let prepared = function.prepare(&device, &specs).unwrap();
    let (y, z, transposed) =
        (random(&device, &[4, 4], 1), random(&device, &[4, 4], 1), x.permute([1, 0]).unwrap());
    let refused = |result, words| assert_refused(result, ErrorKind::Argument, words);
    refused(prepared.run(&[(&transposed).into(), 1.0.into()], &args([&y, &z])), "with strides [1, 4]");
    refused(prepared.run(&[(&x).into(), 1.into()], &args([&y, &z])), "but is a scalar of i64");
    refused(prepared.run(&[(&x).into(), 1.0.into()], &args([&y])), "2 outputs");

    let run = |input: *const u8, scalars: &[Scalar]| {
        // SAFETY: each of these runs is refused before it touches memory.
        unsafe { prepared.run_raw(&[input], scalars, &[y.as_ptr(), z.as_ptr()], &RunOptions::new()) }
    };
    refused(run(ptr::null(), &[Scalar::Float(1.0)]), "null");
    refused(run(x.as_ptr().wrapping_add(2), &[Scalar::Float(1.0)]), "not aligned for f32");
    refused(run(x.as_ptr(), &[]), "tensors, scalars and outputs");
    assert_refused(run(x.as_ptr(), &[Scalar::Int(1)]), ErrorKind::DType, "prepared as f64");

    let prepare = |options: PrepareOptions| function.prepare_with(&device, &specs, &options).map(drop);
    refused(prepare(PrepareOptions::new().in_place(0, 1)), "run-time scalar");
    refused(prepare(PrepareOptions::new().in_place(0, 2)), "input 2");
    refused(prepare(PrepareOptions::new().in_place(2, 0)), "the function has 2");
    refused(prepare(PrepareOptions::new().in_place(0, 0).in_place(1, 0)), "same input");
}
