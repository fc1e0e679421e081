//! Stages that share one space of axes, and the rules for which of those can be one kernel.

use std::collections::BTreeSet;

use hotfuse_ir::graph::{Graph, Node, NodeId, Op};
use hotfuse_ir::index::{Atom, Index, Var};
use hotfuse_ir::kernel::{AxisSet, Kernel, Value};
use hotfuse_ir::problem::Layout;
use hotfuse_ir::size::Size;

use super::indexer::Indexer;
use super::stages::{GATHERS_A_WINDOW, MAX_GATHERS, Stages, domain};
use super::{CutReason, puts};
use crate::canonical::split_that_removes_division;

/// What a kernel may hold. Compile time grows with its values, and a launch has room for few arguments.
const MAX_VALUES: usize = 512;
const MAX_ARGUMENTS: usize = 160;
const MAX_MEMBERS: usize = 64;
const MAX_REDUCTIONS: usize = 24;
/// The different sets of axes that are reduced.
const MAX_DIRECTIONS: usize = 3;

/// The room that a stage's values start with.
const USUAL_VALUES: usize = 14;

#[derive(Clone, Default)]
pub(super) struct Group {
    pub axes: Vec<u64>,
    /// In the graph's order.
    pub members: Vec<Member>,
    pub reads: Vec<Read>,
    /// See [`Kernel::row`].
    pub row: AxisSet,
    /// The axes of a part of the row, if reductions over that feed later work too.
    pub piece: AxisSet,
    /// At most what its kernel takes.
    pub bulk: Bulk,
}

/// What stages take of a kernel's budget. Those that compute the same things take less together than apart.
#[derive(Clone, Copy, Default)]
pub(super) struct Bulk {
    pub values: usize,
    /// Windows count too.
    gathers: usize,
}

impl Bulk {
    fn of(graph: &Graph, kernel: &Kernel) -> Self {
        let windows = kernel.reductions().filter(|(_, reduce)| reduce.over.meets(kernel.taps));
        let gathers = kernel.nodes.iter().filter(|&&node| matches!(graph[node].op, Op::Gather(_)));
        Self {
            values: kernel.values.len(),
            gathers: windows.count() * GATHERS_A_WINDOW as usize + gathers.count(),
        }
    }

    pub fn and(self, other: Self) -> Self {
        Self { values: self.values + other.values, gathers: self.gathers + other.gathers }
    }

    fn fits(self) -> bool {
        self.values <= MAX_VALUES && self.gathers <= MAX_GATHERS as usize
    }
}

/// A stage, placed on a group's axes.
#[derive(Clone)]
pub(super) struct Member {
    pub node: NodeId,
    /// The coordinates of its [domain](Self::domain).
    pub coords: Vec<Index>,
    /// The row-major position in its result, or among the values of a put.
    pub at: Index,
    /// The axes that it reduces.
    pub over: AxisSet,
    /// The axis that it scans.
    pub scanned: AxisSet,
    /// Whether that scan is a sort, whose schedule suits no other reduction.
    sorts: bool,
    scalars: usize,
}

/// A member's use of an input or of another stage.
#[derive(Clone)]
pub(super) struct Read {
    pub reader: NodeId,
    pub source: NodeId,
    /// The row-major position, at the first tap.
    pub at: Index,
    pub through_window: bool,
}

impl Member {
    /// The axes that its result varies over.
    pub fn free(&self) -> AxisSet {
        AxisSet::of(&self.at)
    }

    /// The axes that it reduces or scans.
    fn direction(&self) -> AxisSet {
        self.over | self.scanned
    }

    /// The node that it has the coordinates of.
    pub fn domain<'a>(&self, graph: &'a Graph) -> &'a Node {
        domain(graph, self.node, !self.over.is_empty())
    }
}

