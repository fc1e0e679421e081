//! Plans a program over a list of tensors, such as an optimizer's step, in a few launches.
//!
//! A list has no syntax. It is any graph that falls into many alike *members* once it is cut wherever a value is one
//! number, and the numbers that join them are its *hub*. `roles` finds those, and `jobs` puts the work in turns: the
//! hub's, then every member's, then the hub's again. `extract` makes each job a problem of its own, which is partitioned
//! as any other. `template` then finds the kernels of a turn that are equal but for their first extent and their memory,
//! and each such `batch` is lowered once and is one launch.

mod batch;
mod extract;
mod jobs;
mod roles;
mod template;

use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::launch::{SCRATCH_ALIGNMENT, Slot};
use hotfuse_ir::problem::Problem;
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::size::Outer;
use hotfuse_ir::target::Target;
use rustc_hash::FxHashMap;

use crate::partition::{Cut, CutReason, partition};
use crate::schedule;
pub use batch::Batch;
use batch::Binding;
use extract::{Extract, Numbers};
use jobs::Job;
use roles::Roles;

/// The kernels of a problem that is a list.
pub(crate) struct List {
    /// Each template with its schedule and its members, in the order in which they run.
    pub batches: Vec<(Kernel, Schedule, Batch)>,
    pub cuts: Vec<Cut>,
    /// The problem's own size, which is the only one that it holds for.
    pub sizes: Outer,
}

/// A list's members have no tuning results, and take no part in a search for other cuts.
pub(crate) fn plan(problem: &Problem, target: &Target) -> Option<List> {
    let roles = Roles::find(problem)?;
    let jobs = jobs::order(problem, &roles)?;
    let _span = tracing::debug_span!("fuse").entered();
    let numbers = Numbers::lay_out(&problem.graph, &jobs);
    let mut sizes = problem.graph.outer.in_multiples_of(1);
    sizes.pin();
    let mut list = List { batches: Vec::new(), cuts: Vec::new(), sizes };
    for turn in jobs.chunk_by(|a, b| a.site.turn == b.site.turn) {
        list.add_turn(problem, turn, &numbers, target);
    }
    for job in &jobs {
        let reason = if job.site.turn == 0 { CutReason::Repeated } else { CutReason::Spread };
        list.cuts.extend(job.exports.iter().map(|&node| Cut { node, reason }));
    }
    Some(list)
}

impl List {
    /// The jobs of a turn need nothing of each other, so all their first kernels run, and then all their second ones.
    fn add_turn(&mut self, problem: &Problem, jobs: &[Job], numbers: &Numbers, target: &Target) {
        let (limits, mut free_scratch) = (schedule::limits(target), numbers.bytes);
        let (mut known, mut classes) = (FxHashMap::default(), Vec::<(usize, Kernel, Vec<Binding>)>::new());
        for job in jobs {
            let extract = Extract::of(problem, job, numbers);
            let fused = partition(&extract.problem, &limits);
            let cuts =
                fused.cuts.iter().filter_map(|cut| Some(Cut { node: extract.origin(cut.node)?, ..*cut }));
            self.cuts.extend(cuts);
            for (position, kernel) in fused.kernels.iter().enumerate() {
                let (template, mut binding) = template::of(kernel, target);
                binding.slots.iter_mut().for_each(|slot| *slot = extract.slot(*slot, free_scratch));
                let class = *known.entry((position, template)).or_insert_with_key(|(_, template)| {
                    let nodes = kernel.nodes.iter().filter_map(|&node| extract.origin(node)).collect();
                    classes.push((position, Kernel { nodes, ..template.clone() }, Vec::new()));
                    classes.len() - 1
                });
                classes[class].2.push(binding);
            }
            free_scratch = free_scratch.saturating_add(scratch_bytes(&fused.kernels));
        }
        classes.sort_by_key(|&(position, ..)| position);
        // An address must not change the order of a sum, so members that differ only in alignment are scheduled as one.
        let mut sizes: FxHashMap<_, Vec<u64>> = FxHashMap::default();
        for (position, template, members) in &classes {
            let own = members.iter().map(|member| member.size);
            sizes.entry((*position, template::aligned(template))).or_default().extend(own);
        }
        for (position, template, members) in classes {
            let sizes = &sizes[&(position, template::aligned(&template))];
            let (kernel, schedule) = template::scheduled(&template, sizes, target);
            self.batches.push((kernel, schedule, Batch { members, free_scratch, sizes: self.sizes }));
        }
    }
}

/// The scratch memory through which some kernels pass values.
fn scratch_bytes(kernels: &[Kernel]) -> u64 {
    let ends = kernels.iter().flat_map(|kernel| &kernel.buffers).map(|buffer| match buffer.slot {
        Slot::Scratch(offset) => {
            offset.saturating_add(buffer.span.end.unsigned_abs().saturating_mul(buffer.dtype.bytes()))
        }
        _ => 0,
    });
    ends.max().unwrap_or(0).next_multiple_of(SCRATCH_ALIGNMENT)
}
