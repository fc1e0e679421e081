//! Calls on tensors: layouts, supplied outputs, overlap, threads and refusals.

use std::thread;

use hotfuse::{
    DType, Device, DeviceId, DynFunction, ErrorKind, Function, Prepared, Spec, Target, Tensor, fuse,
};

use crate::support::*;

on_each_device! {
    inputs_are_read_where_they_lie,
    outputs_take_the_order_of_their_input,
    supplied_outputs_keep_their_gaps,
    an_output_may_be_an_input_even_where_that_would_race,
    any_other_overlap_gives_the_values_of_none,
    outputs_may_interleave_but_not_overlap,
    empty_tensors_launch_nothing,
    threads_that_write_one_tensor_take_turns,
    running_out_of_memory_is_an_error_and_the_next_call_works,
}

fn inputs_are_read_where_they_lie(id: DeviceId) {
    let device = open(id);
    let function = program("y = x * 2 + 1; s = sum(x, dim=1)");
    let base = random(&device, &[2000], 1);
    let layouts = [([40, 1], 0), ([40, 1], 1), ([1, 24], 0), ([-40, -1], 1999), ([0, 1], 2), ([81, 2], 3)];
    for (strides, offset) in layouts {
        check(&function, &[&base.as_strided([24, 40], strides, offset).unwrap()]);
    }
}

fn outputs_take_the_order_of_their_input(id: DeviceId) {
    let channels_last = random(&open(id), &[2, 6, 8, 3], 1).permute([0, 3, 1, 2]).unwrap();
    let outputs = check(&program("y = -x; p = avg_pool2d(x, 2); s = sum(x, dim=0)"), &[&channels_last]);
    let strides: Vec<&[isize]> = outputs.iter().map(Tensor::strides).collect();
    assert_eq!(strides, [&[144, 1, 24, 3][..], &[36, 1, 12, 3], &[48, 8, 1]]);
}

fn supplied_outputs_keep_their_gaps(id: DeviceId) {
    let device = open(id);
    let (x, whole) =
        (random(&device, &[5, 21], 1), Tensor::from_slice(&device, &[9.0_f32; 300], [300]).unwrap());
    fuse(|[x]| x * 2.0).call_into([&x], [&whole.as_strided([5, 21], [-50, 2], 203).unwrap()]).unwrap();
    let mut wanted = [9.0; 300];
    for (index, value) in floats(&x).iter().enumerate() {
        wanted[203 - index / 21 * 50 + index % 21 * 2] = value * 2.0;
    }
    assert_eq!(floats(&whole), wanted);
}

fn an_output_may_be_an_input_even_where_that_would_race(id: DeviceId) {
    let device = open(id);
    for text in
        ["y = x * 2", "y = flip(x, [0, 1])", "y = x + transpose(x, 0, 1)", "y = x - x[0]", "y = x - sum(x)"]
    {
        let (function, x) = (program(text), random(&device, &[300, 300], 1));
        let wanted = expected(&function, &[&x]);
        function.call_into(&args([&x]), &args([&x])).unwrap();
        assert_eq!(floats(&x), floats(&wanted[0]), "{text}");
    }
    let (a, b) = (random(&device, &[1000], 1), random(&device, &[1000], 2));
    fuse(|[a, b]| [a, b]).call_into([&a, &b], [&b, &a]).unwrap();
    assert_eq!((floats(&a), floats(&b)), (values(1000, 2), values(1000, 1)));
}

fn any_other_overlap_gives_the_values_of_none(id: DeviceId) {
    let device = open(id);
    let function = program("y = a * 2 + b");
    // The stride and the offset of the two inputs and the output.
    for layouts in [
        [(1, 0), (1, 0), (1, 4)],
        [(1, 4), (1, 0), (1, 4)],
        [(1, 0), (1, 0), (1, 0)],
        [(1, 0), (0, 7), (-1, 4999)],
    ] {
        let base = random(&device, &[5004], 1);
        let [a, b, y] = layouts.map(|(stride, offset)| base.as_strided([5000], [stride], offset).unwrap());
        let wanted = expected(&function, &[&a, &b]);
        function.call_into(&args([&a, &b]), &args([&y])).unwrap();
        assert_eq!(floats(&y), floats(&wanted[0]), "{layouts:?}");
    }
}

