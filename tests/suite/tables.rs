//! A CPU looks up a costly function of a large half-type tensor in a table, which must change no bit.

use hotfuse::{Arg, DType, Device, DynFunction, Target, Tensor};

use crate::host::Host;

/// The results for tensors that hold every value of a half type, `rows` times over, and the launches that takes.
fn run(program: &str, dtype: DType, rows: usize, columns: usize) -> (Vec<Option<u64>>, usize) {
    let (device, function) = (Device::cpu().unwrap(), DynFunction::parse(program).unwrap());
    let tensor = |number: usize| {
        // An odd factor permutes the values.
        let row = (0..columns).flat_map(|column| ((column * (1 + 40_502 * number)) as u16).to_le_bytes());
        Tensor::from_bytes(&device, dtype, &row.collect::<Vec<_>>().repeat(rows), [rows, columns]).unwrap()
    };
    let tensors: Vec<_> = (0..function.input_names().len()).map(tensor).collect();
    let specs: Vec<_> = tensors.iter().map(Tensor::spec).collect();
    let launches = function.explain(&Target::of(&device), &specs).unwrap().launches().len();
    let outputs = function.on(&device).call(&tensors.iter().map(Arg::from).collect::<Vec<_>>()).unwrap();
    let bits = Host::of(&outputs[0]).floats().into_iter().map(|x| (!x.is_nan()).then(|| x.to_bits()));
    (bits.collect(), launches)
}

#[test]
fn a_table_gives_the_bits_that_are_computed_without_one() {
    let programs =
        [("y = gelu(x)", 1), ("y = grad(gelu(x), [x], g)[0]", 1), ("y = tanh(cast(x, f32)) * gelu(z)", 2)];
    // The second width leaves the last vector cut short.
    for (dtype, columns) in [(DType::BF16, 1 << 16), (DType::F16, 1 << 16), (DType::BF16, 65_541)] {
        for (program, tables) in programs {
            let [(few, alone), (many, launches)] = [1, 35].map(|rows| run(program, dtype, rows, columns));
            assert_eq!((alone, launches), (1, 1 + tables), "`{program}` in {dtype}");
            assert!(many.chunks(columns).all(|row| row == few), "`{program}` in {dtype}");
        }
    }
}
