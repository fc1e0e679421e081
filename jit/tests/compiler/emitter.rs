//! The CUDA emitter alone, on programs that are written by hand to reach all of it.

use hotfuse_ir::launch::Arg;
use hotfuse_ir::loops::{Array, Inst, Reg, Stmt, Type};
use hotfuse_ir::{DType, Scalar, ScalarOp, ScalarOp::*};

use crate::builder::at;
use crate::cooperation;
use crate::host::Executable;
use crate::sample::Sample;

/// Values at which conversions round, wrap or saturate.
fn edge(dtype: DType, number: u64) -> Scalar {
    const INTS: [i64; 12] = [0, 1, -1, 2, -7, 127, -128, 255, (1 << 31) - 1, -1 << 31, i64::MAX, i64::MIN];
    const FLOATS: [f64; 16] = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        2.5,
        -0.3,
        1.00390625,
        1.00048828125,
        300.7,
        65520.0,
        -3e9,
        1e19,
        1e-7,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::NAN,
    ];
    match dtype.is_float() {
        true => Scalar::float(dtype, FLOATS[number as usize % 16]),
        false => Scalar::int(dtype, INTS[number as usize % 16 % 12]),
    }
}

/// Every operation on a dtype, on every pair of edge values.
fn operations(dtype: DType) -> Sample {
    const EXACT: [ScalarOp; 27] = [
        Neg,
        Abs,
        Add,
        Sub,
        Mul,
        Div,
        Rem,
        Fma,
        CopySign,
        Not,
        And,
        Or,
        Xor,
        Eq,
        Ne,
        Lt,
        Le,
        Floor,
        Ceil,
        Round,
        Trunc,
        Sqrt,
        InverseBinade,
        Shl,
        Shr,
        MulHigh,
        Bitcast,
    ];
    const CLOSE: [ScalarOp; 12] = [Pow, Exp, Exp2, Expm1, Log, Log2, Log10, Log1p, Sin, Cos, Tanh, Erf];
    let mut sample = Sample::new(2, 128, 1);
    let a = sample.operand(|thread| edge(dtype, thread));
    let b = sample.operand(|thread| edge(dtype, thread / 16));
    let condition = sample.operand(|thread| Scalar::bool(thread % 3 == 0));
    // The sign of a NaN is unspecified, and so is that of a zero that ties for an extremum.
    let groups: [(&[ScalarOp], f64); 6] = [
        (&EXACT, 0.0),
        (&CLOSE, 4.0),
        (&[Max, Min], f64::MIN_POSITIVE),
        (&[Exp2Approx], 64.0),
        (&[TanhApprox], 512.0),
        (&[RecipApprox, RsqrtApprox], 4.0),
    ];
    for (ops, ulps) in groups {
        for &op in ops.iter().filter(|op| op.accepts(dtype)) {
            let value = sample.code.apply(op, &[a, b, a][..op.arity()]);
            sample.result(&[value], None, if dtype.is_float() { ulps } else { 0.0 });
        }
    }
    if Ratio.accepts(dtype) {
        let total = sample.operand(|thread| Scalar::float(dtype, (thread as f64 - 99.5) * 0.37));
        let count = sample.operand(|thread| Scalar::float(dtype, (thread as f64).powi(4) + 1.0));
        let value = sample.code.apply(Ratio, &[total, count]);
        sample.result(&[value], None, 0.0);
        let size = |thread| edge(dtype, thread / 16).to_f64().abs();
        let divisor = sample.operand(|thread| {
            Scalar::float(dtype, if size(thread) > 1e37 { f64::INFINITY } else { size(thread) + 1.0 })
        });
        let value = sample.code.apply(DivApprox, &[a, divisor]);
        sample.result(&[value], None, 1.0);
        let gaps =
            [|at: f64| 1.0 - at * 0.07, |at: f64| [f64::NEG_INFINITY, f64::NAN, -1e30, 0.0][at as usize % 4]];
        for gap in gaps {
            let gap = sample.operand(|thread| Scalar::float(dtype, gap(thread as f64)));
            let value = sample.code.apply(Decay, &[gap]);
            sample.result(&[value], None, 4.0);
        }
    }
    let bytes = [(Encode(DType::F8E4M3), 448.0), (Encode(DType::F8E5M2), 57_344.0)];
    for (op, greatest) in bytes.into_iter().filter(|(op, _)| op.accepts(dtype)) {
        let [x, y] = [a, b].map(|operand| sample.code.apply(op, &[operand]));
        sample.result(&[x], None, 0.0);
        sample.result(&[x, y, y, x], None, 0.0);
        // A word's conversion does the clamp too. The sign of a NaN that went through one is unspecified.
        let [low, high] = [-greatest, greatest].map(|it| sample.code.constant(Scalar::float(dtype, it)));
        let [x, y] = [a, b].map(|operand| {
            let (is_nan, size) =
                (sample.code.apply(Ne, &[operand, operand]), sample.code.apply(Abs, &[operand]));
            let plain = sample.code.apply(Select, &[is_nan, size, operand]);
            let raised = sample.code.apply(Max, &[plain, low]);
            let clamped = sample.code.apply(Min, &[raised, high]);
            sample.code.apply(op, &[clamped])
        });
        sample.result(&[x, y, y, x], None, 0.0);
    }
    for to in DType::ALL {
        // A cast to a half type is rounded by its store, unless something else sees it.
        let [x, y] = [a, b].map(|operand| sample.code.apply(Cast(to), &[operand]));
        let chosen = sample.code.apply(Select, &[condition, x, y]);
        sample.result(&[chosen, y], None, 0.0);
        let [x, y] = [a, b].map(|operand| sample.code.apply(Cast(to), &[operand]));
        let chosen = sample.code.apply(Select, &[condition, x, y]);
        let widened = sample.code.apply(Cast(DType::F64), &[chosen]);
        sample.result(&[widened], None, 0.0);
    }
    for number in (0..16).step_by(2) {
        let constant = sample.code.constant(edge(dtype, number));
        sample.code.program.args.push(dtype);
        sample.args.push(Arg::Fixed(edge(dtype, number + 1).bits() as i64));
        let given = sample.code.define(dtype, Inst::Arg(number as usize / 2));
        sample.result(&[constant, given], None, 0.0);
    }
    sample
}

