//! Loads and stores of every stride and run, next to pages that fault when touched.
#![cfg(unix)]

use hotfuse_ir::loops::{Address, Gather, Inst, Load, Reg, Stmt, Store};
use hotfuse_ir::{DType, Scalar};
use memmap2::MmapMut;

use super::{Mode, Sketch, all_same, from_bytes, random, run_raw, same, to_bytes};

/// A whole number of pages on any system.
const PAGE: usize = 1 << 16;

/// Random elements between two forbidden pages.
struct Fenced {
    pages: MmapMut,
    dtype: DType,
}

impl Fenced {
    fn new(dtype: DType) -> Self {
        let (mut pages, mut rng) = (MmapMut::map_anon(3 * PAGE).unwrap(), fastrand::Rng::with_seed(3));
        let values: Vec<_> = (0..PAGE / dtype.bytes() as usize).map(|_| random(&mut rng, dtype)).collect();
        pages[PAGE..2 * PAGE].copy_from_slice(&to_bytes(&values));
        for fence in [0, 2 * PAGE] {
            // SAFETY: the pages are ours, and nothing refers to these ones.
            let status = unsafe { libc::mprotect(pages[fence..].as_mut_ptr().cast(), PAGE, libc::PROT_NONE) };
            assert_eq!(status, 0);
        }
        Self { pages, dtype }
    }

    fn len(&self) -> i64 {
        PAGE as i64 / self.dtype.bytes() as i64
    }

    fn address(&mut self) -> u64 {
        self.pages[PAGE..].as_mut_ptr() as u64
    }

    fn get(&self, position: i64) -> Scalar {
        let bytes = self.dtype.bytes() as usize;
        from_bytes(self.dtype, &self.pages[PAGE + position as usize * bytes..][..bytes])[0]
    }
}

/// Stride, run, and whether the stride and bounds are constants.
const SHAPES: [(i64, u32, bool); 12] = [
    (1, 1, true),
    (1, 1, false),
    (2, 2, true),
    (4, 4, true),
    (12, 4, true),
    (5, 2, true),
    (3, 1, true),
    (-1, 1, true),
    (-7, 2, true),
    (7, 4, false),
    (-4, 4, false),
    (-3, 1, false),
];

fn cases() -> impl Iterator<Item = (Mode, DType)> {
    Mode::all().flat_map(|mode| DType::ALL.map(|dtype| (mode, dtype)))
}

/// An index that is either compiled in, or passed in `args`.
fn number(sketch: &mut Sketch, args: &mut Vec<u64>, value: i64, known: bool) -> Reg {
    if known {
        return sketch.index(value);
    }
    args.push(value as u64);
    sketch.arg(DType::I64)
}

#[test]
fn loads_read_what_they_may_and_nothing_else() {
    for (mode, dtype) in cases() {
        let (mut input, lanes) = (Fenced::new(dtype), mode.lanes());
        let long_runs = [(8, 8, true), (11, 8, true), (-8, 8, true), (9, 8, false)];
        let shapes = SHAPES.into_iter().chain(long_runs.into_iter().filter(|_| dtype == DType::BF16));
        for ((stride, run, known), guarded) in shapes.flat_map(|shape| [(shape, true), (shape, false)]) {
            let mut output = vec![0; lanes * run as usize * dtype.bytes() as usize];
            let mut args = vec![input.address(), output.as_mut_ptr() as u64, 0, 0];
            let mut sketch = Sketch::new(mode);
            let (buffer, to) = (sketch.buffer(dtype, false), sketch.buffer(dtype, true));
            let (index, when, zero) = (sketch.arg(DType::I64), sketch.arg(DType::Bool), sketch.index(0));
            let [step, low, high] =
                [stride, 0, input.len()].map(|value| number(&mut sketch, &mut args, value, known));
            let from = Address { offset: -5, stride: Some(step), run, ..Address::of(buffer, index) };
            let load = Load { from, when: Some(when), clip: guarded.then_some([low, high]) };
            let loaded = sketch.define(dtype, true, Inst::Load(load));
            for element in 0..run {
                let value = if run == 1 {
                    loaded
                } else {
                    sketch.define(dtype, true, Inst::Element(loaded, element))
                };
                sketch.store(to, zero, element as usize * lanes, value);
            }
            let code = mode.compile(&sketch.0);

            for start in (-92..92).chain(input.len() - 92..input.len() + 92) {
                let position = |i: usize| start + (i % lanes) as i64 * stride + (i / lanes) as i64;
                let is_inside = |i: &usize| (0..input.len()).contains(&position(*i));
                let slots = 0..lanes * run as usize;
                let reads = start % 5 != 0 && (guarded || slots.clone().all(|i| is_inside(&i)));
                args[2..4].copy_from_slice(&[(start + 5) as u64, reads.into()]);
                run_raw(&code, &args, 1);
                let got = from_bytes(dtype, &output);
                for i in slots.filter(is_inside).filter(|_| reads) {
                    assert!(same(got[i], input.get(position(i))), "{mode:?} {dtype}: {load:?} from {start}");
                }
            }
        }
    }
}

