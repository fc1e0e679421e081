//! Planning: runs the passes in order, from a problem to its launches.

use std::borrow::Cow;
use std::convert::Infallible;

use hotfuse_ir::kernel::{Buffer, Kernel};
use hotfuse_ir::launch::{self, Launch, Role, Slot};
use hotfuse_ir::loops::Stmt;
use hotfuse_ir::problem::Problem;
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::size::Outer;
use hotfuse_ir::target::Target;

use crate::lists::{self, Batch, List};
use crate::lower::{Extents, head_start, lower};
use crate::partition::{Cut, CutReason, Partition, one_hot};
use crate::restructure::tables;
use crate::{collectives, decay, handover, online_softmax, refine, schedule, sequence, weigh};

/// A CPU's loads and ordinary stores take any address, but streaming stores fault unless they are aligned.
/// Outputs that span fewer bytes than this get none, so that one plan serves them at any address.
pub const STREAMS_FROM: usize = 2 << 20;

/// The instructions of a block that takes a CPU some milliseconds at the least, and perhaps a hundred.
const LONG_BLOCK: u64 = 1 << 27;

/// What each pass made of a problem.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The kernels, in the order in which they run.
    pub kernels: Vec<PlannedKernel>,
    /// Why values go through memory.
    pub cuts: Vec<Cut>,
    /// Which extents the programs have compiled in.
    pub extents: Extents,
    /// The outer sizes that fusion decides alike for, with the problem's as the present one.
    fused_for: Outer,
}

/// A kernel, its schedule, and what the two were lowered to.
#[derive(Clone, Debug)]
pub struct PlannedKernel {
    /// What profilers call its launches.
    pub name: String,
    /// What it computes.
    pub kernel: Kernel,
    /// How that is mapped on to the target.
    pub schedule: Schedule,
    /// Its own launch, after any that prepare it and before any that finish its split reductions.
    pub launches: Vec<Launch>,
    /// The members of a list that it is run for, if the problem is one. Its outer size is then theirs.
    pub batch: Option<Batch>,
}

impl PlannedKernel {
    fn new(problem: &Problem, kernel: Kernel, schedule: Schedule, batch: Option<Batch>) -> Self {
        Self { name: problem.graph.name_of(&kernel.nodes), kernel, schedule, launches: Vec::new(), batch }
    }

    fn lowered(self, target: &Target, extents: Extents) -> Self {
        Self { launches: self.launches_under(&self.schedule, target, extents), ..self }
    }

    /// What runs the kernel under any schedule.
    pub fn launches_under(&self, schedule: &Schedule, target: &Target, extents: Extents) -> Vec<Launch> {
        let mut alone = launches(&self.kernel, schedule, target, extents);
        // Only a GPU's code has a name. The launches around a kernel's own share their code with many kernels.
        for Launch { program, role, .. } in alone.iter_mut().filter(|_| matches!(target, Target::Gpu(_))) {
            program.name = match role {
                Role::Prepares => "clear_mailbox".into(),
                Role::Computes => self.name.clone(),
                Role::Finishes => "finish_reductions".into(),
            };
        }
        self.for_members(alone, target)
    }

    /// Launches of the kernel alone, as those of all its members if it has any.
    pub fn for_members(&self, launches: Vec<Launch>, target: &Target) -> Vec<Launch> {
        match &self.batch {
            Some(batch) => batch.launches(&launches, target),
            None => launches,
        }
    }

    /// The kernel at a call's outer size, or that of its largest member.
    pub fn at(&self, size: u64) -> Kernel {
        self.kernel.at(if self.batch.is_some() { self.kernel.outer.value() } else { size })
    }
}

impl Plan {
    /// Every launch, in order.
    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.kernels.iter().flat_map(|planned| &planned.launches)
    }

    /// The outer sizes that the plan holds for, with the problem's as the present one.
    pub fn sizes(&self) -> Outer {
        self.launches().fold(self.fused_for, |sizes, launch| sizes.meet(launch.formulas.sizes))
    }

    /// Gives every launch its numbers at the problem's own size.
    pub fn bind(&mut self) {
        launch::resize(
            self.kernels.iter_mut().flat_map(|planned| &mut planned.launches),
            self.fused_for.value(),
        );
    }
}

/// Plans a problem. The result follows from the arguments alone, and any of its [sizes](Plan::sizes) gives the same
/// schedules.
///
/// `extents` sees the kernels, and says which of their extents to compile in. `winner` is asked for each kernel's
/// stored schedule just before that kernel is lowered. Where it has none the rules choose, and its error ends planning.
/// Neither is asked about a list.
pub fn plan<E>(
    problem: &Problem,
    target: &Target,
    extents: impl FnOnce(&[Kernel]) -> Extents,
    mut winner: impl FnMut(&Kernel) -> Result<Option<Schedule>, E>,
) -> Result<Plan, E> {
    if let Some(list) = lists::plan(problem, target) {
        return Ok(of_list(problem, list, target));
    }
    let (Partition { kernels, cuts, sizes, .. }, by_rules) = fuse_and_choose(problem, target);
    let extents = extents(&kernels);
    let (mut planned, mut kernels) =
        (Vec::<PlannedKernel>::new(), kernels.into_iter().zip(by_rules).peekable());
    while let Some((kernel, by_rules)) = kernels.next() {
        let mut schedule = winner(&kernel)?.unwrap_or(by_rules);
        if let Target::Cpu(host) = target {
            let neighbours = [planned.last().map(|it| &it.kernel), kernels.peek().map(|(next, _)| next)];
            schedule = handover::fitted(&kernel, neighbours, schedule, host);
        }
        planned.push(PlannedKernel::new(problem, kernel, schedule, None).lowered(target, extents));
    }
    let mut plan = Plan { kernels: planned, cuts, extents, fused_for: sizes };
    plan.bind();
    Ok(plan)
}