/// Runs of every length, masked, clipped at both ends, and opaque.
fn accesses(dtype: DType) -> Sample {
    let mut sample = Sample::new(2, 8, 1);
    let mut random = fastrand::Rng::with_seed(1);
    let when = sample.operand(|thread| Scalar::bool(thread != 5));
    for run in [1, 2, 4, 8, 16].into_iter().filter(|&run| u64::from(run) * dtype.bytes() <= 16) {
        let (skew, len) = (run - 1, 14 * run + 2);
        let values: Vec<_> =
            (0..len).map(|_| Scalar::int(dtype, random.i64(-100..100) * random.i64(0..3))).collect();
        let buffer = sample.input(&values, skew);
        let code = &mut sample.code;
        let (index, ends) = (code.thread(run), [0, len.into()].map(|end| code.index(end)));
        let loaded = code.load(at(buffer, index, -i64::from(skew), run), Some(when), Some(ends));
        let copy = code.define(dtype, Inst::Opaque(loaded));
        for source in [loaded, copy] {
            let code = &mut sample.code;
            let filler = code.constant(Scalar::int(dtype, 1));
            let mut elements = code.elements(source, run);
            for (k, element) in elements.iter_mut().enumerate() {
                let offset = code.index(k as i64 - i64::from(skew));
                let position = code.apply(Add, &[index, offset]);
                let [after, before] =
                    [code.apply(Le, &[ends[0], position]), code.apply(Lt, &[position, ends[1]])];
                let inside = code.apply(And, &[after, before]);
                *element = code.apply(Select, &[inside, *element, filler]);
            }
            sample.result(&elements, Some(when), 0.0);
        }
    }
    sample
}

/// Loops, branches and arrays, each of which goes another way in each thread.
fn control_flow() -> Sample {
    let mut sample = Sample::new(3, 50, 1);
    let code = &mut sample.code;
    code.program.arrays.push(Array { entry: Type { dtype: DType::I32, vector: false }, len: 4 });
    let (thread, [zero, three, four]) = (code.thread(1), [0, 3, 4].map(|value| code.index(value)));
    let (multiplier, shift) = (code.index(0xaaaa_aaab), code.index(33));
    let third = code.define(DType::I32, Inst::Scale { value: thread, multiplier, shift });
    code.repeat(4, |code, index| {
        let value = code.affine(index, 100, third);
        code.push(Stmt::Keep { array: 0, index, value });
    });
    let (total, counter) = (code.register(DType::I32), code.register(DType::I32));
    code.push(Stmt::Var(total, zero));
    let body = code.nested(|code| {
        let entry = code.apply(Rem, &[counter, four]);
        let (kept, before) =
            (code.define(DType::I32, Inst::Kept(0, entry)), code.define(DType::I32, Inst::Get(total)));
        let [then, otherwise] = [Add, Xor].map(|op| {
            code.nested(|code| {
                let after = code.apply(op, &[before, kept]);
                code.push(Stmt::Set(total, after));
            })
        });
        let condition = code.apply(Lt, &[entry, three]);
        code.push(Stmt::If(condition, then, otherwise));
    });
    code.push(Stmt::For { counter, start: third, end: thread, step: three, body });
    let total = code.define(DType::I32, Inst::Get(total));
    sample.result(&[total], None, 0.0);
    sample
}

