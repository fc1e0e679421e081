//! Refuses the groups that could be one kernel, but would be slower as one.

use std::collections::BTreeSet;

use hotfuse_ir::graph::{Node, NodeId, Op};
use hotfuse_ir::index::Index;
use hotfuse_ir::kernel::AxisSet;
use hotfuse_ir::problem::Problem;

use super::bounds::Bounds;
use super::departures::{Crossroads, Departure};
use super::group::{Group, Member, Read};
use super::stages::Stages;
use super::{CutReason, Limits};

/// A tensor with less than this share of the largest one's bytes has no say in the layout.
const MINOR_SHARE: u64 = 4;
/// From this many copies of a scan, to store its result costs little beside the rest.
const MANY_SCANS: u64 = 8;
/// The most lines of a scan that one block sums across.
const SUMMED_LINES: u64 = 32;
/// The most elements in a piece of a row that is reduced by itself too.
const LONGEST_PIECE: u64 = 512;
/// From this many pieces, a row is too long for vectors to go across the rows instead.
const MANY_PIECES: u64 = 8;
/// A row that lies in lines of up to this many elements shares sectors with its neighbours.
const SHORT_LINE: u64 = 48;

pub(super) fn check(
    group: &Group,
    problem: &Problem,
    stages: &Stages,
    limits: &Limits,
    bounds: &Bounds,
    crossroads: &Crossroads,
) -> Result<(), CutReason> {
    let weigher = Weigher { group, problem, limits, bounds };
    // A value that is the same along the innermost axis is computed outside that loop in any case.
    let is_repeated = |member: &Member| {
        stages.repeated[member.node.index()]
            && member.free() != group.all()
            && weigher.innermost().is_some_and(|axis| member.free().contains(axis))
    };
    if group.members.iter().any(is_repeated) || weigher.repeats_a_scan() {
        Err(CutReason::Repeated)
    } else if !group.row.is_empty() && !weigher.shares_lines() && !weigher.row_fits(crossroads) {
        Err(CutReason::Spread)
    } else if !(group.piece.is_empty() || limits.reduces_pieces && weigher.piece_is_short_and_dense()) {
        Err(CutReason::Nesting)
    } else if !limits.splits_rows && weigher.splits_row_for_little() {
        Err(CutReason::Shapes)
    } else if weigher.reduces_beside_a_transpose(crossroads) {
        Err(CutReason::Layouts)
    } else {
        Ok(())
    }
}

struct Weigher<'a> {
    group: &'a Group,
    problem: &'a Problem,
    limits: &'a Limits,
    bounds: &'a Bounds,
}

