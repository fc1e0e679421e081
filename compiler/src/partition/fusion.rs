//! Merges stages into groups, those that save the most bytes first, and keeps the groups in an order
//! in which they can run.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use hotfuse_ir::graph::{Collisions, Graph, NodeId, Op};
use hotfuse_ir::problem::Problem;
use hotfuse_ir::size::Size;
use rustc_hash::{FxHashMap, FxHashSet};

use super::bounds::Bounds;
use super::departures::{Crossroads, Departure};
use super::group::{Group, Member};
use super::matching::overlay;
use super::stages::Stages;
use super::{CutReason, Limits, profit, puts};

/// How many earlier readers of a tensor each reader is tried with.
const SIBLINGS: usize = 3;
/// Stages of up to this many elements cost little more than their launch, so they share one.
const SMALL: u64 = 1 << 16;
/// The most groups that a search for paths between two others visits. This keeps fusion linear.
const MAX_SEARCH: usize = 256;
/// The most groups between two others that are taken along when those merge.
const MAX_BETWEEN: usize = 12;

pub(super) struct Fused {
    /// In the order in which they run.
    pub groups: Vec<Group>,
    /// Why a stage was last kept from one of its users.
    pub refusals: FxHashMap<NodeId, CutReason>,
}

/// Groups are named by one of their stages' numbers.
struct Fusion<'a> {
    problem: &'a Problem,
    stages: &'a Stages,
    limits: &'a Limits,
    bounds: &'a Bounds,
    crossroads: &'a Crossroads,
    groups: Vec<Group>,
    /// For each stage, its group.
    owner: Vec<usize>,
    /// For each group, its place in the running order.
    turn: Vec<usize>,
    /// For each stage, the stages that have to run before it, and those that have to follow it.
    links: Vec<[Vec<usize>; 2]>,
}

const BACKWARD: usize = 0;
const FORWARD: usize = 1;

pub(super) fn fuse(
    problem: &Problem,
    stages: &Stages,
    limits: &Limits,
    bounds: &Bounds,
    crossroads: &Crossroads,
) -> Fused {
    let count = stages.roots.len();
    let groups = stages.roots.iter().map(|&root| Group::of(&problem.graph, stages, root)).collect();
    let (owner, turn) = ((0..count).collect(), (0..count).collect());
    let mut fusion = Fusion {
        problem,
        stages,
        limits,
        bounds,
        crossroads,
        groups,
        owner,
        turn,
        links: vec![Default::default(); count],
    };
    let pairs = fusion.link();
    let mut refusals = FxHashMap::default();
    // A refusal holds for the two groups as they are; either may grow and then be accepted.
    let mut refused = FxHashMap::default();
    for &(first, second) in pairs.iter().chain(&pairs) {
        let (a, b) = (fusion.owner[first], fusion.owner[second]);
        if a == b {
            continue;
        }
        let state = [a, b].map(|group| (group, fusion.groups[group].members.len()));
        if let Err(reason) = *refused.entry(state).or_insert_with(|| fusion.merge(a, b))
            && fusion.links[first][FORWARD].binary_search(&second).is_ok()
        {
            refusals.insert(stages.roots[first], reason);
        }
    }
    let mut groups: Vec<_> =
        fusion.turn.into_iter().zip(fusion.groups).filter(|(_, group)| !group.members.is_empty()).collect();
    groups.sort_by_key(|(turn, _)| *turn);
    Fused { groups: groups.into_iter().map(|(_, group)| group).collect(), refusals }
}

