//! Threads that work together: programs that reach all of it, and the races that the checkers must find in them.

use hotfuse_ir::loops::{Address, Exchange, Inst, Load, Program, Scope, Shared, Space, Stmt};
use hotfuse_ir::{DType, Scalar, ScalarOp, ScalarOp::*};

use crate::builder::at;
use crate::host::Executable;
use crate::interpret;
use crate::sample::{Sample, TARGET};

/// `Combine`s of this many values of mixed types over each of `masks`, in a loop.
pub fn combines(lanes: u32, cluster: u32, values: usize, masks: &[u32]) -> Sample {
    use DType::*;
    const KINDS: [(ScalarOp, DType); 9] = [
        (Add, F32),
        (Max, F32),
        (Add, F64),
        (Min, I64),
        (Add, U8),
        (Max, Bool),
        (Mul, I32),
        (Min, I8),
        (Add, F32),
    ];
    let mut sample = Sample::new(cluster.into(), lanes, cluster);
    let mut random = fastrand::Rng::with_seed(lanes.into());
    let seed = sample.operand(|_| Scalar::int(I32, random.i64(-500..500)));
    let code = &mut sample.code;
    let digest = code.register(I32);
    code.push(Stmt::Var(digest, seed));
    code.repeat(3, |code, turn| {
        for (number, &mask) in masks.iter().enumerate() {
            let partials = (0..values).map(|k| {
                let (op, dtype) = KINDS[k % KINDS.len()];
                let (value, one) = (code.affine(turn, 2 * k as i64 + 2, seed), code.index(1));
                let odd = code.apply(Or, &[value, one]);
                (op, code.apply(Cast(dtype), &[if op == Mul { odd } else { value }]))
            });
            let partials: Vec<_> = partials.collect();
            let mut mixed = code.define(I32, Inst::Get(digest));
            for total in code.combine(&partials, mask, number != 1) {
                let total = code.apply(Cast(I32), &[total]);
                mixed = code.affine(mixed, 31, total);
            }
            code.push(Stmt::Set(digest, mixed));
        }
    });
    let digest = code.define(I32, Inst::Get(digest));
    sample.result(&[digest], None, 0.0);
    sample
}

/// Each thread reads the runs that the thread at the other end of its block put in shared memory.
pub fn shared_runs(dtype: DType) -> Sample {
    const LANES: u32 = 64;
    let mut sample = Sample::new(2, LANES, 1);
    let runs = [1, 2, 4, 8, 16].into_iter().filter(|&run| u64::from(run) * dtype.bytes() <= 16);
    for (buffer, run) in runs.enumerate() {
        let value = |k: u32| move |thread: u64| Scalar::int(dtype, (thread as i64 * 7 + i64::from(k)) % 101);
        let values: Vec<_> = (0..run).map(|k| sample.operand(value(k))).collect();
        let code = &mut sample.code;
        code.program.shared.push(Shared { dtype, start: code.program.shared_bytes(), len: LANES * run });
        let (lane, ends) = (code.define(DType::I32, Inst::Lane), [0, (LANES - 1) * run]);
        let [mine, theirs] = [(1, ends[0]), (-1, ends[1])].map(|(sign, first)| {
            let first = code.index(first.into());
            let index = code.affine(lane, sign * i64::from(run), first);
            Address { space: Space::Shared, ..at(buffer, index, 0, run) }
        });
        code.store(mine, &values, None);
        code.push(Stmt::Barrier(Scope::Block));
        let loaded = code.define(dtype, Inst::Load(Load { from: theirs, when: None, clip: None }));
        let elements = code.elements(loaded, run);
        sample.result(&elements, None, 0.0);
    }
    sample
}

/// In each of three rounds, a thread adds what the thread at the other end of the grid stored in the round before.
pub fn grid_barriers(blocks: u64) -> Sample {
    let mut sample = Sample::new(blocks, 64, 1);
    let mut value = sample.operand(|thread| Scalar::int(DType::I32, (thread * thread % 1009) as i64));
    let (thread, last) = (sample.code.thread(1), sample.code.index(sample.threads() as i64 - 1));
    let mirrored = sample.code.affine(thread, -1, last);
    for _ in 0..3 {
        sample.result(&[value], None, 0.0);
        let code = &mut sample.code;
        code.push(Stmt::Barrier(Scope::Grid));
        let other = code.load(at(code.program.buffers.len() - 1, mirrored, 0, 1), None, None);
        value = code.affine(other, 3, value);
    }
    sample.result(&[value], None, 0.0);
    sample
}

