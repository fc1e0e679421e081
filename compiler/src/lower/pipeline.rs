//! Software pipelining. In each step of an innermost loop, a thread fetches what a later step loads into shared memory.
//!
//! The bytes in flight then depend neither on registers nor on occupancy, and memory stays busy through barriers and
//! arithmetic. A thread reads only what it fetched itself, so no barrier is added, and no result changes.

use hotfuse_ir::DType;
use hotfuse_ir::ScalarOp::{Add, Lt, Min, Select};
use hotfuse_ir::index::Index;
use hotfuse_ir::kernel::{Access, AxisSet};
use hotfuse_ir::launch::Slot;
use hotfuse_ir::loops::{Address, Fetch, Inst, Load, Program, Reg, Shared, Space, Stmt, Type};
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::Capabilities;
use rustc_hash::{FxHashMap, FxHashSet};

use super::mapping::Part;
use crate::code::Code;
use crate::collectives;

/// The sizes of the runs that can be fetched. Each has a region of its own, in which the threads' cells are interleaved.
/// That avoids bank conflicts, and no byte belongs to two threads, even in different loops.
const CELL_BYTES: [u32; 3] = [16, 8, 4];

/// A number of cells of each size.
type Cells = [u32; CELL_BYTES.len()];

/// The program with up to so many stages in each innermost loop: as many as there is room for. `readings` has an entry for
/// each buffer.
pub(super) fn pipelined(
    mut program: Program,
    stages: u32,
    readings: &[Reading],
    target: Capabilities,
) -> Program {
    let (mut loops, mut cells) = (FxHashMap::default(), Cells::default());
    let types = program.registers.clone();
    Stmt::walk(&mut program.body, &mut |stmt| {
        if let Stmt::For { counter, body, .. } = stmt
            && !body.iter().any(|stmt| stmt.any(&|stmt| matches!(stmt, Stmt::For { .. })))
        {
            let mut survey = Survey { types: &types, readings, found: Foreseeable::default() };
            cells = most(cells, survey.block(body, Cells::default()));
            loops.extend((!survey.found.loads.is_empty()).then_some((*counter, survey.found)));
        }
    });
    let (lanes, cluster, first) = (program.lanes, program.cluster, program.shared_bytes());
    let bytes = CELL_BYTES.iter().zip(cells).map(|(size, cells)| size * cells * lanes);
    let room = collectives::bytes_left(&target, first);
    let stages = stages.min(room.checked_div(bytes.sum()).unwrap_or(0));
    if stages < Schedule::FEWEST_STAGES {
        return program;
    }
    let (mut code, body) = Code::reopen(program, target);
    let lane = code.pure(Inst::Lane, Type { dtype: code.index, vector: false }, 0);
    let ring = Ring { first, cells, stages, lanes, lane: code.bind(lane, lanes.into()) };
    let mut pass = Pass { code, ring, loops };
    pass.block(body);
    pass.code.finish(lanes, cluster).0
}

/// How a kernel's threads share the elements of a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    /// Each load has elements of its own, in whole sectors.
    Once,
    /// A loop along the row walks through it, and neighbouring lanes want the same element. Most steps find that in L1, where one
    /// load serves all lanes. Their fetches of it would go one after another, so it is not fetched.
    Broadcast,
    Again,
}

impl Reading {
    pub fn of(Part { kernel, schedule, .. }: &Part, slot: Slot) -> Self {
        let (points, inner) = (kernel.shared().volume(&kernel.axes), schedule.innermost(kernel));
        let (lanes, run) = inner.map_or((1, 1), |dim| (schedule.dims[dim].lanes, schedule.dims[dim].run));
        let loads = || kernel.accesses().filter(|it| !it.writes && kernel.buffers[it.buffer].slot == slot);
        let is_own = |access: Access| {
            AxisSet::of(access.at) == kernel.shared()
                && access.bytes / access.width >= points
                && u64::from(run) * access.width <= CELL_BYTES[0].into()
        };
        let is_broadcast = |access: Access| {
            let axes = AxisSet::of(access.at);
            axes.meets(kernel.row)
                && kernel.shared().iter().next_back().is_some_and(|inner| !axes.contains(inner))
        };
        if loads().all(is_own) {
            Self::Once
        } else if lanes > 1 && schedule.loops_over_row(kernel) && loads().all(is_broadcast) {
            Self::Broadcast
        } else {
            Self::Again
        }
    }
}