impl Group {
    /// A stage on its own.
    pub fn of(graph: &Graph, stages: &Stages, node: NodeId) -> Self {
        let reduced = match &graph[node].op {
            Op::Reduce(_, axes) if !stages.window[node.index()] => &axes[..],
            _ => &[],
        };
        let domain = &domain(graph, node, !reduced.is_empty()).shape;
        let mut axes = Vec::new();
        let mut place = |&extent: &u64| {
            axes.extend((extent > 1).then_some(extent));
            Index::var(axes.len().saturating_sub(1), extent)
        };
        let coords: Vec<Index> = domain.iter().map(&mut place).collect();
        let mut kept = coords.clone();
        let over = reduced
            .iter()
            .fold(AxisSet::default(), |over, &axis| over | AxisSet::of(&std::mem::take(&mut kept[axis])));
        let at = Index::flatten(&kept, if over.is_empty() { domain } else { &graph[node].shape });

        let mut sources = Vec::new();
        let mut locate = |_: &mut Kernel, source: NodeId, coords: &[Index]| {
            sources.push((source, Index::flatten(coords, &graph[source].shape)));
            (sources.len() - 1, Layout::dense(&graph[source].shape).strides)
        };
        let mut indexer = Indexer::new(graph, stages, &axes, &mut locate);
        indexer.reserve(USUAL_VALUES);
        indexer.stage(node, &coords, over);
        let kernel = indexer.builder.kernel;

        // A put comes after what it writes into.
        sources.extend(puts::base(graph, node).map(|base| (base, 0.into())));
        let first_tap =
            |var: Var| if kernel.taps.contains(var.id) { 0.into() } else { Atom::Var(var).into() };
        let reads = sources.into_iter().map(|(source, at)| Read {
            reader: node,
            source,
            at: at.substitute(&first_tap),
            through_window: AxisSet::of(&at).meets(kernel.taps),
        });
        let scanned = kernel.scanned();
        let member = Member {
            node,
            at,
            coords,
            over,
            scanned,
            sorts: kernel.sorts(),
            scalars: kernel
                .values
                .iter()
                .filter(|it| matches!(it.value, Value::Param(_) | Value::Size(_)))
                .count(),
        };
        let bulk = Bulk::of(graph, &kernel);
        let mut group = Self {
            axes,
            members: vec![member],
            reads: reads.collect(),
            row: scanned,
            piece: AxisSet::default(),
            bulk,
        };
        // Finer axes serve only to match those of other stages.
        while stages.stretches[node.index()].is_none()
            && let Some((axis, minor)) =
                group.reads.iter().find_map(|read| split_that_removes_division(&read.at, scanned))
        {
            group.split(axis, minor);
        }
        group
    }

    pub fn volume(&self) -> u64 {
        self.all().volume(&self.axes)
    }

    /// A member's coordinate along the outer size, if any has one.
    pub fn outer_coord(&self, graph: &Graph) -> Option<&Index> {
        self.members.iter().find_map(|member| Some(&member.coords[member.domain(graph).outer_axis?]))
    }

    /// The product of some axes' extents.
    pub fn size(&self, graph: &Graph, axes: AxisSet) -> Size {
        let major = self.outer_coord(graph).and_then(|coord| coord.linear().max_by_key(|&(_, scale)| scale));
        let value = axes.volume(&self.axes);
        let varies = major.is_some_and(|(var, _)| axes.contains(var.id));
        Size { value, varies: varies && value.is_multiple_of(graph.outer.value()) }
    }

    pub fn all(&self) -> AxisSet {
        (0..self.axes.len()).collect()
    }

    pub fn member(&self, node: NodeId) -> Option<&Member> {
        self.position(node).map(|position| &self.members[position])
    }

    pub fn reduces(&self) -> bool {
        self.members.iter().any(|member| !member.direction().is_empty())
    }

    /// Whether it has a scan that is no sort.
    pub fn scans(&self) -> bool {
        self.members.iter().any(|member| !member.scanned.is_empty() && !member.sorts)
    }

    /// Whether its lanes work together on nothing else.
    pub fn only_scans(&self) -> bool {
        self.scans() && self.members.iter().all(|member| member.over.is_empty() && !member.sorts)
    }

    fn position(&self, node: NodeId) -> Option<usize> {
        self.members.binary_search_by_key(&node, |member| member.node).ok()
    }

    /// Splits an axis. Its major part keeps the number, and its minor part is a new last axis.
    pub fn split(&mut self, axis: usize, minor: u64) {
        let both =
            Index::var(axis, self.axes[axis] / minor) * minor as i64 + Index::var(self.axes.len(), minor);
        self.substitute(&|var| if var.id == axis { both.clone() } else { Atom::Var(var).into() });
        self.axes[axis] /= minor;
        self.axes.push(minor);
    }

    /// Puts everything on other axes, and leaves `axes` for the caller to set.
    pub fn substitute(&mut self, axis: &impl Fn(Var) -> Index) {
        self.row = self.row.substitute(axis, &self.axes);
        for member in &mut self.members {
            member.over = member.over.substitute(axis, &self.axes);
            member.scanned = member.scanned.substitute(axis, &self.axes);
            member
                .coords
                .iter_mut()
                .chain([&mut member.at])
                .for_each(|index| *index = index.substitute(axis));
        }
        self.reads.iter_mut().for_each(|read| read.at = read.at.substitute(axis));
    }

    /// Whether two groups together are within the budgets that need no look at their axes.
    pub fn has_room_for(&self, other: &Self) -> bool {
        let members = || self.members.iter().chain(&other.members);
        let [ours, theirs] =
            [self, other].map(|it| BTreeSet::from_iter(it.reads.iter().map(|read| read.source)));
        members().count() <= MAX_MEMBERS
            && (self.bulk.and(other.bulk).fits() || !ours.is_disjoint(&theirs))
            && members().map(|member| member.scalars + 1).sum::<usize>() + ours.union(&theirs).count()
                <= MAX_ARGUMENTS
            && members().filter(|member| !member.direction().is_empty()).count() <= MAX_REDUCTIONS
    }