fn outputs_may_interleave_but_not_overlap(id: DeviceId) {
    let device = open(id);
    let function = program("a = x + 1; b = x - 1");
    let (x, both) = (random(&device, &[7, 5], 1), Tensor::zeros(&device, DType::F32, [7, 10]).unwrap());
    let [left, middle, right] = [0, 4, 5].map(|start| both.narrow(1, start, 5).unwrap());
    let into = |outputs: [&Tensor; 2]| function.call_into(&args([&x]), &args(outputs));

    assert_refused(into([&left, &middle]), ErrorKind::Argument, "outputs 0 and 1 overlap");
    let repeated = left.narrow(0, 0, 1).unwrap().broadcast_to([7, 5]).unwrap();
    assert_refused(into([&repeated, &right]), ErrorKind::Argument, "may overlap each other");
    assert_eq!(floats(&both), [0.0; 70]);

    into([&left, &right]).unwrap();
    assert_close([&left, &right], &expected(&function, &[&x]));
}

fn empty_tensors_launch_nothing(id: DeviceId) {
    let device = open(id);
    let x = Tensor::zeros(&device, DType::F32, [0, 3]).unwrap();
    assert_eq!(check(&program("y = x + 1"), &[&x])[0].shape(), [0, 3]);
    assert_eq!(device.counters().launches, 0);
    assert_eq!(floats(&check(&program("y = sum(x, dim=0)"), &[&x])[0]), [0.0; 3]);
}

fn threads_that_write_one_tensor_take_turns(id: DeviceId) {
    let device = open(id);
    let step = fuse(|[a, b]| [a + 1.0, b + 1.0]);
    let [a, b] = [(); 2].map(|()| Tensor::zeros(&device, DType::F32, [20_000]).unwrap());
    thread::scope(|scope| {
        // Opposite orders would deadlock if locks were taken in the order of the arguments.
        for pair in [[&a, &b], [&b, &a], [&a, &b], [&b, &a]] {
            let step = &step;
            scope.spawn(move || (0..200).for_each(|_| step.call_into(pair, pair).unwrap()));
        }
        for _ in 0..20 {
            let seen = floats(&a);
            assert!(seen.iter().all(|&value| value == seen[0]), "a read saw half a write");
        }
    });
    assert!(floats(&a).into_iter().chain(floats(&b)).all(|value| value == 800.0));
}

fn running_out_of_memory_is_an_error_and_the_next_call_works(id: DeviceId) {
    let device = open(id);
    let (function, x) = (program("y = x + 1"), random(&device, &[64], 1));
    let vast = x.broadcast_to([1 << 34, 64]).unwrap();
    assert_refused(function.call(&args([&vast])), ErrorKind::OutOfMemory, "4398046511104 bytes");
    assert_refused(Tensor::zeros(&device, DType::F64, [1 << 40]), ErrorKind::OutOfMemory, "memory");
    assert_refused(vast.to_vec::<f32>(), ErrorKind::OutOfMemory, "host memory");
    check(&function, &[&x]);
}