fn most(a: Cells, b: Cells) -> Cells {
    std::array::from_fn(|size| a[size].max(b[size]))
}

/// Where a load's run lies in each stage.
#[derive(Clone, Copy)]
struct Cell {
    /// Its place in [`CELL_BYTES`].
    size: usize,
    number: u32,
    dtype: DType,
    /// See [`Fetch::Start`].
    cached: bool,
}

/// What can be known of a loop's later steps.
#[derive(Default)]
struct Foreseeable {
    /// The loads whose addresses and masks follow from the loop's counter.
    loads: FxHashMap<Reg, Cell>,
    /// The registers of the body that do not.
    unknown: FxHashSet<Reg>,
}

impl Foreseeable {
    fn has_all_of(&self, inst: &Inst) -> bool {
        !inst.operands().iter().any(|reg| self.unknown.contains(reg))
    }
}

struct Survey<'a> {
    types: &'a [Type],
    readings: &'a [Reading],
    found: Foreseeable,
}

impl Survey<'_> {
    /// Gives each foreseeable load the next free cell, and returns how many are then taken.
    fn block(&mut self, body: &[Stmt], mut taken: Cells) -> Cells {
        for stmt in body {
            match stmt {
                Stmt::Let(_, inst @ (Inst::Apply(..) | Inst::Scale { .. }))
                    if self.found.has_all_of(inst) => {}
                Stmt::Let(reg, inst) => {
                    if let Inst::Load(Load { from, .. }) = inst
                        && from.space == Space::Global
                        && self.found.has_all_of(inst)
                        && self.readings[from.buffer] != Reading::Broadcast
                        && let dtype = self.types[reg.0 as usize].dtype
                        && let Some(size) =
                            CELL_BYTES.iter().position(|&it| it == from.run * dtype.bytes() as u32)
                    {
                        let cached = self.readings[from.buffer] != Reading::Once;
                        self.found.loads.insert(*reg, Cell { size, number: taken[size], dtype, cached });
                        taken[size] += 1;
                    }
                    // The neighbouring lanes load the same runs.
                    if let Inst::Shifted(runs, _) = inst {
                        runs.iter().for_each(|&run| {
                            _ = self.found.loads.entry(run).and_modify(|cell| cell.cached = true)
                        });
                    }
                    self.found.unknown.insert(*reg);
                }
                Stmt::Combine(combine) => self.found.unknown.extend(&combine.results),
                Stmt::If(condition, then, otherwise) if !self.found.unknown.contains(condition) => {
                    taken = most(self.block(then, taken), self.block(otherwise, taken));
                }
                _ => {}
            }
        }
        taken
    }
}

/// The stages in shared memory, which a loop's steps use in turn.
struct Ring {
    /// Where it starts, in bytes.
    first: u32,
    /// The cells of each thread in each stage.
    cells: Cells,
    stages: u32,
    lanes: u32,
    lane: Index,
}

impl Ring {
    /// This thread's place for a run in one stage.
    fn address(&self, code: &mut Code, Cell { size, number, dtype, .. }: Cell, stage: &Index) -> Address {
        let region = |size: usize| CELL_BYTES[size] * self.cells[size] * self.stages * self.lanes;
        let (start, width) = (self.first + (0..size).map(region).sum::<u32>(), dtype.bytes() as u32);
        let buffer = code.shared(Shared { dtype, start, len: region(size) / width });
        let row = stage.clone() * self.cells[size].into() + i64::from(number);
        let run = CELL_BYTES[size] / width;
        Address {
            run,
            ..code.shared_address(buffer, &((row * self.lanes.into() + self.lane.clone()) * run.into()))
        }
    }
}

/// A loop that is being pipelined.
struct Pipeline<'a> {
    counter: Reg,
    end: Reg,
    step: Reg,
    body: &'a [Stmt],
    found: &'a Foreseeable,
    /// The variables that hold the counter of the next step to fetch, and the stage for it.
    ahead: Reg,
    stage: Reg,
}

