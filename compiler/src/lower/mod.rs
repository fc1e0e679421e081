//! Lowers a kernel and its schedule to loops, in one way for both back ends.
//!
//! | Module | Job |
//! |---|---|
//! | `space`, `mapping` | write the axes in the schedule's digits, and say where that puts each value |
//! | `nest`, `versions`, `speculation`, `peel` | open the loops, order reductions into passes, and treat the edges |
//! | `values`, `loads`, `checks`, `keep`, `stores` | compute and store the positions of a tile |
//! | `accumulators`, `array_totals`, `shared_totals`, `rounds`, `collective` | carry reductions along loops and across lanes |
//! | `values::scan`, `mailbox`, `letters` | do the same for scans, and across blocks too |
//! | `values::sort` | puts a line that a block holds in order |
//! | `segments` | ends a loop over taps where data says |
//! | `staging` | takes a block's loads through shared memory |
//! | `slabs` | does so for whole lines, and for stores too |
//! | `pipeline` | fetches the loads of a loop's later steps into shared memory |
//! | `prefetch`, `lookahead`, `next_rows`, `next_wave`, `streaming` | keep memory busy, and go past the caches |
//! | `head_start` | loads inputs while an earlier launch still runs |
//! | `prune` | drops dead code |
//! | `footprint` | counts the traffic, work and scratch memory of a launch |
//! | `course` | finds the memory that each of a CPU's tasks touches |
//!
//! Each job owns its state. All write at one `site`, through a builder that folds, shares and hoists.

mod accumulators;
mod array_totals;
mod checks;
mod collective;
mod course;
mod footprint;
pub(crate) mod head_start;
mod keep;
mod letters;
mod loads;
mod lookahead;
mod mailbox;
mod mapping;
mod nest;
mod next_rows;
mod next_wave;
mod peel;
mod pipeline;
mod prefetch;
mod prune;
mod rounds;
mod scoped;
mod segments;
mod shared_totals;
mod site;
mod slabs;
mod space;
mod speculation;
mod staging;
mod stores;
mod streaming;
mod values;
mod versions;

use std::sync::Arc;

use hotfuse_ir::DType;
use hotfuse_ir::formula::Formula;
use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::launch::{Formulas, Launch, Role};
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::{Capabilities, Lanes, Target};

use crate::code::Code;
pub use crate::code::Extents;
use crate::partition::decompose::{self, Spread};
use crate::schedule;
use mailbox::Mailbox;
use mapping::Part;

/// The launches that run a kernel: one that clears its mailbox if it has one, its own, and a finishing one if a reduction is
/// spread over the grid. Their numbers are those of its largest outer size.
pub fn lower(kernel: &Kernel, schedule: &Schedule, target: &Target, extents: Extents) -> Vec<Launch> {
    let alike = |a: &Part, b: &Part| {
        a.schedule.lanes() == b.schedule.lanes() && a.schedule.cluster() == 1 && b.schedule.cluster() == 1
    };
    let rounds = rounds(kernel, schedule, target);
    let launches = rounds.iter().flat_map(|round| {
        round.parts.chunk_by(alike).map(|parts| launch(parts, round, target.capabilities(), extents))
    });
    launches.collect()
}

/// The kernels that those launches compute: the first stores partial states, and the others finish them. With each come
/// the scratch memory's buffers of which every block has a part of its own, and the number of those parts.
pub fn split(kernel: &Kernel, schedule: &Schedule, target: &Target) -> Vec<(Kernel, Vec<(usize, u64)>)> {
    let parts = rounds(kernel, schedule, target).into_iter().flat_map(|round| round.parts);
    let with_states = |Part { kernel, partials, .. }| {
        let stores = kernel.stores.iter().zip(partials);
        let states = stores.filter_map(|(store, partial)| Some((store.buffer, partial?.count))).collect();
        (kernel, states)
    };
    parts.map(with_states).collect()
}

/// Parts that can run side by side.
struct Round {
    parts: Vec<Part>,
    role: Role,
    /// The scratch memory that is needed so far.
    scratch_bytes: u64,
}

