//! Bad input gets a status, and a message that names the cause.

use std::ptr::{self, null, null_mut};

use hotfuse_c::hotfuse_status::*;
use hotfuse_c::*;

use crate::host::*;

#[test]
fn each_null_pointer_is_named() {
    let mut values = [0.0_f32; 2];
    let x = tensor(&raw mut values, F32, &[2]);
    let (host, inputs) = (Host::prepared(c"y = -x", &[input(&x)]), &input(&x));
    let Host { device, program, call } = host;
    let is_null = |status, name: &str| fails(status, HOTFUSE_ERROR_ARGUMENT, &format!("`{name}` is null"));
    let prepare = |program, device, inputs, options: hotfuse_prepare_options| {
        // SAFETY: each pointer is null or valid.
        unsafe { hotfuse_call_prepare(program, device, inputs, 1, &options, &mut null_mut()) }
    };
    let none = hotfuse_prepare_options::default();
    is_null(prepare(null(), device, inputs, none), "program");
    is_null(prepare(program, null(), inputs, none), "device");
    is_null(prepare(program, device, null(), none), "inputs");
    is_null(prepare(program, device, &hotfuse_input { tensor: null(), ..*inputs }, none), "tensor");
    is_null(
        prepare(program, device, inputs, hotfuse_prepare_options { in_place_count: 1, ..none }),
        "in_place",
    );
    let one_layout = hotfuse_prepare_options { layout_count: 1, ..none };
    is_null(prepare(program, device, inputs, one_layout), "layouts");
    let layouts = &hotfuse_output_layout { output: 0, tensor: null() };
    is_null(prepare(program, device, inputs, hotfuse_prepare_options { layouts, ..one_layout }), "tensor");

    // SAFETY: each pointer is null or valid.
    unsafe {
        is_null(hotfuse_interface_version(null_mut(), &mut 0), "major");
        is_null(hotfuse_interface_version(&mut 0, null_mut()), "minor");
        is_null(hotfuse_device_open(null(), &mut null_mut()), "name");
        is_null(hotfuse_device_open(c"cpu".as_ptr(), null_mut()), "device");
        is_null(hotfuse_device_dlpack(null(), &mut { x.device }), "device");
        is_null(hotfuse_device_dlpack(device, null_mut()), "dlpack");
        is_null(hotfuse_device_model(null(), &mut null()), "device");
        is_null(hotfuse_device_model(device, null_mut()), "model");
        is_null(hotfuse_device_seed(null(), 0), "device");
        is_null(hotfuse_program_parse(null(), &mut null_mut()), "source");
        is_null(hotfuse_device_take_fault(null()), "device");
        is_null(hotfuse_program_parse(c"y = x".as_ptr(), null_mut()), "program");
        for ask in [hotfuse_program_inputs, hotfuse_program_outputs] {
            is_null(ask(null(), &mut null(), &mut 0), "program");
            is_null(ask(program, null_mut(), &mut 0), "names");
            is_null(ask(program, &mut null(), null_mut()), "count");
        }
        is_null(hotfuse_call_prepare(program, device, inputs, 1, null(), null_mut()), "call");
        is_null(hotfuse_call_outputs(call, null_mut(), &mut 0), "outputs");
        is_null(hotfuse_call_outputs(null(), &mut null(), &mut 0), "call");
        is_null(hotfuse_call_outputs(call, &mut null(), null_mut()), "count");
        is_null(hotfuse_call_output_bytes(null(), 0, &mut 0), "call");
        is_null(hotfuse_call_output_bytes(call, 0, null_mut()), "bytes");
        is_null(hotfuse_call_scratch_bytes(null(), &mut 0), "call");
        is_null(hotfuse_call_scratch_bytes(call, null_mut()), "bytes");
        is_null(hotfuse_call_explain(null(), 0, &mut null()), "call");
        is_null(hotfuse_call_explain(call, 0, null_mut()), "text");
        is_null(hotfuse_call_run(null(), inputs, 1, &x, 1, null()), "call");
        is_null(hotfuse_call_run(call, null(), 1, &x, 1, null()), "inputs");
        is_null(hotfuse_call_run(call, inputs, 1, null(), 1, null()), "outputs");
    }
}

