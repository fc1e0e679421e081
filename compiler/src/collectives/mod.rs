//! Expands each all-reduce across threads into butterfly shuffles within a warp, and then trips through shared memory
//! between warps and between the blocks of a cluster.
//!
//! Every step is symmetric or is done in one order by all, so all lanes get the same bits.

mod area;
mod exchange;
mod trip;

use std::cmp::Reverse;

use hotfuse_ir::loops::{Combine, Exchange, Inst, LaneDigits, Program, Reg, Stmt, WARP};
use hotfuse_ir::target::Capabilities;
use hotfuse_ir::{DType, ScalarOp};

use crate::code::Code;
use area::{Area, Demand};
use exchange::Exchanger;
pub(crate) use trip::MOST_BYTES;
use trip::Route;

/// The shared memory that a block of this many lanes can use for its running totals. Half is left for a pipeline.
pub(crate) fn spare_bytes(target: &Capabilities, lanes: u32) -> u32 {
    (target.shared_bytes / 2).saturating_sub(trip::least_bytes(lanes))
}

/// What a block that has taken so much shared memory can take besides, and still leave its all-reduces all that they want.
pub(crate) fn bytes_left(target: &Capabilities, taken: u32) -> u32 {
    target.shared_bytes.saturating_sub(taken + MOST_BYTES)
}

/// The same program with no [`Stmt::Combine`], if its lanes are threads. A vector's lanes combine by themselves.
pub fn expand(program: Program, target: Capabilities) -> Program {
    let is_combine = |stmt: &Stmt| matches!(stmt, Stmt::Combine(_));
    if target.lanes.are_simd() || !program.body.iter().any(|stmt| stmt.any(&is_combine)) {
        return program;
    }
    let start = program.shared_bytes().next_multiple_of(16);
    let stage_bytes = trip::stage_bytes(target.shared_bytes.saturating_sub(program.shared_bytes()));
    let (digits, cluster, mut survey) =
        (program.lane_digits(), program.cluster, Survey { stage_bytes, ..Survey::default() });
    // A block's shared memory may be written only once it has started. The wait for that must run exactly once, so it
    // stands outside all loops and branches, but as late as it can.
    let mut before_cluster = 0;
    for stmt in &program.body {
        survey.visit(&program, stmt, false);
        before_cluster += usize::from(!survey.leaves_block);
    }

    let (mut code, mut body) = Code::reopen(program, target);
    if survey.inbox.is_any() {
        body.insert(before_cluster, Stmt::Exchange(Exchange::AwaitOpen));
        code.push(Stmt::Exchange(Exchange::Open));
    }
    let stage = Area::new(&mut code, start, survey.stage);
    let inbox = Area::new(&mut code, start + survey.stage.bytes(), survey.inbox);
    let mut pass = Pass {
        exchanger: Exchanger::new(&mut code, digits, cluster, stage, inbox),
        code,
        digits,
        cluster,
        stage_bytes,
    };
    pass.block(body);
    pass.code.finish(digits.lanes, cluster).0
}

/// A value on its way to being combined.
#[derive(Clone, Copy)]
struct Partial {
    reg: Reg,
    op: ScalarOp,
    /// At least 32 bits wide, which is the least that a shuffle moves.
    dtype: DType,
}

/// Each value with the register for its result. Wide values go first, which keeps them aligned in shared memory.
fn partials(combine: &Combine, dtype_of: impl Fn(Reg) -> DType) -> (Vec<Partial>, Vec<Reg>) {
    let partial = |&(op, reg): &(ScalarOp, Reg)| Partial {
        reg,
        op,
        dtype: Some(dtype_of(reg)).filter(|dtype| dtype.bytes() >= 4).unwrap_or(DType::I32),
    };
    let mut pairs: Vec<_> = combine.values.iter().map(partial).zip(combine.results.iter().copied()).collect();
    pairs.sort_by_key(|(partial, _)| (Reverse(partial.dtype.bytes()), partial.dtype, partial.op));
    pairs.into_iter().unzip()
}

/// Combines the lanes of a warp that differ only in `bits`. The values advance together, so that their latencies overlap.
fn butterfly(code: &mut Code, partials: &mut [Partial], bits: u32) {
    for bit in (0..WARP.ilog2()).rev().map(|place| 1 << place).filter(|bit| bits & bit != 0) {
        for partial in partials.iter_mut() {
            let other = code.shuffle(partial.reg, bit);
            partial.reg = code.apply(partial.op, &[partial.reg, other]);
        }
    }
}

/// What a program's trips need, which has to be known before the first is written.
#[derive(Default)]
struct Survey {
    /// The most that one trip may stage.
    stage_bytes: u32,
    stage: Demand,
    /// Apart from the stage, since only a push by every block makes it safe to write again.
    inbox: Demand,
    leaves_block: bool,
}

impl Survey {
    fn visit(&mut self, program: &Program, stmt: &Stmt, is_nested: bool) {
        match stmt {
            Stmt::Combine(combine) => {
                let (partials, _) = partials(combine, |reg| program.type_of(reg).dtype);
                let dtypes: Vec<_> = partials.iter().map(|partial| partial.dtype).collect();
                for (trip, values) in
                    trip::plan(combine, &dtypes, program.lane_digits(), program.cluster, self.stage_bytes)
                {
                    let demand = if trip.route == Route::Push { &mut self.inbox } else { &mut self.stage };
                    demand.add(trip.bytes(dtypes[values].iter().copied()), is_nested);
                    self.leaves_block |= trip.route != Route::Local;
                }
            }
            Stmt::For { body, .. } => body.iter().for_each(|stmt| self.visit(program, stmt, true)),
            Stmt::If(_, then, otherwise) => {
                then.iter().chain(otherwise).for_each(|stmt| self.visit(program, stmt, true))
            }
            _ => {}
        }
    }
}

struct Pass {
    code: Code,
    exchanger: Exchanger,
    digits: LaneDigits,
    cluster: u32,
    stage_bytes: u32,
}

impl Pass {
    fn block(&mut self, body: Vec<Stmt>) {
        for mut stmt in body {
            match &mut stmt {
                Stmt::Combine(combine) => {
                    self.all_reduce(combine);
                    continue;
                }
                Stmt::For { body, .. } => self.nested(body),
                Stmt::If(_, then, otherwise) => {
                    [then, otherwise].into_iter().for_each(|body| self.nested(body))
                }
                _ => {}
            }
            self.code.push(stmt);
        }
    }

    fn nested(&mut self, body: &mut Vec<Stmt>) {
        self.code.open_body();
        self.block(std::mem::take(body));
        *body = self.code.close();
    }

    fn all_reduce(&mut self, combine: &Combine) {
        let code = &mut self.code;
        let (mut partials, results) = partials(combine, |reg| code.type_of(reg).dtype);
        for partial in &mut partials {
            code.pin(partial.reg);
            partial.reg = code.apply(ScalarOp::Cast(partial.dtype), &[partial.reg]);
        }
        butterfly(code, &mut partials, combine.lane_bits & self.digits.all() & self.digits.shuffled());
        let dtypes: Vec<_> = partials.iter().map(|partial| partial.dtype).collect();
        for (trip, values) in trip::plan(combine, &dtypes, self.digits, self.cluster, self.stage_bytes) {
            self.exchanger.exchange(code, &trip, combine.breadth, &mut partials[values]);
        }
        for (partial, result) in partials.iter().zip(results) {
            let cast = ScalarOp::Cast(code.type_of(result).dtype);
            code.push(Stmt::Let(result, Inst::Apply(cast, [partial.reg].into_iter().collect())));
        }
    }
}