impl Fusion<'_> {
    fn stage_of(&self, node: NodeId) -> Option<usize> {
        self.stages.roots.binary_search(&node).ok()
    }

    /// Records which stage reads which, and lists the pairs that could save traffic, best first.
    fn link(&mut self) -> Vec<(usize, usize)> {
        let mut savings: BTreeMap<(usize, usize), u64> = BTreeMap::new();
        let mut readers: FxHashMap<NodeId, Vec<usize>> = FxHashMap::default();
        let mut latest_alike = FxHashMap::default();
        let (graph, bounds) = (&self.problem.graph, self.bounds);
        let volume = |group: &Group| group.size(graph, group.all());
        for stage in 0..self.groups.len() {
            let own = volume(&self.groups[stage]);
            if !self.groups[stage].reduces()
                && let Some(other) = latest_alike.insert(own, stage)
                && bounds.decide([own], |[volume]| volume <= SMALL)
            {
                savings.insert((other, stage), 0);
            }
            let sources: BTreeSet<_> = self.groups[stage].reads.iter().map(|read| read.source).collect();
            for source in sources {
                let bytes = graph[source].bytes();
                let size = Size { value: bytes, ..graph[source].count() };
                let mut save = |other: usize, bytes: u64| {
                    let saving = savings.entry((other, stage)).or_default();
                    *saving = saving.saturating_add(bytes);
                };
                if let Some(producer) = self.stage_of(source).filter(|_| self.stages.shared[source.index()]) {
                    self.links[stage][BACKWARD].push(producer);
                    self.links[producer][FORWARD].push(stage);
                    save(producer, bytes.saturating_mul(2));
                }
                let earlier = readers.entry(source).or_default();
                // A put can take over its base only after the others have read it.
                if self.limits.joins_puts
                    && puts::may_overwrite(self.problem, self.stages.roots[stage], source)
                {
                    self.links[stage][BACKWARD].extend(earlier.iter());
                    earlier.iter().for_each(|&reader| self.links[reader][FORWARD].push(stage));
                }
                for &other in earlier.iter().rev().take(SIBLINGS) {
                    // A small tensor in common is not worth forcing a reduction's schedule on other work.
                    let pair = [&self.groups[other], &self.groups[stage]];
                    let is_large = |[a, b, bytes]: [u64; 3]| a.min(b) / 16 <= bytes;
                    let volumes = pair.map(volume);
                    let is_uneven = |[a, b]: [u64; 2]| a != b && a.min(b) > SMALL;
                    let keeps_apart =
                        || bounds.decide(volumes, is_uneven) && self.crossroads.takes(Departure::KeepApart);
                    let is_pointwise = pair.iter().all(|group| !group.reduces());
                    let may_differ = !is_pointwise || volumes[0].value != volumes[1].value;
                    if !may_differ
                        || bounds.decide([volumes[0], volumes[1], size], is_large)
                        || is_pointwise && !keeps_apart()
                    {
                        save(other, bytes);
                    }
                }
                earlier.push(stage);
            }
        }
        let mut pairs: Vec<_> = savings.into_iter().collect();
        pairs.sort_by_key(|&((first, second), bytes)| (Reverse(bytes), second, Reverse(first)));
        pairs.into_iter().map(|(pair, _)| pair).collect()
    }

    /// Refuses two groups for the reasons that need no look at their axes.
    fn has_room(&self, a: &Group, b: &Group) -> Result<(), CutReason> {
        let graph = &self.problem.graph;
        if !(puts_admit(graph, a, b, self.limits) && puts_admit(graph, b, a, self.limits)) {
            return Err(CutReason::Scatter);
        }
        if a.has_room_for(b) { Ok(()) } else { Err(CutReason::Budget) }
    }

    /// Merges two groups, and with them all that lie on a path between them.
    fn merge(&mut self, a: usize, b: usize) -> Result<(), CutReason> {
        let (early, late) = if self.turn[a] < self.turn[b] { (a, b) } else { (b, a) };
        self.has_room(&self.groups[early], &self.groups[late])?;
        let turns = self.turn[early]..=self.turn[late];
        let after = self.search(early, FORWARD, &turns).ok_or(CutReason::Order)?;
        let before = self.search(late, BACKWARD, &turns).ok_or(CutReason::Order)?;
        let between: Vec<_> = after.iter().copied().filter(|group| before.contains(group)).collect();
        if between.len() > MAX_BETWEEN + 2 {
            return Err(CutReason::Order);
        }
        let parts = if between.is_empty() { vec![early, late] } else { between };
        let (graph, mut merged) = (&self.problem.graph, self.groups[parts[0]].clone());
        for &part in &parts[1..] {
            self.has_room(&merged, &self.groups[part])?;
            merged = overlay(graph, &merged, &self.groups[part])?.weighed(graph, self.stages)?;
        }
        let merged = merged.checked(self.stages)?;
        profit::check(&merged, self.problem, self.stages, self.limits, self.bounds, self.crossroads)?;

        // What must precede the new group takes the earliest of the turns involved, and what must follow it the latest.
        let others = |groups: Vec<usize>| groups.into_iter().filter(|group| !parts.contains(group));
        let mut turns: Vec<_> = before.iter().chain(&after).map(|&group| self.turn[group]).collect();
        turns.sort_unstable();
        turns.dedup();
        others(before).chain([early]).zip(&turns).for_each(|(group, &turn)| self.turn[group] = turn);
        others(after).rev().zip(turns.iter().rev()).for_each(|(group, &turn)| self.turn[group] = turn);
        parts.iter().for_each(|&part| self.groups[part] = Group::default());
        for member in &merged.members {
            if let Some(stage) = self.stage_of(member.node) {
                self.owner[stage] = early;
            }
        }
        self.groups[early] = merged;
        Ok(())
    }

    /// The groups with one of these turns that can be reached from `start`, itself included, in running order.
    fn search(
        &self,
        start: usize,
        direction: usize,
        turns: &std::ops::RangeInclusive<usize>,
    ) -> Option<Vec<usize>> {
        let (mut found, mut seen) = (Vec::with_capacity(MAX_BETWEEN), FxHashSet::default());
        seen.reserve(MAX_BETWEEN);
        seen.insert(start);
        found.push(start);
        let mut next = 0;
        while let Some(&group) = found.get(next) {
            next += 1;
            let stages = self.groups[group].members.iter().filter_map(|member| self.stage_of(member.node));
            let neighbours =
                stages.flat_map(|stage| &self.links[stage][direction]).map(|&stage| self.owner[stage]);
            found.extend(neighbours.filter(|&other| turns.contains(&self.turn[other]) && seen.insert(other)));
            if found.len() > MAX_SEARCH {
                return None;
            }
        }
        found.sort_by_key(|&group| self.turn[group]);
        Some(found)
    }
}

/// Whether the puts of one group let another join it. Threads write at any time, so that must have nothing to do with the
/// memory that they write into.
fn puts_admit(graph: &Graph, own: &Group, other: &Group, limits: &Limits) -> bool {
    let touches = |node| other.member(node).is_some() || other.reads.iter().any(|read| read.source == node);
    // That two groups have the same size is no reason to force the schedule of a reduction on either.
    let feeds = |a: &Group, b: &Group| b.reads.iter().any(|read| a.member(read.source).is_some());
    let is_wanted = || !own.reduces() && !other.reduces() || feeds(own, other) || feeds(other, own);
    own.members.iter().all(|&Member { node, .. }| match &graph[node].op {
        Op::Put(put) => {
            limits.joins_puts
                && put.collisions == Collisions::Agree
                && !touches(node)
                && !puts::base(graph, node).is_some_and(touches)
                && is_wanted()
        }
        _ => true,
    })
}