#[test]
fn bad_text_is_refused_and_leaves_a_null_handle() {
    let sources = [
        (c"y = \xff", HOTFUSE_ERROR_ARGUMENT, "`source` is not UTF-8, from byte 4"),
        (c"y = (x", HOTFUSE_ERROR_SYNTAX, "y = (x"),
        (c"y = rleu(x)", HOTFUSE_ERROR_NAME, "relu"),
    ];
    for (source, status, part) in sources {
        let mut program = ptr::dangling_mut();
        // SAFETY: both pointers are valid.
        fails(unsafe { hotfuse_program_parse(source.as_ptr(), &mut program) }, status, part);
        assert!(program.is_null());
    }
    let names = [
        (c"\xc3", HOTFUSE_ERROR_ARGUMENT, "`name` is not UTF-8"),
        (c"tpu", HOTFUSE_ERROR_CONFIG, "there is no device \"tpu\""),
        (c"cuda:999", HOTFUSE_ERROR_DEVICE, "cannot open cuda:999"),
    ];
    for (name, status, part) in names {
        let mut device = ptr::dangling_mut();
        // SAFETY: both pointers are valid.
        fails(unsafe { hotfuse_device_open(name.as_ptr(), &mut device) }, status, part);
        assert!(device.is_null());
    }
}

#[test]
fn a_bad_tensor_is_refused_wherever_it_is_given() {
    let mut values = [1.0_f32; 4];
    let x = tensor(&raw mut values, F32, &[2, 2]);
    let dtype = |code, bits, lanes| DLTensor { dtype: DLDataType { code, bits, lanes }, ..x };
    let on = |device_type, device_id| DLTensor { device: DLDevice { device_type, device_id }, ..x };
    let cases = [
        (dtype(5, 64, 1), HOTFUSE_ERROR_DTYPE, "the dtype of code 5 and 64 bits is not one of"),
        (dtype(2, 24, 1), HOTFUSE_ERROR_DTYPE, "the dtype of code 2 and 24 bits is not one of"),
        (dtype(2, 32, 4), HOTFUSE_ERROR_DTYPE, "the dtype has 4 lanes"),
        (DLTensor { ndim: -1, ..x }, HOTFUSE_ERROR_SHAPE, "a tensor cannot have -1 axes"),
        (DLTensor { ndim: i32::MAX, ..x }, HOTFUSE_ERROR_SHAPE, "a tensor cannot have 2147483647 axes"),
        (layout(&[1; 9]), HOTFUSE_ERROR_LIMIT, "a tensor has 9 axes, and the limit is 8"),
        (layout(&[2, -2]), HOTFUSE_ERROR_SHAPE, "the shape [2, -2] has a negative extent"),
        (layout(&[i64::MAX; 2]), HOTFUSE_ERROR_LIMIT, "the shape"),
        (strided(x, &[i64::MIN, 1]), HOTFUSE_ERROR_LIMIT, "the shape [2, 2] with strides"),
        (DLTensor { shape: null(), ..x }, HOTFUSE_ERROR_ARGUMENT, "`shape` is null"),
        (on(2, 1), HOTFUSE_ERROR_ARGUMENT, "the tensor is in cuda:1, but the call runs on cpu"),
        (on(8, 0), HOTFUSE_ERROR_ARGUMENT, "the tensor is in DLPack's device type 8"),
    ];
    let (host, mut other) = (Host::prepared(c"y = -x", &[input(&x)]), Host::new(c"y = -x"));
    for (bad, status, part) in cases {
        fails(other.prepare(&[input(&bad)], Default::default()), status, &format!("input 0 (`x`): {part}"));
        assert!(other.call.is_null());
        fails(host.run(&[input(&bad)], &[x]), status, &format!("input 0 (`x`): {part}"));
        fails(host.run(&[input(&x)], &[bad]), status, &format!("output 0 (`y`): {part}"));
    }
    assert_eq!(values, [1.0; 4]);
}

