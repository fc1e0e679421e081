//! Loops, branches, variables, arrays, and what moves values between lanes.

use hotfuse_ir::loops::{Array, Combine, Inst, Reg, Stmt, Type};
use hotfuse_ir::{DType, Scalar, ScalarOp};

use super::{Mode, Sketch, all_same, random, run, same};

fn cases() -> impl Iterator<Item = (Mode, DType)> {
    Mode::all().flat_map(|mode| DType::ALL.map(|dtype| (mode, dtype)))
}

fn values(dtype: DType, len: usize) -> Vec<Scalar> {
    let mut rng = fastrand::Rng::with_seed(4);
    (0..len).map(|_| random(&mut rng, dtype)).collect()
}

impl Sketch {
    fn variable(&mut self, first: Reg) -> Reg {
        let ty = self.0.type_of(first);
        let variable = self.register(ty.dtype, ty.vector);
        self.0.body.push(Stmt::Var(variable, first));
        variable
    }

    fn get(&mut self, variable: Reg) -> Reg {
        let ty = self.0.type_of(variable);
        self.define(ty.dtype, ty.vector, Inst::Get(variable))
    }

    fn repeat(&mut self, end: Reg, step: usize, body: impl FnOnce(&mut Self, Reg)) {
        let (counter, start, step) =
            (self.register(DType::I64, false), self.index(0), self.index(step as i64));
        let body = self.nested(|sketch| body(sketch, counter));
        self.0.body.push(Stmt::For { counter, start, end, step, body });
    }
}

#[test]
fn variables_carry_values_through_loops_and_branches() {
    for ((mode, dtype), vector) in cases().flat_map(|case| [(case, true), (case, false)]) {
        // Block b loops over the first b rows, and keeps the last whose number is not 2.
        let (mut sketch, width) = (Sketch::new(mode), if vector { mode.lanes() } else { 1 });
        let (buffer, end, skipped) =
            (sketch.buffer(dtype, false), sketch.start(width), sketch.index(2 * width as i64));
        let first = sketch.constant(Scalar::int(dtype, 1));
        let first = if vector { sketch.splat(first) } else { first };
        let last = sketch.variable(first);
        sketch.repeat(end, width, |sketch, row| {
            let condition = sketch.apply(ScalarOp::Ne, &[row, skipped]);
            let yes = sketch.nested(|sketch| {
                let value = sketch.load(buffer, row, 0, vector);
                let inner = sketch.variable(first);
                sketch.0.body.push(Stmt::Set(inner, value));
                let value = sketch.get(inner);
                sketch.0.body.push(Stmt::Set(last, value));
            });
            sketch.0.body.push(Stmt::If(condition, yes, Vec::new()));
        });
        let result = sketch.get(last);
        sketch.output(end, result);

        let input = values(dtype, 4 * width);
        let rows = [0, 1, 1, 3].map(|row| &input[row * width..][..width]).concat();
        let expected = [vec![Scalar::int(dtype, 1); width], rows].concat();
        assert!(all_same(&run(mode, &sketch.0, &[input], 5 * width, 5)[0], &expected), "{mode:?} {dtype}");
    }
}

#[test]
fn arrays_keep_their_entries_apart() {
    for (mode, dtype) in cases() {
        let mut sketch = Sketch::new(mode);
        let (buffer, len, lanes) =
            (sketch.buffer(dtype, false), sketch.index(5), sketch.index(mode.lanes() as i64));
        let outputs = [(); 2].map(|()| sketch.buffer(dtype, true));
        sketch.0.arrays = [false, true].map(|vector| Array { entry: Type { dtype, vector }, len: 5 }).into();
        for writes in [true, false] {
            sketch.repeat(len, 1, |sketch, index| {
                let position = sketch.apply(ScalarOp::Mul, &[index, lanes]);
                for (array, vector) in [(0, false), (1, true)] {
                    if writes {
                        let value = sketch.load(buffer, position, 0, vector);
                        sketch.0.body.push(Stmt::Keep { array, index, value });
                    } else {
                        let value = sketch.define(dtype, vector, Inst::Kept(array, index));
                        sketch.store(outputs[array], if vector { position } else { index }, 0, value);
                    }
                }
            });
        }
        let input = values(dtype, 5 * mode.lanes());
        let got = run(mode, &sketch.0, std::slice::from_ref(&input), input.len(), 1);
        let firsts: Vec<_> = input.iter().copied().step_by(mode.lanes()).collect();
        assert!(all_same(&got[0][..5], &firsts) && all_same(&got[1], &input), "{mode:?} {dtype}");
    }
}