/// Quotients that lie as near to halfway between two f32 values as any can, among zeros and extremes.
fn hard_divisions(blocks: u64) -> Sample {
    let mut sample = Sample::new(blocks, 256, 1);
    let mut random = fastrand::Rng::with_seed(1);
    let pairs: Vec<[f32; 2]> = (0..sample.threads())
        .map(|_| {
            let b =
                if random.u8(..16) == 0 { 0xff_ffff - random.u64(..8) } else { random.u64(1 << 23..1 << 24) }
                    | 1;
            // `halfway * b` is within `miss` of a multiple of 2^25.
            let inverse = (0..5).fold(b, |x, _| x.wrapping_mul(2_u64.wrapping_sub(b.wrapping_mul(x))));
            let miss = (2 * random.i64(-4..4) + 1) as u64;
            let halfway = inverse.wrapping_mul(miss) % (1 << 25);
            let a = (halfway * b).wrapping_sub(miss) >> 25;
            [a, b].map(|digits| match random.u8(..32) {
                0 => 0.0,
                1 => f32::from_bits(random.u32(..)),
                2 => digits as f32 * 2_f32.powi(random.i32(-75..52)) * 2_f32.powi(random.i32(-100..52)),
                _ => digits as f32 * 2_f32.powi(random.i32(-88..42)),
            } * if random.bool() { 1.0 } else { -1.0 })
        })
        .collect();
    let operands = [0, 1]
        .map(|side| sample.operand(|thread| Scalar::float(DType::F32, pairs[thread as usize][side].into())));
    let [a, b] = operands;
    let quotient = sample.code.apply(Div, &[a, b]);
    let [back, inverse] = [[a, quotient], [b, a]].map(|pair| sample.code.apply(Div, &pair));
    sample.result(&[quotient, back, inverse, a], None, 0.0);
    // These are only rounded, and their dividends reach down to the subnormal numbers.
    let limit = sample.code.constant(Scalar::float(DType::F32, 448.0));
    for (power, op) in
        [(-60, Round), (-45, Encode(DType::F8E5M2)), (-90, Cast(DType::F16)), (-1, Cast(DType::I32))]
    {
        let scales =
            [power, power / 3].map(|it| sample.code.constant(Scalar::float(DType::F32, 2_f64.powi(it))));
        let small = [[a, scales[0]], [b, scales[1]]].map(|factors| sample.code.apply(Mul, &factors));
        let quotient = sample.code.apply(Div, &small);
        let clamped = sample.code.apply(Min, &[quotient, limit]);
        let rounded = sample.code.apply(op, &[clamped]);
        sample.result(&[rounded], None, 0.0);
    }
    sample
}