impl Weigher<'_> {
    /// Whether a scan would be done again for each of many positions that its result is broadcast to.
    fn repeats_a_scan(&self) -> bool {
        let Self { group, problem, limits, bounds } = self;
        group.members.iter().filter(|member| !member.scanned.is_empty()).any(|member| {
            let sizes =
                [group.all() - member.free(), group.all()].map(|axes| group.size(&problem.graph, axes));
            bounds.decide(sizes, |[copies, all]| copies >= MANY_SCANS && all > limits.row_elements)
        })
    }

    /// Whether each piece of the row lies in one stretch of memory, which a few lanes hold.
    fn piece_is_short_and_dense(&self) -> bool {
        let Self { group, problem, bounds, .. } = self;
        group.piece.iter().count() == 1
            && self.innermost().is_some_and(|axis| group.piece.contains(axis))
            && bounds.decide([group.size(&problem.graph, group.piece)], |[len]| len <= LONGEST_PIECE)
    }

    /// Whether the row has been cut into short pieces only so that a few results of it can lie along one.
    fn splits_row_for_little(&self) -> bool {
        let Self { group, problem, bounds, .. } = self;
        let reads_along = |member: &Member| {
            group
                .reads
                .iter()
                .any(|read| read.reader == member.node && AxisSet::of(&read.at).meets(group.row))
        };
        let mut along = group
            .members
            .iter()
            .filter(|it| it.over.is_empty() && it.free().meets(group.row) && !reads_along(it));
        along.any(|member| {
            let sizes = [group.row & member.free(), group.row - member.free()]
                .map(|axes| group.size(&problem.graph, axes));
            bounds.decide(sizes, |[piece, pieces]| piece <= SHORT_LINE && pieces >= MANY_PIECES)
        })
    }

    /// Whether the row is only scanned, on a device whose blocks can then share it.
    fn shares_lines(&self) -> bool {
        self.limits.unshared_line.is_some() && self.group.only_scans()
    }

    /// Whether it pays to keep each row within one block or cluster.
    fn row_fits(&self, crossroads: &Crossroads) -> bool {
        let Self { group, problem, limits, bounds } = self;
        let innermost = self.innermost();
        let is_strided = innermost.is_some_and(|axis| !group.row.contains(axis));
        let has_short_lines = innermost.is_some_and(|axis| group.axes[axis] <= SHORT_LINE);
        let across = |member: &&Member| !member.over.is_within(group.row) && member.free().meets(group.row);
        let columns = group.members.iter().filter(across).map(|member| member.free() & group.row);
        let columns = columns.max_by_key(|axes| axes.volume(&group.axes)).unwrap_or_default();
        // Scanned lines that are summed across go to one block together.
        let summed = group.members.iter().filter(across).fold(AxisSet::default(), |axes, it| axes | it.over);
        let sizes = [group.row, group.all() - group.row, columns, summed]
            .map(|axes| group.size(&problem.graph, axes));
        let (fits, is_in_doubt) = bounds.decide(sizes, |[width, rows, columns, summed]| {
            let together = if is_strided { rows.min(limits.strided_rows) } else { 1 };
            let (held, holders) = (width.saturating_mul(together), rows / together);
            // A cluster cannot scan, so such a row has one block.
            let lines = together.max(summed.min(SUMMED_LINES));
            let starves = |longest: u64| {
                group.scans() && width.saturating_mul(lines) > longest && rows / lines < limits.few_rows
            };
            let fits = (held <= limits.row_elements || holders >= limits.enough_rows)
                && !limits.unshared_line.is_some_and(starves)
                && (!is_strided || held <= limits.strided_elements);
            let is_awkward =
                is_strided || has_short_lines || holders < limits.few_rows && held > limits.row_elements / 2;
            (fits && columns <= limits.row_with_columns, is_awkward && held > limits.short_total / 2)
        });
        fits && !(is_in_doubt && crossroads.takes(Departure::SpreadRows))
    }

    /// Whether work on tensors that differ in layout would have to take the schedule of a reduction, where it could have its
    /// own. Short rows may, since a block then takes enough of them to use whole sectors.
    fn reduces_beside_a_transpose(&self, crossroads: &Crossroads) -> bool {
        let Self { group, problem, limits, bounds } = self;
        let is_pointwise = |member: &Member| member.over.is_empty() && member.free() == group.all();
        if group.members.iter().all(|member| member.over.is_empty()) {
            return false;
        }
        let whole = problem.outputs.iter().filter(|it| !matches!(problem.graph[it.node].op, Op::Put(_)));
        let outputs = whole.filter_map(|output| {
            let at = self.in_memory(output.node, &group.member(output.node)?.at, &output.layout.strides);
            Some((output.node, output.node, at))
        });
        let has_pointwise = group.members.iter().any(is_pointwise);
        let counts = |user: NodeId| has_pointwise || group.member(user).is_some_and(|it| !it.over.is_empty());
        let tensors: Vec<_> = self.loads().chain(outputs).filter(|(user, ..)| counts(*user)).collect();
        let most = tensors.iter().map(|(_, node, _)| problem.graph[*node].bytes()).max().unwrap_or(0);
        let large = tensors.iter().filter(|(_, node, _)| problem.graph[*node].bytes() >= most / MINOR_SHARE);
        let uses: BTreeSet<_> =
            large.filter_map(|(user, _, at)| Some((*user, contiguous_axis(at)?))).collect();
        let axes: BTreeSet<_> = uses.iter().map(|&(_, axis)| axis).collect();
        let needs_all = |member: &Member| axes.iter().all(|&axis| uses.contains(&(member.node, axis)));
        let held = group.size(&problem.graph, if group.row.is_empty() { group.all() } else { group.row });
        let is_over = |most: u64| bounds.decide([held], |[held]| held > most);
        match has_pointwise {
            _ if axes.len() <= 1 => false,
            true => {
                is_over(limits.strided_elements / limits.strided_rows)
                    && !crossroads.takes(Departure::MixLayouts)
            }
            false => !group.members.iter().any(needs_all) && is_over(limits.short_total),
        }
    }

    /// The axis along which the largest tensor that is read lies in memory. A large input comes before scratch memory,
    /// which is likely to take its layout.
    fn innermost(&self) -> Option<usize> {
        let (graph, group) = (&self.problem.graph, self.group);
        let outside = self.dense_reads().filter(|read| group.member(read.source).is_none());
        let weight = |node: &Node| {
            node.bytes().saturating_mul(if matches!(node.op, Op::Input(_)) { MINOR_SHARE } else { 1 })
        };
        let read = outside.max_by_key(|read| weight(&graph[read.source]))?;
        contiguous_axis(&self.address(read.source, &read.at))
    }

    /// The inputs that are read, each after its reader and with its address. The layout of scratch memory is not known yet.
    fn loads(&self) -> impl Iterator<Item = (NodeId, NodeId, Index)> {
        let inputs =
            self.dense_reads().filter(|read| matches!(self.problem.graph[read.source].op, Op::Input(_)));
        inputs.map(|read| (read.reader, read.source, self.address(read.source, &read.at)))
    }

    /// The reads that say something of a layout. Those that take single elements of long lines do not.
    fn dense_reads(&self) -> impl Iterator<Item = &Read> {
        self.group.reads.iter().filter(|read| {
            let (source, at) = (&self.problem.graph[read.source], self.address(read.source, &read.at));
            at.linear().any(|(_, stride)| stride.unsigned_abs() <= SHORT_LINE)
                || AxisSet::of(&at).volume(&self.group.axes).saturating_mul(SHORT_LINE) >= source.len()
        })
    }

    fn address(&self, node: NodeId, at: &Index) -> Index {
        match self.problem.graph[node].op {
            Op::Input(number) => self.in_memory(node, at, &self.problem.inputs[number].strides),
            _ => at.clone(),
        }
    }

    /// Where a row-major position lies with these strides.
    fn in_memory(&self, node: NodeId, at: &Index, strides: &[i64]) -> Index {
        Index::dot(&at.unflatten(&self.problem.graph[node].shape), strides)
    }
}

/// A division hides the strides only where the tensor's own innermost axis is merged with others.
fn contiguous_axis(at: &Index) -> Option<usize> {
    at.linear().min_by_key(|(_, stride)| stride.abs()).map(|(var, _)| var.id)
}
