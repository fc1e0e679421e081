//! Finds what each job of a list computes, and which values pass between them.

use std::collections::{BTreeMap, BTreeSet};

use hotfuse_ir::graph::{Node, NodeId, Op, Segment};
use hotfuse_ir::problem::{Overlap, Problem};
use rustc_hash::{FxHashMap, FxHashSet};

use super::roles::{Roles, Site};

/// How many jobs may compute the average node. More means that the members share much that is not one number.
const MAX_COPIES: usize = 16;

/// What a member, or the hub, does in one turn.
pub(super) struct Job {
    pub site: Site,
    /// The numbers of the outputs that it writes.
    pub outputs: Vec<usize>,
    /// The values that it stores for later jobs. Most are single numbers.
    pub exports: BTreeSet<NodeId>,
    /// Those that it loads, each with the turn that stored it, in the order in which they are operands.
    pub imports: Vec<(u32, NodeId)>,
    /// The nodes that it computes, in the graph's order.
    pub nodes: Vec<NodeId>,
}

/// The jobs in the order of their turns, unless that would overwrite an input too early or repeat too much.
pub(super) fn order(problem: &Problem, roles: &Roles) -> Option<Vec<Job>> {
    let jobs = keeping(problem, roles, &FxHashMap::default())?;
    // Each job has a schedule of its own, and a sum in another order has other bits. It might then equal nothing of its own
    // maximum, so the first job that needs such a value keeps it for the others.
    let (mut first, mut kept) = (FxHashMap::default(), FxHashMap::default());
    for job in &jobs {
        for &id in job.nodes.iter().filter(|&&id| shows_its_order(&problem.graph[id])) {
            match *first.entry(id).or_insert(job.site) {
                site if site == job.site => {}
                site if site.turn == job.site.turn => return None,
                site => _ = kept.insert(id, site),
            }
        }
    }
    if kept.is_empty() { Some(jobs) } else { keeping(problem, roles, &kept) }
}

/// Whether a node's bits depend on the order in which its terms are merged.
fn shows_its_order(node: &Node) -> bool {
    let (Op::Reduce(reduction, _) | Op::Scan(reduction, _) | Op::Segment(Segment { reduction, .. })) =
        node.op
    else {
        return false;
    };
    node.dtype.is_float() && reduction.monoid.combiner().rounds_floats()
}

/// The jobs, where some nodes are computed by one of them alone.
fn keeping(problem: &Problem, roles: &Roles, kept: &FxHashMap<NodeId, Site>) -> Option<Vec<Job>> {
    fn job_at(waiting: &mut BTreeMap<Site, Job>, site: Site) -> &mut Job {
        waiting.entry(site).or_insert_with(|| Job {
            site,
            outputs: Vec::new(),
            exports: BTreeSet::new(),
            imports: Vec::new(),
            nodes: Vec::new(),
        })
    }

    let (mut waiting, mut writers) = (BTreeMap::new(), vec![None; problem.inputs.len()]);
    for (number, (output, site)) in problem.outputs.iter().zip(&roles.writers).enumerate() {
        let Some(site) = *site else { continue };
        job_at(&mut waiting, site).outputs.push(number);
        match output.overlap {
            Overlap::None => {}
            Overlap::Input(input) => writers[input] = Some(site),
            Overlap::Other => return None,
        }
    }
    // A job asks only earlier ones for values, so each is complete by the time that it is the last.
    let (mut jobs, mut room) = (Vec::new(), MAX_COPIES * roles.live);
    while let Some((site, mut job)) = waiting.pop_last() {
        let roots = job.outputs.iter().map(|&number| problem.outputs[number].node);
        let mut stack: Vec<_> = roots.chain(job.exports.iter().copied()).rev().collect();
        let mut seen = FxHashSet::default();
        while let Some(id) = stack.pop() {
            if !seen.insert(id) {
                continue;
            }
            let keeper = kept.get(&id).copied().filter(|&keeper| keeper != site);
            if let Some(source) = roles.source(id, site).or(keeper) {
                debug_assert!(source.turn < site.turn);
                job_at(&mut waiting, source).exports.insert(id);
                job.imports.push((source.turn, id));
                continue;
            }
            if let Op::Input(input) = problem.graph[id].op
                && writers[input].is_some_and(|writer: Site| writer != site && writer.turn <= site.turn)
            {
                return None;
            }
            job.nodes.push(id);
            stack.extend(problem.graph[id].operands.iter().rev());
        }
        room = room.checked_sub(seen.len())?;
        job.nodes.sort_unstable();
        jobs.push(job);
    }
    jobs.reverse();
    Some(jobs)
}