/// Sums and products of random bits, on each kind of word that a pair can come from.
fn pairs(half: DType, blocks: u64) -> Sample {
    let mut sample = Sample::new(blocks, 256, 1);
    let (mut random, count) = (fastrand::Rng::with_seed(1), 4 * sample.threads());
    let [a, b] = [1, 16].map(|period| {
        let value = |at| match at {
            ..256 => edge(half, at / period),
            _ => Scalar::from_bits(half, random.u16(..).into()),
        };
        let buffer = sample.input(&Vec::from_iter((0..count).map(value)), 0);
        let index = sample.code.thread(4);
        let run = sample.code.load(at(buffer, index, 0, 4), None, None);
        sample.code.elements(run, 4)
    });
    let constants = [3.0, -0.0, 0.5, 0.5].map(|value| sample.code.constant(Scalar::float(DType::F32, value)));
    let mut each = |op, operands: &[&[Reg]]| -> Vec<Reg> {
        (0..4).map(|k| sample.code.apply(op, &Vec::from_iter(operands.iter().map(|it| it[k])))).collect()
    };
    let [a, b] = [a, b].map(|narrow| each(Cast(DType::F32), &[&narrow]));
    let (negated, quotient) = (each(Neg, &[&b]), each(Div, &[&a, &b]));
    let mut rounded = |wide: &[Reg]| {
        let narrow = each(Cast(half), &[wide]);
        each(Cast(DType::F32), &[&narrow])
    };
    let (rounded, swapped) = (rounded(&quotient), [b[1], b[0], b[3], b[3]]);
    let mut results = Vec::new();
    for op in [Add, Sub, Mul] {
        // The last of these does not fit the half type, so it must not be packed.
        for other in [&b[..], &negated, &rounded, &swapped, &constants, &quotient] {
            let wide = each(op, &[&a, other]);
            let first = each(Cast(half), &[&wide]);
            let again = each(Cast(DType::F32), &[&first]);
            let wide = each(op, &[&b, &again]);
            let second = each(Cast(half), &[&wide]);
            results.extend([first, vec![second[0], second[1], second[3], second[2]], again]);
        }
    }
    results.iter().for_each(|values| sample.result(values, None, 0.0));
    sample
}

#[test]
fn half_types_are_added_and_multiplied_in_pairs() {
    for half in [DType::F16, DType::BF16] {
        let source = hotfuse_jit::source(&pairs(half, 1).program(), &crate::sample::TARGET);
        // Each operation is on two words, and only its first use of the quotient is left out.
        for op in ["add", "sub", "mul"] {
            assert_eq!(source.matches(&format!("= {op}_{half}(")).count(), 2 * (2 * 6 - 1));
        }
    }
}

fn samples() -> Vec<(String, Sample)> {
    let mut samples =
        vec![("control flow".to_owned(), control_flow()), ("divisions".into(), hard_divisions(100))];
    for dtype in DType::ALL {
        samples.push((format!("operations on {dtype}"), operations(dtype)));
        samples.push((format!("accesses to {dtype}"), accesses(dtype)));
    }
    samples.extend([DType::F16, DType::BF16].map(|half| (format!("pairs of {half}"), pairs(half, 16))));
    samples.extend(cooperation::samples());
    samples
}

#[test]
#[ignore = "needs g++"]
fn needs_cxx_emitted_kernels_do_what_their_programs_say() {
    let samples = samples();
    let programs: Vec<_> = samples.iter().map(|(_, sample)| sample.program()).collect();
    let executable = Executable::build(&programs);
    for (name, sample) in &samples {
        sample.check(name, |launches, memory| executable.run(launches, memory));
    }
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs NVRTC"]
fn needs_nvrtc_every_template_compiles_for_every_architecture() {
    use cooperation::{combines, grid_barriers, shared_runs};
    let mut samples = vec![control_flow(), combines(1024, 1, 9, &[1023, 0x3e0]), combines(8, 1, 2, &[5])];
    samples.extend([DType::F32, DType::F64, DType::I8, DType::I16, DType::I64].map(operations));
    samples.extend([DType::Bool, DType::F16, DType::BF16, DType::F64].map(accesses));
    samples.extend([DType::F16, DType::BF16].map(|half| pairs(half, 1)));
    samples.extend([combines(256, 4, 9, &[31, 255, 0]), grid_barriers(4), shared_runs(DType::U8)]);
    let programs: Vec<_> = samples.iter().map(Sample::program).collect();
    let jobs = programs.iter().flat_map(|program| [75, 80, 90, 100].map(|arch| (program, arch)));
    crate::parallel::for_each(
        jobs.filter(|&(program, arch)| program.cluster == 1 || arch >= 90),
        |(program, arch)| {
            crate::gpu::assert_compiles(program, arch);
        },
    );
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn needs_gpu_emitted_kernels_do_what_their_programs_say() {
    let hotfuse_ir::target::Target::Gpu(gpu) = crate::gpu::target() else {
        unreachable!("the device is a GPU")
    };
    let runnable = samples().into_iter().filter(|(_, sample)| sample.code.program.cluster <= gpu.max_cluster);
    crate::parallel::for_each(runnable, |(name, sample)| sample.check(&name, crate::gpu::run));
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn needs_gpu_division_is_correctly_rounded() {
    hard_divisions(16_384).check("divisions", crate::gpu::run);
}
