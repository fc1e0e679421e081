//! Outputs that go over inputs.

use hotfuse::{Config, DType, Device, DeviceId, PrepareOptions, Spec, Target, Tensor, internal};

use crate::support::program;

#[test]
fn an_output_over_an_unread_input_is_streamed_only_where_it_is_aligned() {
    // The tuner's first alternative streams at any size, and this is the least that a call lets it.
    let device = Device::open(DeviceId::Cpu, &internal::with_candidate(Config::default(), 1)).unwrap();
    let (rows, width) = (256, 2048);
    let function = program("y = triu(x, 2048) + z");
    let z = Tensor::from_slice(&device, &vec![2.0_f32; width], [width]).unwrap();
    for offset in [0, 1, 4] {
        let storage =
            Tensor::from_slice(&device, &vec![1.0_f32; rows * width + 4], [rows * width + 4]).unwrap();
        let x = storage.as_strided([rows, width], [width as isize, 1], offset as isize).unwrap();
        function.call_into(&[(&x).into(), (&z).into()], &[(&x).into()]).unwrap();
        let expected = [vec![1.0; offset], vec![2.0; rows * width], vec![1.0; 4 - offset]].concat();
        assert!(storage.to_vec::<f32>().unwrap() == expected, "at an offset of {offset}");
    }
}

#[test]
fn an_input_is_overwritten_only_after_its_last_reduction_has_read_it() {
    let device = Device::cpu().unwrap();
    let function = program("y = x * 0; z = sum(x + sum(x, 0, True), 1)");
    for (rows, width) in [(2, 2), (3, 5), (9, 8), (40, 4), (40, 16), (300, 7), (300, 100)] {
        let x = Tensor::from_slice(&device, &vec![1.0_f32; rows * width], [rows, width]).unwrap();
        let z = Tensor::from_slice(&device, &vec![0.0_f32; rows], [rows]).unwrap();
        function.call_into(&[(&x).into()], &[(&x).into(), (&z).into()]).unwrap();
        assert_eq!(z.to_vec::<f32>().unwrap(), vec![((rows + 1) * width) as f32; rows], "{rows} by {width}");
    }
}

#[test]
fn an_output_that_cannot_go_straight_over_its_input_is_known_before_compiling() {
    let device = Device::cpu().unwrap();
    let function = program("y = a * 2; z = flip(b, [1])");
    let specs = vec![Spec::tensor(DType::F32, [64, 64]).unwrap(); 2];
    let options = PrepareOptions::new().in_place(0, 0).in_place(1, 1);
    assert_eq!(internal::delayed_outputs(&function, &device, &specs, &options).unwrap(), [1]);
    let scratch =
        |options| function.explain_with(&Target::of(&device), &specs, options).unwrap().scratch_bytes();
    assert_eq!([scratch(&PrepareOptions::new()), scratch(&options)], [0, 64 * 64 * 4]);
}
