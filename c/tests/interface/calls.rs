//! Calls that succeed.

use std::ffi::CString;
use std::{ptr, slice, thread};

use hotfuse::DType;
use hotfuse_c::hotfuse_status::*;
use hotfuse_c::*;

use crate::host::*;

#[test]
fn the_library_has_the_version_of_the_header() {
    let (mut major, mut minor) = (u32::MAX, u32::MAX);
    // SAFETY: both are writable.
    ok(unsafe { hotfuse_interface_version(&mut major, &mut minor) });
    assert_eq!((major, minor), (HOTFUSE_INTERFACE_MAJOR, HOTFUSE_INTERFACE_MINOR));
}

#[test]
fn a_program_names_its_inputs_and_outputs_in_order() {
    let host = Host::new(c"_t = b * a; z = _t + c; y = -z");
    let [inputs, outputs] = [hotfuse_program_inputs, hotfuse_program_outputs].map(|ask| {
        let (mut names, mut count) = (ptr::null(), 0);
        // SAFETY: the handle is live, and keeps the array that it gives.
        unsafe {
            ok(ask(host.program, &mut names, &mut count));
            slice::from_raw_parts(names, count).iter().map(|&name| string(name)).collect::<Vec<_>>()
        }
    });
    assert_eq!(inputs, ["b", "a", "c"]);
    assert_eq!(outputs, ["z", "y"]);
}

#[test]
fn outputs_are_described_before_any_memory_exists() {
    let transposed = strided(layout(&[2, 3]), &[1, 2]);
    let host = Host::prepared(c"y = -x; i = argmax(x, dim=0); s = sum(x)", &[input(&transposed)]);
    assert_eq!(
        host.outputs(),
        [(F32, &[2, 3][..], &[1, 2][..], 24), (I64, &[3], &[1], 24), (F32, &[], &[], 4)]
    );
}

#[test]
fn each_dtype_has_the_code_that_dlpack_gives_it() {
    let codes = [
        ("bool", 6),
        ("i8", 0),
        ("i16", 0),
        ("i32", 0),
        ("i64", 0),
        ("u8", 1),
        ("u16", 1),
        ("u32", 1),
        ("u64", 1),
        ("f16", 2),
        ("f32", 2),
        ("f64", 2),
        ("bf16", 4),
        ("f8e4m3", 10),
        ("f8e5m2", 12),
        ("f8e8m0", 14),
    ];
    assert_eq!(codes.len(), DType::ALL.len());
    for (name, code) in codes {
        let dtype = DLDataType { code, bits: 8 * DType::from_name(name).unwrap().bytes() as u8, lanes: 1 };
        let host = Host::prepared(c"y = x", &[input(&DLTensor { dtype, ..layout(&[4]) })]);
        assert_eq!(host.outputs()[0].0, dtype);
        assert!(host.explain(HOTFUSE_EXPLAIN_PLAN).contains(&format!(" {name}[4]")), "{name}");
    }
}

#[test]
fn byte_offsets_and_strides_are_followed_in_inputs_and_outputs() {
    let (mut xs, mut ys) = ([1.0_f32, 2.0, 3.0, 4.0], [0.0_f32; 6]);
    let x = DLTensor { byte_offset: 12, ..strided(tensor(&raw mut xs, F32, &[3]), &[-1]) };
    let y = DLTensor { byte_offset: 4, ..strided(tensor(&raw mut ys, F32, &[3]), &[2]) };
    let (mut host, layout) = (Host::new(c"y = x * 10"), hotfuse_output_layout { output: 0, tensor: &y });
    ok(host.prepare(
        &[input(&x)],
        hotfuse_prepare_options { layouts: &layout, layout_count: 1, ..Default::default() },
    ));
    assert_eq!(host.outputs(), [(F32, &[3][..], &[2][..], 20)]);
    ok(host.run(&[input(&x)], &[y]));
    assert_eq!(ys, [0.0, 40.0, 0.0, 30.0, 0.0, 20.0]);
}