#[test]
fn a_gather_stays_within_its_bounds_whatever_the_positions() {
    for (mode, dtype) in cases() {
        let (mut input, lanes) = (Fenced::new(dtype), mode.lanes());
        let mut sketch = Sketch::new(mode);
        let (buffer, listed) = (sketch.buffer(dtype, false), sketch.buffer(DType::I64, false));
        let (zero, len) = (sketch.index(0), input.len());
        let (at, bounds) = (sketch.load(listed, zero, 0, true), Some([zero, sketch.index(len - 1)]));
        let value = sketch.define(dtype, true, Inst::Gather(Gather { buffer, base: zero, at, bounds }));
        sketch.output(zero, value);
        let code = mode.compile(&sketch.0);

        let mut positions = [0, -1, 77, len, len - 1, i64::MIN, 5, i64::MAX, 1 << 32, 1000, 3];
        for _ in 0..positions.len() {
            positions.rotate_left(1);
            let mut output = vec![0; lanes * dtype.bytes() as usize];
            run_raw(&code, &[input.address(), positions.as_ptr() as u64, output.as_mut_ptr() as u64], 1);
            for (got, at) in from_bytes(dtype, &output).into_iter().zip(positions) {
                assert!(!(0..len).contains(&at) || same(got, input.get(at)), "{mode:?} {dtype} at {at}");
            }
        }
    }
}

#[test]
fn stores_write_their_lanes_and_nothing_else() {
    for (mode, dtype) in cases() {
        let (mut input, lanes) = (Fenced::new(dtype), mode.lanes() as i64);
        for (stride, run, known) in SHAPES {
            for (count, writes) in
                [(-2, true), (0, true), (1, true), (lanes - 1, true), (lanes, true), (99, true), (99, false)]
            {
                let mut expected: Vec<_> = (100..300).map(|position| input.get(position)).collect();
                let mut output = to_bytes(&expected);
                let mut args = vec![input.address(), output.as_mut_ptr() as u64, writes.into()];
                let mut sketch = Sketch::new(mode);
                let (from, buffer) = (sketch.buffer(dtype, false), sketch.buffer(dtype, true));
                let (when, zero) = (sketch.arg(DType::Bool), sketch.index(0));
                let [index, step, limit] =
                    [90, stride, count].map(|value| number(&mut sketch, &mut args, value, known));
                let values =
                    (0..run as usize).map(|element| sketch.load(from, zero, element * 8, true)).collect();
                let to = Address { offset: 3, stride: Some(step), run, ..Address::of(buffer, index) };
                sketch.0.body.push(Stmt::Store(Store {
                    to,
                    values,
                    when: Some(when),
                    lanes: Some(limit),
                    streams: false,
                }));
                run_raw(&mode.compile(&sketch.0), &args, 1);

                for lane in (0..count.min(lanes)).filter(|_| writes) {
                    for element in 0..i64::from(run) {
                        expected[(93 + lane * stride + element) as usize] = input.get(element * 8 + lane);
                    }
                }
                assert!(
                    all_same(&from_bytes(dtype, &output), &expected),
                    "{mode:?} {dtype}: {to:?}, {count} lanes"
                );
            }
        }
    }
}

#[test]
fn a_scalar_load_whose_condition_fails_touches_nothing() {
    for (mode, dtype) in cases() {
        let (mut input, mut sketch, mut output) = (Fenced::new(dtype), Sketch::new(mode), [0; 8]);
        let (buffer, index, when) =
            (sketch.buffer(dtype, false), sketch.arg(DType::I64), sketch.arg(DType::Bool));
        let (from, zero) = (sketch.address(buffer, index, 0, false), sketch.index(0));
        let value = sketch.define(dtype, false, Inst::Load(Load { from, when: Some(when), clip: None }));
        sketch.output(zero, value);
        let (code, last) = (mode.compile(&sketch.0), input.len() - 1);
        for (position, reads) in [(-1, 0), (last + 1, 0), (last, 1)] {
            run_raw(&code, &[input.address(), output.as_mut_ptr() as u64, position as u64, reads], 1);
        }
        assert!(same(from_bytes(dtype, &output)[0], input.get(last)), "{mode:?} {dtype}");
    }
}

#[test]
fn any_byte_but_zero_is_true() {
    for (mode, vector) in Mode::all().flat_map(|mode| [(mode, true), (mode, false)]) {
        let (mut sketch, step) = (Sketch::new(mode), if vector { mode.lanes() } else { 1 });
        let (buffer, index) = (sketch.buffer(DType::Bool, false), sketch.start(step));
        let value = sketch.load(buffer, index, 0, vector);
        sketch.output(index, value);
        let (input, mut output): (Vec<u8>, _) = ((0..=255).collect(), [9; 256]);
        run_raw(&mode.compile(&sketch.0), &[input.as_ptr() as u64, output.as_mut_ptr() as u64], 256 / step);
        assert_eq!(output, std::array::from_fn(|byte| u8::from(byte != 0)));
    }
}

#[test]
fn streaming_stores_and_prefetches_change_no_result() {
    for ((mode, dtype), run) in cases().flat_map(|case| [1, 2, 4].map(|run| (case, run))) {
        let (mut input, mut output) = (Fenced::new(dtype), MmapMut::map_anon(PAGE).unwrap());
        let mut sketch = Sketch::new(mode);
        let (from, to, zero) = (sketch.buffer(dtype, false), sketch.buffer(dtype, true), sketch.index(0));
        let beyond = sketch.address(from, zero, input.len() as usize, false);
        sketch.0.body.push(Stmt::Prefetch(beyond, None));
        let values = (0..run as usize).map(|element| sketch.load(from, zero, element * 8, true)).collect();
        let to = Address { stride: Some(sketch.index(run)), run: run as u32, ..Address::of(to, zero) };
        sketch.0.body.push(Stmt::Store(Store { to, values, when: None, lanes: None, streams: true }));
        run_raw(&mode.compile(&sketch.0), &[input.address(), output.as_mut_ptr() as u64], 1);

        let expected: Vec<_> =
            (0..mode.lanes() as i64 * run).map(|i| input.get(i % run * 8 + i / run)).collect();
        let got = from_bytes(dtype, &output[..expected.len() * dtype.bytes() as usize]);
        assert!(all_same(&got, &expected), "{mode:?} {dtype}, runs of {run}");
    }
}