fn rounds(kernel: &Kernel, schedule: &Schedule, target: &Target) -> Vec<Round> {
    let (capabilities, mut rounds) = (target.capabilities(), Vec::new());
    let (mut round, mut role) = (vec![(kernel.clone(), schedule.clone())], Role::Computes);
    let mut scratch = kernel.free_scratch;
    while !round.is_empty() {
        let mut finishers = Vec::new();
        let split = |(kernel, schedule): (Kernel, Schedule)| {
            let blocks = |axes| space::blocks_along(&kernel, &schedule, axes, &capabilities);
            let Spread { mut kernel, partials, finishers: more } =
                decompose::over_blocks(&kernel, blocks, &mut scratch);
            finishers.extend(more);
            let mailbox = Mailbox::add(&mut kernel, &schedule, &capabilities, &mut scratch);
            Part { kernel, schedule, partials, mailbox }
        };
        let parts: Vec<_> = round.into_iter().map(split).collect();
        let clearing = |part: &Part| {
            let kernel = part.mailbox?.clearing(&part.kernel);
            Some(Part {
                schedule: schedule::by_rules(&kernel, target),
                kernel,
                partials: vec![None],
                mailbox: None,
            })
        };
        for (parts, role) in [(parts.iter().filter_map(clearing).collect(), Role::Prepares), (parts, role)] {
            rounds.push(Round { parts, role, scratch_bytes: scratch });
        }
        role = Role::Finishes;
        round = finishers
            .into_iter()
            .map(|kernel| (schedule::finisher(&kernel, target), kernel))
            .map(|(schedule, kernel)| (kernel, schedule))
            .collect();
    }
    rounds
}

/// One launch whose blocks are those of some of a round's parts in turn.
fn launch(parts: &[Part], round: &Round, target: Capabilities, extents: Extents) -> Launch {
    let attempt = |index: DType| {
        let mut code = Code::new(target, index, extents);
        if let [only] = parts {
            next_wave::prefetch(&mut code, only);
        }
        let blocks = emit(&mut code, parts, 0.into());
        (code, blocks)
    };
    let (code, blocks) = Some(attempt(target.narrowest_index))
        .filter(|(code, _)| !code.overflowed)
        .unwrap_or_else(|| attempt(DType::I64));

    let schedule = &parts[0].schedule;
    let lanes = match target.lanes {
        Lanes::Threads => schedule.lanes(),
        Lanes::Vector(lanes) => lanes,
    };
    let sizes = parts[0].kernel.outer.in_multiples_of(code.divisor);
    let (mut program, buffers, mut args) = code.finish(lanes, schedule.cluster());
    program.start = parts[0].start();
    program.resident = schedule.resident;
    for (buffer, &slot) in program.buffers.iter_mut().zip(&buffers) {
        buffer.read_whole = target.lanes == Lanes::Threads && footprint::is_read_whole(parts, slot);
    }
    program.odd_digit = schedule.odd_digit(&parts[0].kernel);
    prune::prune(&mut program, &mut args);
    if schedule.stages > 0 {
        let readings: Vec<_> = buffers.iter().map(|&slot| pipeline::Reading::of(&parts[0], slot)).collect();
        program = pipeline::pipelined(program, schedule.stages, &readings, target);
        prune::prune(&mut program, &mut args);
    }
    let formulas = Formulas {
        sizes,
        blocks,
        buffers: buffers.clone(),
        args,
        scratch: footprint::scratch(parts),
        bytes_read: footprint::traffic(parts, false),
        bytes_written: footprint::traffic(parts, true),
        work: footprint::work(parts),
        course: if let [only] = parts { course::of(only, &buffers, &target) } else { None },
        members: Vec::new(),
    };
    Launch {
        program,
        role: round.role,
        blocks: formulas.blocks.value() as u64,
        buffers,
        args: formulas.args_at(sizes.value()),
        scratch_bytes: round.scratch_bytes,
        bytes_read: formulas.bytes_read.value() as u64,
        bytes_written: formulas.bytes_written.value() as u64,
        work: formulas.work.value() as u64,
        course: formulas.course.as_ref().map(|course| course.at(sizes.value())),
        formulas: Arc::new(formulas),
        schedule: parts.iter().map(|part| part.schedule.to_string()).collect::<Vec<_>>().join(" | "),
    }
}

/// Emits the parts whose blocks start at `first`, and returns where they end.
fn emit(code: &mut Code, parts: &[Part], first: Formula) -> Formula {
    let [part, rest @ ..] = parts else { return first };
    let end = space::blocks(&part.kernel, &part.schedule, &code.target) + first.clone();
    if rest.is_empty() {
        nest::emit(code, part, first);
        return end;
    }
    let mine = code.block_is_below(end.clone());
    code.open_branch();
    nest::emit(code, part, first);
    let then = code.close();
    code.open_branch();
    let end = emit(code, rest, end);
    let otherwise = code.close();
    code.branch(mine, then, otherwise);
    end
}