#[test]
fn what_no_address_depends_on_may_differ_from_what_was_prepared() {
    let mut values = [1.0_f32, 2.0];
    let row = strided(tensor(&raw mut values, F32, &[1, 2]), &[77, 1]);
    let pinned = DLTensor { device: DLDevice { device_type: 3, device_id: 0 }, ..row };
    ok(Host::prepared(c"y = -x", &[input(&layout(&[1, 2]))]).run(&[input(&pinned)], &[row]));
    assert_eq!(values, [-1.0, -2.0]);

    let (host, empty) =
        (Host::prepared(c"y = -x", &[input(&layout(&[0, 2]))]), strided(layout(&[0, 2]), &[0, 0]));
    assert_eq!(host.outputs()[0].3, 0);
    ok(host.run(&[input(&empty)], &[empty]));
}

#[test]
fn a_tensor_of_no_axes_needs_no_shape() {
    let mut value = 3.0_f32;
    let x = DLTensor { shape: ptr::null(), ..tensor(&raw mut value, F32, &[]) };
    ok(Host::prepared(c"y = x * x", &[input(&x)]).run(&[input(&x)], &[x]));
    assert_eq!(value, 9.0);
}

#[test]
fn a_run_may_have_more_tensors_than_its_stack_holds() {
    let source: String = (0..150).map(|number| format!("y{number} = -x{number}\n")).collect();
    let mut values: Vec<_> = (0..150).map(|number| [number as f32; 2]).collect();
    let tensors: Vec<_> = values.iter_mut().map(|pair| tensor(pair, F32, &[2])).collect();
    let inputs: Vec<_> = tensors.iter().map(input).collect();
    ok(Host::prepared(&CString::new(source).unwrap(), &inputs).run(&inputs, &tensors));
    assert!(values.iter().enumerate().all(|(number, &pair)| pair == [-(number as f32); 2]));
}

#[test]
fn a_run_uses_the_scratch_that_it_is_lent_or_else_its_own() {
    let host = transpose_in_place();
    let (mut values, mut scratch) = ([1.0_f32, 2.0, 3.0, 4.0], Scratch([0; _]));
    let x = tensor(&raw mut values, F32, &[2, 2]);
    ok(host.run_with(&[float(2.0), input(&x)], &[x], scratch.lend(host.scratch_bytes())));
    assert_eq!(values, [2.0, 6.0, 4.0, 8.0]);
    assert_ne!(scratch.0, [0; _]);
    ok(host.run(&[float(0.5), input(&x)], &[x]));
    assert_eq!(values, [1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn explain_shows_the_plan_that_was_prepared_and_its_source() {
    let host = transpose_in_place();
    assert!(
        host.explain(HOTFUSE_EXPLAIN_PLAN).contains("2 launches"),
        "{}",
        host.explain(HOTFUSE_EXPLAIN_PLAN)
    );
    assert!(host.explain(HOTFUSE_EXPLAIN_SOURCE).contains("fmul"));
}

#[test]
fn a_seed_repeats_the_draws_of_a_program_with_no_inputs() {
    let host = Host::prepared(c"y = rand([4])", &[]);
    let draw = |seed| {
        let mut values = [0.0_f32; 4];
        // SAFETY: the handles are live, and the output is as prepared.
        unsafe {
            ok(hotfuse_device_seed(host.device, seed));
            ok(hotfuse_call_run(
                host.call,
                ptr::null(),
                0,
                &tensor(&raw mut values, F32, &[4]),
                1,
                ptr::null(),
            ));
        }
        values
    };
    assert_eq!(draw(7), draw(7));
    assert_ne!(draw(7), draw(8));
}

#[test]
fn threads_share_a_call_and_each_has_its_own_message() {
    let host = &Host::prepared(c"y = x + step", &[input(&layout(&[2])), float(0.0)]);
    let work = |step: usize| {
        assert_eq!(string(hotfuse_last_error()), "");
        let mut values = [0.0_f32; 2];
        let x = tensor(&raw mut values, F32, &[2]);
        for _ in 0..500 {
            let refused = host.run(&vec![input(&x); step], &[x]);
            ok(host.run(&[input(&x), float(step as f64)], &[x]));
            fails(refused, HOTFUSE_ERROR_ARGUMENT, &format!("`input_count` is {step}"));
        }
        assert_eq!(values, [500.0 * step as f32; 2]);
        assert!(host.explain(HOTFUSE_EXPLAIN_PLAN).contains("f32[2]"));
    };
    thread::scope(|scope| (3..7).for_each(|step| drop(scope.spawn(move || work(step)))));
}