#[test]
fn arguments_that_do_not_fit_are_refused_by_name() {
    let device = open(DeviceId::Cpu);
    let (x, function) = (random(&device, &[4], 1), program("y = x + z"));
    let into = |outputs: &[hotfuse::Arg<'_>]| function.call_into(&args([&x, &x]), outputs);
    assert_refused(function.call(&args([&x])), ErrorKind::Argument, "2 inputs (x, z)");
    assert_refused(into(&[]), ErrorKind::Argument, "0 outputs were supplied");
    assert_refused(into(&args([&x, &x])), ErrorKind::Argument, "2 outputs were supplied");
    assert_refused(into(&[1.0.into()]), ErrorKind::Argument, "output 0 is a number");
    assert_refused(into(&args([&random(&device, &[5], 1)])), ErrorKind::Argument, "is f32[4], but f32[5]");
    let integers = Tensor::zeros(&device, DType::I32, [4]).unwrap();
    assert_refused(into(&args([&integers])), ErrorKind::Argument, "is f32[4], but i32[4]");
    for (other, words) in
        [(DeviceId::Reference, "input 1 is on reference"), (DeviceId::Cpu, "another device")]
    {
        let elsewhere = random(&open(other), &[4], 1);
        assert_refused(function.call(&args([&x, &elsewhere])), ErrorKind::Argument, words);
    }
}

#[test]
fn no_view_reaches_outside_its_memory() {
    let device = Device::reference().unwrap();
    let x = random(&device, &[3, 4], 1);
    for (shape, strides, offset) in
        [([3, 4], [4, 1], 1), ([3, 4], [4, 1], -1), ([3, 4], [-4, 1], 7), ([1, 1], [0, 0], isize::MAX)]
    {
        assert_refused(x.as_strided(shape, strides, offset), ErrorKind::Shape, "memory that has 12");
    }
    assert_refused(x.as_strided([3, 3], [isize::MAX, isize::MIN], 0), ErrorKind::Limit, "2^40");
    assert_refused(x.as_strided([usize::MAX, 2], [0, 0], 0), ErrorKind::Limit, "2^40");
    assert_refused(x.as_strided([1; 9], [1; 9], 0), ErrorKind::Limit, "9 axes");
    assert_refused(x.as_strided([3, 4], [1], 0), ErrorKind::Argument, "1 strides");
    assert_refused(x.narrow(1, usize::MAX, 2), ErrorKind::Shape, "axis 1");
    assert_refused(x.permute([0, 0]), ErrorKind::Shape, "not an order");
    assert_refused(x.reshape([13]), ErrorKind::Shape, "13 elements");
    assert_refused(x.permute([1, 0]).unwrap().reshape([12]), ErrorKind::Shape, "not row-major");
    assert_refused(x.broadcast_to([6, 4]), ErrorKind::Shape, "does not broadcast");
    assert_refused(x.to_vec::<f64>(), ErrorKind::DType, "f32 as f64");
    assert_refused(Tensor::from_bytes(&device, DType::F32, &[0; 7], [2]), ErrorKind::Shape, "8 bytes");
}

#[test]
fn any_byte_but_zero_reads_as_true() {
    let mask = Tensor::from_bytes(&open(DeviceId::Cpu), DType::Bool, &[0, 1, 2, 255], [4]).unwrap();
    assert_eq!(mask.to_bytes().unwrap(), [0, 1, 1, 1]);
    assert_eq!(mask.to_vec::<bool>().unwrap(), [false, true, true, true]);
}

/// Any other byte in a caller's `bool` would be undefined behaviour.
#[test]
fn kernels_store_only_zero_and_one_as_bools() {
    let device = open(DeviceId::Cpu);
    let mask = Tensor::from_bytes(&device, DType::Bool, &Vec::from_iter(0..=254), [15, 17]).unwrap();
    for text in [
        "y = m",
        "y = flip(m, [1])",
        "y = transpose(m, 0, 1)",
        "y = where(m, m, m)",
        "y = amax(m, dim=0)",
        "y = m[3, 3]",
    ] {
        let y = program(text).call(&args([&mask])).unwrap().remove(0);
        assert_eq!(y.with_bytes(|bytes| bytes.iter().copied().max()).unwrap(), Some(1), "{text}");
    }
}

#[test]
fn a_function_with_no_tensor_runs_where_it_is_bound() {
    let device = open(DeviceId::Cpu);
    let outputs = program("y = arange(3) * n").on(&device).call(&[2.into()]).unwrap();
    assert_eq!((outputs[0].device(), outputs[0].to_vec::<i64>().unwrap()), (&device, vec![0, 2, 4]));
}

#[test]
fn explaining_compiles_and_allocates_nothing() {
    let device = open(DeviceId::Cpu);
    let terabytes = [Spec::tensor(DType::F32, [1 << 24, 1 << 14]).unwrap()];
    for target in [Target::of(&device), Target::cuda(90).unwrap()] {
        let explanation = program("y = relu(x)").explain(&target, &terabytes).unwrap();
        let [launch] = explanation.launches() else { panic!("{explanation}") };
        assert_eq!((launch.bytes_read(), launch.bytes_written()), (1 << 40, 1 << 40));
        assert_eq!(launch.operations(), ["relu"]);
        assert!(explanation.dot().contains("input0 -> kernel0;\n  kernel0 -> output0;"));
    }
    assert_eq!(device.counters(), hotfuse::Counters::default());
}

#[test]
fn functions_and_tensors_can_be_shared_between_threads() {
    fn shareable<T: Send + Sync + Clone>() {}
    shareable::<(Device, Tensor, DynFunction, Function<1, 1>, Prepared)>();
}