#[test]
fn lanes_combine_in_one_order_at_every_width() {
    use ScalarOp::*;
    for ((mode, dtype), op) in cases().flat_map(|case| [Add, Mul, Max, Min].map(|op| (case, op))) {
        if !op.accepts(dtype) {
            continue;
        }
        let (mut sketch, lanes) = (Sketch::new(mode), mode.lanes());
        let (buffer, index) = (sketch.buffer(dtype, false), sketch.start(lanes));
        let (value, result) = (sketch.load(buffer, index, 0, true), sketch.register(dtype, false));
        let combine = Combine {
            results: vec![result],
            values: vec![(op, value)],
            lane_bits: lanes as u32 - 1,
            agreeing: 0,
            cluster: false,
            breadth: 1,
        };
        sketch.0.body.push(Stmt::Combine(combine));
        let spread = sketch.splat(result);
        sketch.output(index, spread);
        sketch.output(index, result);

        let input = values(dtype, 64 * lanes);
        let got = run(mode, &sketch.0, std::slice::from_ref(&input), input.len(), 64);
        for (row, values) in input.chunks(lanes).enumerate() {
            let mut values = values.to_vec();
            while values.len() > 1 {
                let upper = values.split_off(values.len() / 2);
                values = values.into_iter().zip(upper).map(|(a, b)| op.eval(&[a, b])).collect();
            }
            let mut results = got[0][row * lanes..][..lanes].iter().chain([&got[1][row * lanes]]);
            assert!(results.all(|&result| same(result, values[0])), "{mode:?}: {op:?} {dtype}");
        }
    }
}

#[test]
fn scalars_pack_and_splat_into_lanes() {
    for (mode, dtype) in cases() {
        let (mut sketch, lanes) = (Sketch::new(mode), mode.lanes());
        let (buffer, zero) = (sketch.buffer(dtype, false), sketch.index(0));
        let scalars: Vec<_> = (0..lanes).map(|lane| sketch.load(buffer, zero, lane, false)).collect();
        let vectors = [
            sketch.splat(scalars[1]),
            sketch.define(dtype, true, Inst::Pack(scalars)),
            sketch.define(DType::I32, true, Inst::Lane),
        ];
        vectors.into_iter().for_each(|vector| sketch.output(zero, vector));
        let input = values(dtype, lanes);
        let got = run(mode, &sketch.0, std::slice::from_ref(&input), lanes, 1);
        assert!(all_same(&got[0], &vec![input[1]; lanes]) && all_same(&got[1], &input), "{mode:?} {dtype}");
        assert!(got[2].iter().map(|lane| lane.to_i64()).eq(0..lanes as i64));
    }
}

#[test]
fn scaling_divides_with_an_unsigned_multiplier() {
    for mode in Mode::all() {
        let mut sketch = Sketch::new(mode);
        let (buffer, index) = (sketch.buffer(DType::I64, false), sketch.start(1));
        let (value, multiplier, shift) = (
            sketch.load(buffer, index, 0, false),
            sketch.index(0x9249_2493_u32 as i32 as i64),
            sketch.index(34),
        );
        let quotient = sketch.define(DType::I64, false, Inst::Scale { value, multiplier, shift });
        sketch.output(index, quotient);
        let ints = |values: [i64; 4]| values.map(|value| Scalar::int(DType::I64, value)).to_vec();
        assert_eq!(
            run(mode, &sketch.0, &[ints([0, 6, 7, 2_147_483_647])], 4, 4),
            [ints([0, 0, 1, 306_783_378])]
        );
    }
}