#[test]
fn a_run_that_is_not_as_prepared_writes_nothing() {
    let mut values = [1.0_f32; 5];
    let x = tensor(&raw mut values, F32, &[2, 2]);
    let host = Host::prepared(c"y = x * scale", &[input(&x), float(0.0)]);
    let refused =
        |inputs: &[_], outputs: &[_], part| fails(host.run(inputs, outputs), HOTFUSE_ERROR_ARGUMENT, part);
    let tensors = [
        (strided(x, &[1, 2]), "prepared as f32[2, 2], but is f32[2, 2] with strides [1, 2]"),
        (tensor(x.data, F32, &[4]), "prepared as f32[2, 2], but is f32[4]"),
        (tensor(x.data, F32, &[1, 2]), "prepared as f32[2, 2], but is f32[1, 2]"),
        (DLTensor { dtype: I64, ..x }, "prepared as f32[2, 2], but is i64[2, 2]"),
        (DLTensor { data: null_mut(), byte_offset: 16, ..x }, "`data` is null"),
        (DLTensor { byte_offset: 1, ..x }, "aligned"),
    ];
    for (other, part) in tensors {
        refused(&[input(&other), float(2.0)], &[x], part);
        refused(&[input(&x), float(2.0)], &[other], part);
    }
    let of_kind = |kind| [input(&x), hotfuse_input { kind, ..input(&x) }];
    refused(
        &of_kind(HOTFUSE_INT),
        &[x],
        "input 1 (`scale`): it was prepared as HOTFUSE_FLOAT, but is HOTFUSE_INT",
    );
    refused(&of_kind(HOTFUSE_TENSOR), &[x], "prepared as HOTFUSE_FLOAT, but is HOTFUSE_TENSOR");
    refused(&of_kind(9), &[x], "`kind` is 9");
    refused(&[float(1.0); 2], &[x], "prepared as HOTFUSE_TENSOR, but is HOTFUSE_FLOAT");
    refused(&[input(&x)], &[x], "`input_count` is 1, but the program has 2 (x, scale)");
    refused(&of_kind(HOTFUSE_FLOAT), &[], "`output_count` is 0, but the program has 1 (y)");

    // Null strides mean row-major, and not "as prepared".
    let transposed = Host::prepared(c"y = -x", &[input(&strided(x, &[1, 2]))]);
    fails(
        transposed.run(&[input(&x)], &[x]),
        HOTFUSE_ERROR_ARGUMENT,
        "with strides [1, 2], but is f32[2, 2]",
    );
    assert_eq!(values, [1.0; 5]);
}

#[test]
fn each_extent_and_each_stride_is_checked_at_every_rank() {
    let mut values = [1.0_f32; 256];
    for rank in 1..=8 {
        let right = [vec![2; rank], (0..rank).map(|axis| 1 << axis).collect()];
        let mut laid_out = |[shape, strides]: &[Vec<i64>; 2]| DLTensor {
            ndim: rank as i32,
            shape: shape.as_ptr(),
            strides: strides.as_ptr(),
            ..tensor(&raw mut values, F32, &[])
        };
        let x = laid_out(&right);
        let host = Host::prepared(c"y = -x", &[input(&x)]);
        ok(host.run(&[input(&x)], &[x]));
        for (list, axis) in (0..rank).flat_map(|axis| [(0, axis), (1, axis)]) {
            let mut wrong = right.clone();
            wrong[list][axis] += 1;
            fails(host.run(&[input(&laid_out(&wrong))], &[x]), HOTFUSE_ERROR_ARGUMENT, "was prepared as");
        }
    }
}