fn of_list(problem: &Problem, List { batches, cuts, sizes }: List, target: &Target) -> Plan {
    let extents = Extents::Inner;
    let planned = batches.into_iter().map(|(kernel, schedule, batch)| {
        PlannedKernel::new(problem, kernel, schedule, Some(batch)).lowered(target, extents)
    });
    let mut plan = Plan { kernels: planned.collect(), cuts, extents, fused_for: sizes };
    plan.bind();
    plan
}

/// The plan of a function's first call, where no winner is stored.
pub fn by_rules(problem: &Problem, target: &Target) -> Plan {
    let Ok(plan) = plan(problem, target, |_| Extents::Inner, |_| Ok::<_, Infallible>(None));
    plan
}

/// The kernels of a problem that a winner can be stored for, of which a list has none.
pub fn tunable(problem: &Problem, target: &Target) -> Vec<Kernel> {
    if lists::plan(problem, target).is_some() { Vec::new() } else { fuse(problem, target).kernels }
}

/// The outputs that cannot be written straight over their inputs, and so wait in scratch memory to be copied.
pub fn delayed(problem: &Problem, target: &Target) -> Vec<usize> {
    let cuts = lists::plan(problem, target).map_or_else(|| fuse(problem, target).cuts, |list| list.cuts);
    let waits = |node| cuts.contains(&Cut { node, reason: CutReason::Overlap });
    (0..problem.outputs.len()).filter(|&number| waits(problem.outputs[number].node)).collect()
}

/// A problem's kernels, within the limits of a target. Each is for the outer sizes that share its schedule.
pub fn fuse(problem: &Problem, target: &Target) -> Partition {
    fuse_and_choose(problem, target).0
}

/// The same, with the schedule that each kernel gets unless it is tuned.
fn fuse_and_choose(problem: &Problem, target: &Target) -> (Partition, Vec<Schedule>) {
    let (mut fused, mut schedules) = weigh::best(problem, target);
    if let Target::Gpu(gpu) = target {
        sequence::arrange(problem, &mut fused.kernels, &mut schedules, gpu);
    }
    (fused, schedules)
}

/// The launches of a kernel, which rely on no more alignment than a run checks.
pub fn launches(kernel: &Kernel, chosen: &Schedule, target: &Target, extents: Extents) -> Vec<Launch> {
    let _span = tracing::debug_span!("lower").entered();
    let expand = |launch: Launch| {
        let mut launch =
            Launch { program: collectives::expand(launch.program, target.capabilities()), ..launch };
        if launch.program.start.reads_ahead {
            head_start::give(&mut launch);
        }
        launch
    };
    loops(kernel, chosen, target, extents).into_iter().map(expand).collect()
}

/// The same launches, before their collectives are expanded.
pub fn loops(kernel: &Kernel, chosen: &Schedule, target: &Target, extents: Extents) -> Vec<Launch> {
    debug_assert!(chosen.suits(kernel, target), "{chosen} does not suit {kernel}");
    let may_stream = |slot: Slot| {
        let least_end = |buffer: &Buffer| kernel.end_of(buffer).at(*kernel.outer.range().start());
        let bytes = |buffer: &Buffer| least_end(buffer).abs_diff(buffer.span.start) * buffer.dtype.bytes();
        let mut own = kernel.buffers.iter().filter(|buffer| buffer.slot == slot);
        matches!(slot, Slot::Scratch(_)) || own.all(|buffer| bytes(buffer) >= STREAMS_FROM as u64)
    };
    let is_cpu = matches!(target, Target::Cpu(_));
    let (fillings, rest) =
        if is_cpu { tables::of_halves(kernel, chosen) } else { (Vec::new(), Cow::Borrowed(kernel)) };
    let mut refined = refine::refined(&rest, target.capabilities().fuses_products);
    // A staged tile or a slab is copied by its own load's address.
    if chosen.staged.is_empty() && chosen.slabbed.is_empty() {
        let wide = chosen.dims.iter().filter(|dim| is_cpu && dim.lanes * dim.run > 1);
        let in_vector = wide.flat_map(|dim| dim.axes[0]..kernel.axes.len()).collect();
        refined = refine::addresses::merged(&refined, in_vector).map_or(refined, Cow::Owned);
    }
    let looked_up =
        if chosen.loops_over_row(kernel) { one_hot::looked_up(&refined) } else { Cow::Borrowed(&*refined) };
    let merged = online_softmax::merge_passes(&looked_up, chosen, &target.capabilities());
    let marked = if is_cpu { decay::marked(&merged) } else { Cow::Borrowed(&*merged) };
    let fill = |filling| lower(filling, &schedule::choose(filling, target), target, extents);
    let mut launches = Vec::from_iter(
        fillings.iter().flat_map(fill).map(|launch| Launch { role: Role::Prepares, ..launch }),
    );
    launches.extend(lower(&marked, chosen, target, extents));
    for Launch { program, buffers, work, blocks, .. } in &mut launches {
        program.stoppable = target.capabilities().can_stop && *work / (*blocks).max(1) > LONG_BLOCK;
        Stmt::walk(&mut program.body, &mut |stmt| {
            if let Stmt::Store(store) = stmt {
                store.streams = store.streams && may_stream(buffers[store.to.buffer]);
            }
        });
    }
    launches
}
