//! Splits a graph into kernels.
//!
//! `stages` picks the nodes that are worth computing once: outputs, reductions, scans, and whatever a budget
//! forces. All else is recomputed where it is used. `fusion` then merges stages into `group`s, greedily
//! by the bytes that this saves and unless `profit` objects, `memory` places what passes between groups, also for the
//! `puts` that write into what is there and may be its `heirs`, and `indexer` turns each
//! group into a kernel. The few `totals` that stand alone are then split by `decompose`. Kernels lose their `one_hot` sums,
//! read `twins` that have a better layout, and take the `parts` of a concatenation side by side. Last, `outer`
//! establishes that the kernels serve all outer sizes within the `bounds` that those decisions leave. The
//! `departures` are the decisions that a caller may have taken the other way.

mod bounds;
pub(crate) mod decompose;
mod departures;
mod fusion;
mod group;
mod heirs;
mod indexer;
mod matching;
mod memory;
pub(crate) mod one_hot;
mod outer;
mod parts;
mod profit;
mod puts;
mod short;
mod stages;
mod totals;
mod twins;

use std::fmt;

use hotfuse_ir::graph::NodeId;
use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::problem::Problem;
use hotfuse_ir::size::Outer;

use crate::canonical::canonicalize;
use crate::restructure::restructure;
use bounds::Bounds;
use departures::Crossroads;
pub use departures::{Departure, Departures};
use outer::Pinned;

/// The kernels that compute a problem.
#[derive(Clone, Debug)]
pub struct Partition {
    /// The kernels, in the order in which they run.
    pub kernels: Vec<Kernel>,
    /// The values that one kernel stores and another reads.
    pub cuts: Vec<Cut>,
    /// The outer sizes that the kernels hold for, with the problem's as the present one.
    pub sizes: Outer,
    /// The departures that would have changed a decision, or did.
    pub met: Departures,
}

/// A place where fusion stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    /// The value that goes through memory.
    pub node: NodeId,
    /// Why.
    pub reason: CutReason,
}

/// Why a value and its user are in different kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CutReason {
    /// One kernel would have too many operations, arguments, windows or reductions.
    Budget,
    /// The user reads it at other positions than the one being computed.
    Elsewhere,
    /// The two iterate over spaces of which neither holds the other.
    Shapes,
    /// The user needs all of a reduction that is spread over the device.
    Spread,
    /// The reductions of the two do not nest.
    Nesting,
    /// It is costly, and the user would compute it again along the axes that it is broadcast over.
    Repeated,
    /// One of the two reduces, and their tensors are contiguous along different axes.
    Layouts,
    /// One of the two writes at positions from data. It has to do that alone, or the other touches the same memory.
    Scatter,
    /// Another kernel has to run in between.
    Order,
    /// It is an output that overlaps an input which is still to be read.
    Overlap,
}

impl fmt::Display for CutReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Budget => {
                "one kernel would be over its budget of operations, arguments, windows or reductions"
            }
            Self::Elsewhere => {
                "it is read at other positions, and computing it again for each would cost too much"
            }
            Self::Shapes => "it and its user iterate over different shapes",
            Self::Spread => "its user needs all of a reduction that is spread over the device",
            Self::Nesting => "its reductions and its user's are over axes that do not nest",
            Self::Repeated => "it is broadcast, and computing it again for each element would cost too much",
            Self::Layouts => "its user transposes, which a kernel that reduces could not do in whole sectors",
            Self::Scatter => "a write by index cannot share a kernel with this work",
            Self::Order => "another kernel has to run between it and its user",
            Self::Overlap => "it overlaps an input that is still to be read",
        })
    }
}