#[test]
fn each_tensor_among_several_ranks_and_layouts_is_checked_and_keeps_its_place() {
    let (mut values, mut result) = ([1.0_f32, 2.0, 3.0, 4.0, 5.0].map(|value| [value; 2]), [0.0_f32; 2]);
    let shapes: [&'static [i64]; 5] = [&[1, 2], &[2], &[1, 2], &[], &[1, 1]];
    let x: Vec<_> =
        values.iter_mut().zip(shapes).map(|(data, shape)| tensor(&raw mut *data, F32, shape)).collect();
    let mut inputs: Vec<_> = x.iter().map(input).collect();
    inputs.insert(1, float(10.0));
    let host = Host::prepared(c"y = (((a * n + b) * n + c) * n + d) * n + e", &inputs);
    let (y, other) = (tensor(&raw mut result, F32, &[1, 2]), tensor(x[0].data, F32, &[2, 1]));
    ok(host.run(&inputs, &[y]));
    assert_eq!(result, [12345.0; 2]);
    for index in [0, 2, 3, 4, 5] {
        for bad in [&raw const other, null(), (&raw const x[0]).wrapping_byte_add(4)] {
            let mut inputs = inputs.clone();
            inputs[index].tensor = bad;
            fails(host.run(&inputs, &[y]), HOTFUSE_ERROR_ARGUMENT, &format!("input {index} ("));
        }
    }
}

#[test]
fn bad_options_are_refused() {
    let (mut values, mut scratch) = ([1.0_f32; 4], Scratch([0; _]));
    let (x, mut host) = (tensor(&raw mut values, F32, &[2, 2]), transpose_in_place());
    let (inputs, good) = ([float(2.0), input(&x)], scratch.lend(host.scratch_bytes()));
    let options = [
        (hotfuse_run_options { scratch_bytes: 0, ..good }, "bytes of scratch memory, but got 0"),
        (hotfuse_run_options { scratch: null_mut(), ..good }, "null or not aligned"),
        (hotfuse_run_options { scratch: good.scratch.wrapping_byte_add(4), ..good }, "not aligned to 256"),
        (hotfuse_run_options { on_fault: 2, ..good }, "`on_fault` is 2"),
    ];
    for (options, part) in options {
        fails(host.run_with(&inputs, &[x], options), HOTFUSE_ERROR_ARGUMENT, part);
    }
    // SAFETY: each pointer is valid.
    unsafe {
        fails(hotfuse_call_explain(host.call, 2, &mut null()), HOTFUSE_ERROR_ARGUMENT, "`detail` is 2");
        fails(
            hotfuse_call_output_bytes(host.call, 1, &mut 0),
            HOTFUSE_ERROR_ARGUMENT,
            "there is no output 1",
        );
    }

    let places: [(&[_], _); 4] = [
        (&[hotfuse_in_place { output: 0, input: 0 }], "not a run-time scalar"),
        (&[hotfuse_in_place { output: 0, input: 2 }], "cannot go over input 2"),
        (&[hotfuse_in_place { output: 5, input: 1 }], "output"),
        (&[hotfuse_in_place { output: 0, input: 1 }; 2], "place output 0 twice"),
    ];
    for (pairs, part) in places {
        fails(host.prepare(&inputs, in_place(pairs)), HOTFUSE_ERROR_ARGUMENT, part);
    }
}

#[test]
fn mistakes_in_shapes_and_in_data_have_their_own_statuses() {
    let (a, b) = (layout(&[2]), layout(&[3]));
    let status = Host::new(c"y = a + b").prepare(&[input(&a), input(&b)], Default::default());
    fails(status, HOTFUSE_ERROR_SHAPE, "do not broadcast");

    let (mut logits, mut class, mut loss) = ([0.0_f32; 3], [3_i64], 0.0_f32);
    let (x, t) = (tensor(&raw mut logits, F32, &[1, 3]), tensor(&raw mut class, I64, &[1]));
    let (inputs, y) = ([input(&x), input(&t)], tensor(&raw mut loss, F32, &[]));
    let status = Host::prepared(c"y = cross_entropy(x, t)", &inputs).run(&inputs, &[y]);
    fails(status, HOTFUSE_ERROR_DATA, "class 3 is out of range for 3 classes");
}