pub fn samples() -> Vec<(String, Sample)> {
    let mut samples = vec![("barriers of the grid".to_owned(), grid_barriers(12))];
    samples.extend(DType::ALL.map(|dtype| (format!("shared runs of {dtype}"), shared_runs(dtype))));
    let shapes: [(u32, u32, usize, &[u32]); 15] = [
        (1, 1, 2, &[0]),
        (8, 1, 9, &[7, 5, 2]),
        (64, 1, 1, &[63]),
        (256, 1, 2, &[255, 127, 0xe0, 0xa5]),
        (1024, 1, 3, &[1023, 0x3f8, 0x3e0, 0x201]),
        (512, 1, 20, &[0x1e0, 511, 0x1f0]),
        (128, 1, 64, &[0x60]),
        (256, 8, 1, &[255]),
        (256, 4, 3, &[255, 255, 127]),
        (4, 8, 2, &[3, 1, 0]),
        (64, 3, 9, &[63, 32, 31]),
        (256, 2, 12, &[0xe0, 255, 255]),
        (128, 4, 9, &[127, 127, 0x7c]),
        (64, 8, 5, &[0, 63, 63]),
        (1024, 2, 3, &[0]),
    ];
    // The lanes, their odd digit, the cluster, the values and the masks.
    let odd_shapes: [(u32, u32, u32, usize, &[u32]); 5] = [
        (160, 32, 1, 2, &[63, 32, 31]),
        (288, 1, 1, 20, &[62, 1, 6]),
        (96, 8, 1, 3, &[15, 48, 63]),
        (320, 8, 4, 2, &[15, 112, 127]),
        (768, 256, 2, 9, &[511, 0x1e0]),
    ];
    for (lanes, odd_digit, cluster, values, masks) in odd_shapes {
        let mut sample = combines(lanes, cluster, values, masks);
        sample.code.program.odd_digit = odd_digit;
        samples.push((format!("{values} values over {masks:x?} of {cluster} x {lanes} lanes"), sample));
    }
    for (lanes, cluster, values, masks) in shapes {
        let name = format!("{values} values over {masks:x?} of {cluster} x {lanes} lanes");
        samples.push((name, combines(lanes, cluster, values, masks)));
    }
    samples
}

#[test]
fn expanded_collectives_give_the_same_totals_with_no_race() {
    crate::parallel::for_each(samples(), |(name, sample)| {
        sample.check(&name, |launches, memory| interpret::run(launches, &TARGET, memory));
    });
}

/// An edit of a program that replaces each statement which is `from`.
fn replacing(from: Stmt, to: Scope) -> impl Fn(&mut Stmt) {
    move |stmt| {
        if *stmt == from {
            *stmt = Stmt::Barrier(to);
        }
    }
}

#[test]
fn the_interpreter_reports_broken_cooperation() {
    let (block, pushes, pulls) =
        (|| combines(64, 1, 1, &[63]), || combines(64, 2, 1, &[63]), || combines(1024, 2, 3, &[0]));
    let narrower = |from, to| replacing(Stmt::Barrier(from), to);
    let one_half = |stmt: &mut Stmt| {
        // The turn's lowest bit picks the half.
        if let Stmt::Let(_, Inst::Apply(op @ And, operands)) = stmt {
            (*op, operands[0]) = (Xor, operands[1]);
        }
    };
    let short = |stmt: &mut Stmt| {
        if let Stmt::Exchange(Exchange::Receive { bytes, .. }) = stmt {
            *bytes -= 4;
        }
    };
    type Edit<'a> = &'a dyn Fn(&mut Stmt);
    let breakages: [(Sample, Edit, &str); 7] = [
        (block(), &narrower(Scope::Block, Scope::Warp), "is read while another thread may be writing"),
        (block(), &one_half, "race"),
        (shared_runs(DType::F16), &narrower(Scope::Block, Scope::Warp), "race"),
        (pushes(), &replacing(Stmt::Exchange(Exchange::AwaitOpen), Scope::Block), "before it has started"),
        (pushes(), &short, "waits for 12 bytes, and is sent 16"),
        (pulls(), &narrower(Scope::Cluster, Scope::Block), "before it has started"),
        (grid_barriers(2), &narrower(Scope::Grid, Scope::Block), "unspecified"),
    ];
    for (sample, edit, wanted) in breakages {
        let mut program = sample.program();
        Stmt::walk(&mut program.body, &mut |stmt| edit(stmt));
        let fault = fault_of(&sample, program);
        assert!(fault.contains(wanted), "{fault}, in place of {wanted:?}");
    }
}

#[test]
fn a_sender_speaks_for_its_warp_only_after_a_barrier() {
    let sample = combines(32, 2, 1, &[31]);
    let mut program = sample.program();
    Stmt::walk(&mut program.body, &mut |stmt| {
        if let Stmt::For { body, .. } = stmt {
            body.retain(|stmt| *stmt != Stmt::Barrier(Scope::Warp));
        }
    });
    let fault = fault_of(&sample, program);
    assert!(fault.contains("is written while another thread may be reading"), "{fault}");
}

fn fault_of(sample: &Sample, program: Program) -> String {
    let launch = sample.launch(program);
    interpret::run(&launch, &TARGET, &mut sample.memory.with_scratch(&launch)).unwrap_err()
}

#[test]
#[ignore = "needs g++"]
fn needs_cxx_the_host_reports_broken_kernels() {
    let (block, cluster) = (|| combines(64, 1, 1, &[63]), || combines(32, 8, 1, &[31]));
    let breakages = [
        (block(), "sync_block();", "", "race"),
        (block(), " & 1;", " & 0;", "race"),
        (block(), "sync_block();", "if (threadIdx.x == 1) return; sync_block();", "deadlock"),
        (block(), "(in0 + ", "(in0 + 1 + ", "out of bounds"),
        (block(), "load<4>(in0 + ", "load<4>((const u8*)in0 + 1 + ", "misaligned"),
        (cluster(), " & 1;", " & 0;", "race"),
        (cluster(), "await_cluster();", "", "before it has started"),
    ];
    for (sample, from, to, wanted) in breakages {
        let launch = sample.launch(sample.program());
        let executable = Executable::build_edited([&launch[0].program], |kernel| kernel.replace(from, to));
        let fault = executable.run(&launch, &mut sample.memory.with_scratch(&launch)).unwrap_err();
        assert!(fault.contains(wanted), "with {to:?} for {from:?}: {fault}");
    }
}