/// What a device can fuse with profit. A row is what a reduction that feeds later work reduces.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most instructions to spend again on an element, rather than store it.
    pub recompute: u32,
    /// The instructions from which a value that is broadcast along outer axes is computed once and stored.
    pub broadcast: u32,
    /// The uses of its elements from which that pays for a launch.
    pub broadcast_uses: u64,
    /// The instructions that count for a load whose neighbouring elements each have a position of their own.
    pub gather: u32,
    /// The most elements for one block or cluster, where there are too few rows to fill the device.
    pub row_elements: u64,
    /// The number of blocks or clusters that fill the device.
    pub enough_rows: u64,
    /// With fewer rows than this, spreading long ones may be faster even where they fit.
    pub few_rows: u64,
    /// How many rows go together when they are not contiguous in memory.
    pub strided_rows: u64,
    /// The most elements of those rows. Larger tensors of different layouts do not meet in a kernel that reduces.
    pub strided_elements: u64,
    /// If blocks can share a scanned line: the longest of a few lines for which a reduction may join in and prevent that.
    pub unshared_line: Option<u64>,
    /// Whether a row is walked as quickly when it is cut into short pieces, as it is not by vectors.
    pub splits_rows: bool,
    /// Whether reductions over those pieces may feed later work, beside those over the whole row.
    pub reduces_pieces: bool,
    /// Whether a put whose writes cannot differ may share its kernel with other stores, and with reductions.
    pub joins_puts: bool,
    /// The widest row for which reductions across rows join in.
    pub row_with_columns: u64,
    /// The most elements that a schedule reduces to one value without spreading them.
    pub short_total: u64,
    /// The points from which a kernel whose layouts suit no vector is rewritten as several.
    pub restructured_from: u64,
    /// The decisions to take the unusual way.
    pub departures: Departures,
}

/// Splits a problem into kernels, for as many of its outer sizes as they can be shown to hold for.
pub fn partition(problem: &Problem, limits: &Limits) -> Partition {
    let mut outer = problem.graph.outer;
    split(problem, outer, limits).unwrap_or_else(|Pinned| {
        outer.pin();
        split(problem, outer, limits).unwrap_or_else(|Pinned| unreachable!("nothing varies"))
    })
}

/// Indices are simplified by their ranges, so the kernels are made for the largest size and then cut down.
fn split(problem: &Problem, outer: Outer, limits: &Limits) -> Result<Partition, Pinned> {
    let (problem, bounds) = (&puts::in_their_outputs(problem.resized(outer.top())), Bounds::new(outer));
    let crossroads = Crossroads::new(limits.departures);
    let stages = stages::choose(problem, limits, &bounds, &crossroads);
    let fused = fusion::fuse(problem, &stages, limits, &bounds, &crossroads);
    let memory = memory::Memory::assign(problem, &stages, &fused.groups, &crossroads);
    let mut kernels = Vec::new();
    for (turn, group) in fused.groups.iter().enumerate() {
        let copies = group.members.iter().filter_map(|member| memory.copy_before(member.node, turn));
        kernels.extend(copies.map(|copy| (copy, None)));
        kernels.push((memory.kernel(group, turn)?, stages.stretches[group.members[0].node.index()]));
    }
    let kernels = decompose::into_stretches(kernels.into_iter()).map(canonicalize);
    let mut kernels = Vec::from_iter(kernels.map(one_hot::without_sums));
    twins::read_in_order(&mut kernels);
    let mut kernels: Vec<_> = kernels
        .into_iter()
        .map(|it| parts::side_by_side(it, limits))
        .flat_map(|it| restructure(it, limits.restructured_from))
        .collect();
    let reason = |node| fused.refusals.get(&node).copied().unwrap_or(CutReason::Order);
    let mut cuts: Vec<_> = memory.passed.iter().map(|&node| Cut { node, reason: reason(node) }).collect();
    for (node, copy) in memory.final_copies() {
        cuts.push(Cut { node, reason: CutReason::Overlap });
        kernels.push(canonicalize(copy));
    }
    kernels.iter().try_for_each(outer::check)?;
    let (sizes, divisor) = (bounds.left(), 1 << outer.value().trailing_zeros());
    kernels.iter_mut().for_each(|kernel| kernel.resize(sizes.top().in_multiples_of(divisor)));
    Ok(Partition { kernels, cuts, sizes, met: crossroads.met() })
}