/// The registers that stand for those of the body, in a copy of it.
type Renamed = FxHashMap<Reg, Reg>;

struct Pass {
    code: Code,
    ring: Ring,
    /// The loops to pipeline, by their counters.
    loops: FxHashMap<Reg, Foreseeable>,
}

impl Pass {
    fn block(&mut self, body: Vec<Stmt>) {
        for mut stmt in body {
            match &mut stmt {
                Stmt::For { counter, start, end, step, body } => match self.loops.remove(counter) {
                    Some(found) => *body = self.pipeline(*counter, [*start, *end, *step], body, &found),
                    None => *body = self.nested(|pass| pass.block(std::mem::take(body))),
                },
                Stmt::If(_, then, otherwise) => {
                    for body in [then, otherwise] {
                        *body = self.nested(|pass| pass.block(std::mem::take(body)));
                    }
                }
                _ => {}
            }
            self.code.push(stmt);
        }
    }

    fn nested(&mut self, write: impl FnOnce(&mut Self)) -> Vec<Stmt> {
        self.code.open_body();
        write(self);
        self.code.close()
    }

    /// Writes the fetches that come before a loop, and returns its new body.
    fn pipeline(
        &mut self,
        counter: Reg,
        [start, end, step]: [Reg; 3],
        body: &[Stmt],
        found: &Foreseeable,
    ) -> Vec<Stmt> {
        let lead = self.ring.stages - 1;
        let prologue = [0, lead.into(), 1].map(|number| self.code.index_constant(number));
        let [ahead, stage] = [start, prologue[0]].map(|first| self.code.declare(first));
        let pipeline = Pipeline { counter, end, step, body, found, ahead, stage };
        let turn = self.code.open_loop();
        self.fetch_next(&pipeline);
        self.code.close_loop(turn, prologue);
        self.nested(|pass| {
            // The stage that is filled next is the oldest, which is this step's.
            let stage = pass.fetch_next(&pipeline);
            pass.await_and_read(body, &mut found.loads.clone(), &stage);
        })
    }

    /// Writes a block again, with the wait for this step's stage. The loads that are not fetched come before that wait,
    /// so that memory serves both at once.
    fn await_and_read(&mut self, body: &[Stmt], cells: &mut FxHashMap<Reg, Cell>, stage: &Index) {
        let is_unfetched = |stmt: &Stmt| match stmt {
            Stmt::Let(reg, Inst::Load(load)) => load.from.space == Space::Global && !cells.contains_key(reg),
            _ => false,
        };
        // Among the definitions that the block starts with: those that need the stage, and the end of the last load that does not.
        let (mut waiting, mut after_loads, mut leading) = (FxHashSet::default(), 0, 0);
        while let Some(stmt @ Stmt::Let(reg, inst)) = body.get(leading) {
            leading += 1;
            if cells.contains_key(reg) || inst.operands().iter().any(|it| waiting.contains(it)) {
                waiting.insert(*reg);
            } else if is_unfetched(stmt) {
                after_loads = leading;
            }
        }
        if let Some(versions @ Stmt::If(condition, then, otherwise)) = body.get(leading)
            && waiting.is_empty()
            && versions.any(&is_unfetched)
        {
            self.read_fetched(&body[..leading], cells, stage);
            let [then, otherwise] =
                [then, otherwise].map(|body| self.nested(|pass| pass.await_and_read(body, cells, stage)));
            self.code.push(Stmt::If(*condition, then, otherwise));
            return self.read_fetched(&body[leading + 1..], cells, stage);
        }
        let waits = |stmt: &Stmt| matches!(stmt, Stmt::Let(reg, _) if waiting.contains(reg));
        let (behind, ahead): (Vec<_>, Vec<_>) = body[..after_loads].iter().cloned().partition(waits);
        self.read_fetched(&ahead, cells, stage);
        self.code.push(Stmt::Fetch(Fetch::Await(self.ring.stages - 1)));
        self.read_fetched(&behind, cells, stage);
        self.read_fetched(&body[after_loads..], cells, stage);
    }

