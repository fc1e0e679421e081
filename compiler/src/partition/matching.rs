//! Lays one group's axes over another's, so that both touch the same elements at the same point.
//!
//! Any one-to-one placement gives right results. The heuristics here only decide what is shared.

use std::cmp::Reverse;

use hotfuse_ir::graph::{Graph, NodeId, Op};
use hotfuse_ir::index::{Atom, Index, Var};

use super::group::Group;
use super::{CutReason, parts};

/// The most pairs of accesses to look at.
const MAX_PAIRS: usize = 16;

/// Both groups on the common refinement of their axes. The smaller's axes must all be the larger's too.
pub(super) fn overlay(graph: &Graph, a: &Group, b: &Group) -> Result<Group, CutReason> {
    let (large, small) = if a.volume() >= b.volume() { (a, b) } else { (b, a) };
    let pairs = shared_tensors(graph, large, small);
    let mut overlay = Overlay { large: large.clone(), small: small.clone(), places: Vec::new() };
    follow_scan(graph, &overlay.large, &mut overlay.small, pairs.iter().copied());
    follow_scan(
        graph,
        &overlay.small,
        &mut overlay.large,
        pairs.iter().map(|&(theirs, ours)| (ours, theirs)),
    );
    for &pair in &pairs {
        while let Some((ours, theirs)) = overlay.with_equal_strides(pair) {
            overlay.place(ours, theirs);
        }
    }
    // Equal extents may be chance, as when a batch has the size of a group of heads. Elementwise work that is matched by
    // place walks both sets of tensors in order.
    let go_by_place = large.axes.len() == small.axes.len() && !large.reduces() && !small.reduces();
    while let Some(ours) = (0..overlay.small.axes.len()).rfind(|&axis| overlay.is_unplaced(axis)) {
        let spare = (0..overlay.large.axes.len()).filter(|&axis| overlay.fits(ours, axis));
        let is_equal = |axis: usize| overlay.large.axes[axis] == overlay.small.axes[ours];
        let theirs = spare.max_by_key(|&axis| (go_by_place && axis == ours, is_equal(axis)));
        overlay.place(ours, theirs.ok_or(CutReason::Shapes)?);
    }

    let Overlay { mut large, mut small, mut places } = overlay;
    places.sort_unstable();
    small.substitute(&|var| Index::var(places[var.id].1, var.extent));
    let shares = |&(theirs, ours): &(usize, usize)| {
        let (theirs, ours) = (touch(&large, theirs).1, touch(&small, ours).1);
        theirs == ours || !large.reduces() && !small.reduces() && parts::meet(theirs, ours)
    };
    if !pairs.is_empty() && !pairs.iter().any(shares) {
        return Err(CutReason::Elsewhere);
    }
    large.bulk = large.bulk.and(small.bulk);
    large.members.append(&mut small.members);
    large.members.sort_by_key(|member| member.node);
    large.reads.append(&mut small.reads);
    Ok(large)
}

/// The axis that a group scans, if it has a scan.
fn scanned(graph: &Graph, group: &Group) -> Option<Var> {
    group.members.iter().find_map(|member| match graph[member.node].op {
        Op::Scan(_, axis) => Some(member.coords[axis].linear().next()?.0),
        _ => None,
    })
}

/// Reverses an axis of `other` if it meets a tensor in the opposite order to a scan, which cannot change its own.
fn follow_scan(
    graph: &Graph,
    scanner: &Group,
    other: &mut Group,
    pairs: impl Iterator<Item = (usize, usize)>,
) {
    let Some(along) = scanned(graph, scanner).filter(|_| scanned(graph, other).is_none()) else { return };
    let mut strides = pairs.map(|(theirs, ours)| (touch(scanner, theirs).1.coefficient(along.id), ours));
    let Some((stride, ours)) = strides.find(|&(stride, _)| stride != 0) else { return };
    let opposite =
        touch(other, ours).1.linear().find(|&(var, own)| own == -stride && var.extent == along.extent);
    if let Some((reversed, _)) = opposite {
        other.substitute(&|var| match Index::from(Atom::Var(var)) {
            at if var.id == reversed.id => at * -1 + (var.extent as i64 - 1),
            at => at,
        });
    }
}

/// A group's results and then its reads, by one running number.
fn touch(group: &Group, number: usize) -> (NodeId, &Index) {
    match number.checked_sub(group.members.len()) {
        None => (group.members[number].node, &group.members[number].at),
        Some(read) => (group.reads[read].source, &group.reads[read].at),
    }
}

/// The touches of one tensor by both groups: first what one computes for the other, then by size.
fn shared_tensors(graph: &Graph, large: &Group, small: &Group) -> Vec<(usize, usize)> {
    let touches = |group: &Group| 0..group.members.len() + group.reads.len();
    let pairs = touches(large).flat_map(|theirs| touches(small).map(move |ours| (theirs, ours)));
    let mut pairs: Vec<_> =
        pairs.filter(|&(theirs, ours)| touch(large, theirs).0 == touch(small, ours).0).collect();
    pairs.sort_by_key(|&(theirs, ours)| {
        let passed = theirs < large.members.len() || ours < small.members.len();
        Reverse((passed, graph[touch(large, theirs).0].len()))
    });
    // One pair for each tensor and way of indexing it is enough.
    pairs.dedup_by_key(|&mut (theirs, ours)| (touch(large, theirs), touch(small, ours)));
    pairs.truncate(MAX_PAIRS);
    pairs
}

struct Overlay {
    large: Group,
    small: Group,
    /// Axes of the small group, each with the large group's axis that it lies on.
    places: Vec<(usize, usize)>,
}

impl Overlay {
    fn is_unplaced(&self, ours: usize) -> bool {
        self.places.iter().all(|place| place.0 != ours)
    }

    fn fits(&self, ours: usize, theirs: usize) -> bool {
        let (a, b) = (self.small.axes[ours], self.large.axes[theirs]);
        a.max(b).is_multiple_of(a.min(b)) && self.places.iter().all(|place| place.1 != theirs)
    }

    fn with_equal_strides(&self, (theirs, ours): (usize, usize)) -> Option<(usize, usize)> {
        let unplaced = touch(&self.small, ours).1.linear().filter(|(var, _)| self.is_unplaced(var.id));
        let mut matches = unplaced.flat_map(|(ours, stride)| {
            let equal = touch(&self.large, theirs).1.linear().filter(move |&(_, other)| other == stride);
            equal.map(move |(theirs, _)| (ours.id, theirs.id))
        });
        matches.find(|&(ours, theirs)| self.fits(ours, theirs))
    }

    /// Lays the shorter axis on the minor part of the longer.
    fn place(&mut self, mut ours: usize, mut theirs: usize) {
        let (a, b) = (self.small.axes[ours], self.large.axes[theirs]);
        if a > b {
            self.small.split(ours, b);
            ours = self.small.axes.len() - 1;
        } else if b > a {
            self.large.split(theirs, a);
            theirs = self.large.axes.len() - 1;
        }
        self.places.push((ours, theirs));
    }
}