    /// Checks the other budgets. Only where its members would be too much apart does it find what they have in common.
    pub fn weighed(mut self, graph: &Graph, stages: &Stages) -> Result<Self, CutReason> {
        if !self.bulk.fits() {
            let mut locate = |_: &mut Kernel, source: NodeId, _: &[Index]| {
                (source.index(), Layout::dense(&graph[source].shape).strides)
            };
            let mut indexer = Indexer::new(graph, stages, &self.axes, &mut locate);
            indexer.reserve(self.bulk.values);
            self.members
                .iter()
                .for_each(|member| _ = indexer.stage(member.node, &member.coords, member.over));
            self.bulk = Bulk::of(graph, &indexer.builder.kernel);
        }
        if self.bulk.fits() { Ok(self) } else { Err(CutReason::Budget) }
    }

    /// Checks that the members can be one kernel, and finds its row.
    pub fn checked(mut self, stages: &Stages) -> Result<Self, CutReason> {
        if self.members.iter().any(|member| stages.stretches[member.node.index()].is_some()) {
            return Err(CutReason::Spread);
        }
        // Each read of one member by another, as their positions.
        let mut links = Vec::new();
        for read in &self.reads {
            let Some((reader, source)) = self.position(read.reader).zip(self.position(read.source)) else {
                continue;
            };
            let is_shared = stages.shared[read.source.index()];
            if is_shared && (read.through_window || read.at != self.members[source].at) {
                return Err(CutReason::Elsewhere);
            }
            links.push((reader, source, is_shared));
        }
        links.sort_unstable();
        // For each member, the reductions and scans that it depends on, as a set of members.
        let mut upstream = vec![AxisSet::default(); self.members.len()];
        for &(reader, source, _) in links.iter().filter(|link| link.2) {
            let reduces = !self.members[source].direction().is_empty();
            upstream[reader] =
                upstream[reader] | upstream[source] | reduces.then_some(source).into_iter().collect();
        }
        let scanned = self.scanned()?;
        // The axes of the reductions that feed later work.
        let mut feeding = BTreeSet::new();
        for (member, upstream) in self.members.iter().zip(&upstream) {
            for reduction in upstream.iter().map(|position| &self.members[position]) {
                if reduction.over.is_empty()
                    || member.direction().is_empty() && member.free() == reduction.free()
                {
                    continue;
                }
                if reduction.free() | reduction.over != self.all() {
                    return Err(CutReason::Nesting);
                }
                feeding.insert(reduction.over);
            }
        }
        self.row = feeding.iter().fold(scanned, |row, &over| row | over);
        feeding.extend((!scanned.is_empty()).then_some(scanned));
        self.piece = feeding.iter().copied().find(|&over| over != self.row).unwrap_or_default();
        if !self.piece.is_empty() {
            let is_nested =
                |member: &Member| [AxisSet::default(), self.piece, self.row].contains(&member.over);
            let nests =
                scanned.is_empty() && feeding.contains(&self.row) && self.members.iter().all(is_nested);
            return if nests { Ok(self) } else { Err(CutReason::Nesting) };
        }
        // What follows a reduction may move to a finishing kernel, which has no other reduction at hand.
        let direction = |position: usize| self.members[position].direction();
        let mixed = |upstream: &AxisSet| {
            let direct = upstream.iter().filter(|&position| direction(position) != self.row);
            direct.map(direction).collect::<BTreeSet<_>>().len() > 1
        };
        let directions: BTreeSet<_> =
            self.members.iter().map(|member| member.over).filter(|over| !over.is_empty()).collect();
        if upstream.iter().any(mixed)
            || self.mixes_row_and_finisher(&upstream, &links)
            || directions.len() > MAX_DIRECTIONS
        {
            return Err(CutReason::Nesting);
        }
        Ok(self)
    }

    /// The one axis of the members' scans, if they have any. A reduction beside them is over it alone, or across lines.
    fn scanned(&self) -> Result<AxisSet, CutReason> {
        let axes = self.members.iter().fold(AxisSet::default(), |axes, member| axes | member.scanned);
        let sorts = self.members.iter().any(|member| member.sorts);
        let is_alike = |member: &Member| {
            member.over.is_empty() || member.over == axes || !sorts && !member.over.meets(axes)
        };
        match axes.iter().count() {
            0 => Ok(axes),
            1 if self.members.iter().all(is_alike) => Ok(axes),
            _ => Err(CutReason::Nesting),
        }
    }

    /// Whether some member reads the result of a row's reduction or scan beside that of another reduction.
    fn mixes_row_and_finisher(&self, upstream: &[AxisSet], links: &[(usize, usize, bool)]) -> bool {
        let has = |position: usize, in_row: bool| {
            let own = self.members[position].direction();
            let of_row = |over: AxisSet| over == self.row;
            match own.is_empty() {
                true => {
                    upstream[position].iter().all(|other| of_row(self.members[other].direction())) == in_row
                        && !upstream[position].is_empty()
                }
                false => of_row(own) == in_row,
            }
        };
        let mut readers = links.chunk_by(|a, b| a.0 == b.0);
        readers.any(|links| [true, false].iter().all(|&in_row| links.iter().any(|link| has(link.1, in_row))))
    }
}