    /// Fetches one more step, if there is one, and returns the stage after its own.
    fn fetch_next(&mut self, pipeline: &Pipeline) -> Index {
        let (ahead, stage) = (self.code.get(pipeline.ahead), self.code.get(pipeline.stage));
        let (exists, filled) =
            (self.code.apply(Lt, &[ahead, pipeline.end]), self.code.bind(stage, self.ring.stages.into()));
        let mut renamed = Renamed::from_iter([(pipeline.counter, ahead)]);
        let fetches = self.nested(|pass| pass.fetches(pipeline.body, pipeline.found, &mut renamed, &filled));
        let code = &mut self.code;
        code.branch(exists, fetches, Vec::new());
        code.push(Stmt::Fetch(Fetch::Commit));

        // It stops at the end, since only one step past that is known not to overflow.
        let further = code.apply(Add, &[ahead, pipeline.step]);
        let further = code.apply(Min, &[further, pipeline.end]);
        code.set(pipeline.ahead, further);
        let [zero, one, stages] = [0, 1, self.ring.stages.into()].map(|number| code.index_constant(number));
        let next = code.apply(Add, &[stage, one]);
        let is_within = code.apply(Lt, &[next, stages]);
        let next = code.apply(Select, &[is_within, next, zero]);
        code.set(pipeline.stage, next);
        code.bind(next, self.ring.stages.into())
    }

    /// Copies what can be foreseen of a block, with a fetch for each load.
    fn fetches(&mut self, body: &[Stmt], found: &Foreseeable, renamed: &mut Renamed, stage: &Index) {
        let is_fetched = |stmt: &Stmt| matches!(stmt, Stmt::Let(reg, _) if found.loads.contains_key(reg));
        let new = |renamed: &Renamed, reg: Reg| renamed.get(&reg).copied().unwrap_or(reg);
        for stmt in body {
            match stmt {
                Stmt::Let(reg, Inst::Load(load)) if is_fetched(stmt) => {
                    let (mut from, cell @ Cell { cached, .. }) = (*load, found.loads[reg]);
                    let to = self.ring.address(&mut self.code, cell, stage);
                    from.visit(&mut |reg| *reg = new(renamed, *reg));
                    self.code.push(Stmt::Fetch(Fetch::Start { from, to, cached }));
                }
                Stmt::Let(reg, inst) if !found.unknown.contains(reg) => {
                    let mut inst = inst.clone();
                    inst.visit(&mut |reg| *reg = new(renamed, *reg));
                    renamed.insert(*reg, self.code.read(inst, self.code.type_of(*reg)));
                }
                Stmt::If(condition, then, otherwise) if stmt.any(&is_fetched) => {
                    let [then, otherwise] = [then, otherwise]
                        .map(|body| self.nested(|pass| pass.fetches(body, found, renamed, stage)));
                    self.code.branch(new(renamed, *condition), then, otherwise);
                }
                _ => {}
            }
        }
    }

    /// Writes a block again, with its foreseen loads reading this step's stage.
    fn read_fetched(&mut self, body: &[Stmt], cells: &mut FxHashMap<Reg, Cell>, stage: &Index) {
        for stmt in body {
            let read = |code: &mut Code, cell: Cell| {
                Inst::Load(Load { from: self.ring.address(code, cell, stage), when: None, clip: None })
            };
            let stmt = match stmt {
                Stmt::Let(reg, _) if let Some(&cell) = cells.get(reg) => {
                    Stmt::Let(*reg, read(&mut self.code, cell))
                }
                // A run that a row keeps packed is read again, and so needs no register in between.
                Stmt::Let(reg, Inst::Opaque(run)) if let Some(&cell) = cells.get(run) => {
                    cells.insert(*reg, cell);
                    let (again, ty) = (read(&mut self.code, cell), self.code.type_of(*reg));
                    Stmt::Let(
                        *reg,
                        if cell.dtype.bytes() < 4 { Inst::Opaque(self.code.read(again, ty)) } else { again },
                    )
                }
                Stmt::If(condition, then, otherwise) => {
                    let [then, otherwise] = [then, otherwise]
                        .map(|body| self.nested(|pass| pass.read_fetched(body, cells, stage)));
                    Stmt::If(*condition, then, otherwise)
                }
                _ => stmt.clone(),
            };
            self.code.push(stmt);
        }
    }
}
