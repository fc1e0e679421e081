//! Recognises a list, and says who computes each of its numbers and outputs.
//!
//! A node is *heavy* if it has many elements, and they come from an input's with no single number on the way. Heavy nodes
//! that touch each other are one member. A *total* is one number that is made from heavy nodes.

use std::hash::{Hash, Hasher};
use std::mem;

use hotfuse_ir::graph::{Graph, Node, NodeId, Op};
use hotfuse_ir::problem::{Overlap, Problem};
use hotfuse_ir::sets::DisjointSets;
use rustc_hash::{FxHashMap, FxHasher};

/// So many alike members make a list. Fewer, such as queries, keys and values, are better planned each for itself.
const FEWEST_MEMBERS: usize = 5;
/// The most totals that wait for each other. A member computes its values again after each.
const MAX_DEPTH: u32 = 3;
/// The instructions from which a number that many members need is computed once, which may take a launch.
const COSTLY: u32 = 24;

/// Who computes a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Home {
    /// Each job that needs it.
    Anywhere,
    /// This member, which stores it for other jobs. It is a total, or follows from this member's totals alone.
    Member(usize),
    /// The hub, which stores it for the members.
    Hub,
}

/// A job: the hub's in an even turn, or a member's in an odd one.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Site {
    pub turn: u32,
    pub member: Option<usize>,
}

/// The members that need a node.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Users {
    None,
    One(usize),
    Many,
}

impl Users {
    fn add(&mut self, other: Self) {
        *self = match (*self, other) {
            (Self::None, only) | (only, Self::None) => only,
            (ours, theirs) if ours == theirs => ours,
            _ => Self::Many,
        }
    }
}

/// What follows for a node from its operands.
#[derive(Clone, Copy, Default)]
struct Facts {
    is_heavy: bool,
    is_total: bool,
    /// The totals that come before it, one after another, itself included.
    depth: u32,
    /// A hash of how it is made, whatever the shapes and the numbers. A collision costs only speed.
    form: u64,
    /// The instructions that it takes, with nothing shared.
    cost: u32,
    /// Whether it comes from an input that is overwritten.
    is_fleeting: bool,
}

pub(super) struct Roles {
    facts: Vec<Facts>,
    homes: Vec<Home>,
    /// The job that writes each output, unless that is empty.
    pub writers: Vec<Option<Site>>,
    /// The number of nodes that the outputs need.
    pub live: usize,
}

impl Roles {
    /// The roles, if the problem is a list.
    pub fn find(problem: &Problem) -> Option<Self> {
        if problem.inputs.len() < FEWEST_MEMBERS {
            return None;
        }
        let graph = &problem.graph;
        let is_live =
            graph.live(problem.outputs.iter().map(|it| it.node).filter(|&it| !graph[it].is_empty()));
        let live: Vec<_> = graph.ids().filter(|id| is_live[id.index()]).collect();
        let (facts, mut members) = survey(problem, &live);
        let owners = wide_owners(problem, &live, &facts, &mut members);
        let is_plain = |id: &NodeId| facts[id.index()].depth <= MAX_DEPTH && !graph[*id].is_empty();
        if !live.iter().all(is_plain) || !are_alike(problem, &live, &facts, &mut members) {
            return None;
        }
        let homes = vec![Home::Anywhere; facts.len()];
        let mut roles = Self { facts, homes, writers: Vec::new(), live: live.len() };
        roles.house_totals(graph, &live, &mut members);
        let users = roles.house_hub(problem, &live, &owners, &mut members);
        roles.assign_outputs(problem, &live, &owners, &users);
        Some(roles)
    }

    /// The job that stores a node for this one, unless this one computes it.
    pub fn source(&self, id: NodeId, reader: Site) -> Option<Site> {
        match self.homes[id.index()] {
            Home::Member(_) => self.site_of_total(id).filter(|&site| site != reader),
            Home::Hub => reader.member.map(|_| Site { turn: reader.turn - 1, member: None }),
            Home::Anywhere => None,
        }
    }

    fn site_of_total(&self, id: NodeId) -> Option<Site> {
        let Home::Member(member) = self.homes[id.index()] else { return None };
        Some(Site { turn: 2 * self.facts[id.index()].depth - 1, member: Some(member) })
    }

    /// Gives each member its totals, and their epilogues. An epilogue that others lack, as the first addition of a sum
    /// over all members is, would only make this one's kernel unlike theirs.
    fn house_totals(&mut self, graph: &Graph, live: &[NodeId], members: &mut Members) {
        let numbers = || live.iter().copied().filter(|&id| graph[id].len() == 1);
        let mut counts: FxHashMap<u64, usize> = FxHashMap::default();
        numbers()
            .filter(|&id| !is_view(&graph[id]))
            .for_each(|id| *counts.entry(self.facts[id.index()].form).or_default() += 1);
        for id in numbers() {
            let facts = self.facts[id.index()];
            let late = graph[id].operands.iter().filter(|operand| self.facts[operand.index()].depth > 0);
            let mut homes = late.map(|operand| self.homes[operand.index()]);
            let is_usual = is_view(&graph[id]) || counts[&facts.form] >= FEWEST_MEMBERS;
            self.homes[id.index()] = match homes.next() {
                _ if facts.is_total => Home::Member(members.find(id.index())),
                Some(home) if is_usual && homes.all(|other| other == home) => home,
                _ => Home::Anywhere,
            };
        }
    }

    /// Gives the hub the numbers that many members need, and returns each node's users.
    fn house_hub(
        &mut self,
        problem: &Problem,
        live: &[NodeId],
        owners: &[Option<usize>],
        members: &mut Members,
    ) -> Vec<Users> {
        let (graph, mut users) = (&problem.graph, vec![Users::None; self.facts.len()]);
        for (output, owner) in problem.outputs.iter().zip(owners) {
            users[output.node.index()].add(owner.map_or(Users::None, Users::One));
        }
        for &id in live.iter().rev() {
            let (node, facts) = (&graph[id], self.facts[id.index()]);
            let is_number = node.len() == 1;
            // A member that picks one of many totals should not have to gather them all.
            let picks = facts.depth > 0 && node.operands.iter().any(|&operand| graph[operand].len() > 1);
            let own = match (self.homes[id.index()], users[id.index()]) {
                (Home::Member(member), _) => Users::One(member),
                _ if facts.is_heavy => Users::One(members.find(id.index())),
                (_, Users::One(member)) if !(is_number && picks) => Users::One(member),
                _ => Users::Many,
            };
            if is_number
                && own == Users::Many
                && (facts.depth > 0 || facts.cost >= COSTLY || facts.is_fleeting)
            {
                self.homes[id.index()] = Home::Hub;
            }
            node.operands.iter().for_each(|operand| users[operand.index()].add(own));
        }
        users
    }

    /// A member writes all its tensors in its last job, so that its earlier ones still find its inputs. So does the hub.
    fn assign_outputs(
        &mut self,
        problem: &Problem,
        live: &[NodeId],
        owners: &[Option<usize>],
        users: &[Users],
    ) {
        let owner = |(output, owner): (&hotfuse_ir::problem::Output, &Option<usize>)| {
            let private =
                if let Users::One(member) = users[output.node.index()] { Some(member) } else { None };
            (output.node, owner.or(private.filter(|_| problem.graph[output.node].len() == 1)))
        };
        let outputs = || problem.outputs.iter().zip(owners).map(owner);
        let others = outputs()
            .filter(|&(node, _)| !problem.graph[node].is_empty() && self.site_of_total(node).is_none())
            .map(|(node, member)| Site {
                turn: 2 * self.facts[node.index()].depth + u32::from(member.is_some()),
                member,
            });
        let mut last: FxHashMap<Option<usize>, u32> = FxHashMap::default();
        for Site { turn, member } in live.iter().filter_map(|&id| self.site_of_total(id)).chain(others) {
            let hub_before = member.map(|_| (None, turn - 1));
            for (member, turn) in [(member, turn)].into_iter().chain(hub_before) {
                last.entry(member).and_modify(|last| *last = turn.max(*last)).or_insert(turn);
            }
        }
        let writer = |(node, member): (NodeId, Option<usize>)| {
            let site = || self.site_of_total(node).unwrap_or_else(|| Site { turn: last[&member], member });
            (!problem.graph[node].is_empty()).then(site)
        };
        self.writers = outputs().map(writer).collect();
    }
}

fn is_view(node: &Node) -> bool {
    matches!(node.op, Op::Reshape | Op::Broadcast)
}

fn survey(problem: &Problem, live: &[NodeId]) -> (Vec<Facts>, Members) {
    let graph = &problem.graph;
    let mut is_overwritten = vec![false; problem.inputs.len()];
    for output in &problem.outputs {
        if let Overlap::Input(input) = output.overlap {
            is_overwritten[input] = true;
        }
    }
    let mut all = vec![Facts::default(); graph.ids().len()];
    let mut members = Members::new(all.len());
    for &id in live {
        let (node, mut facts, mut form) = (&graph[id], Facts::default(), FxHasher::default());
        (mem::discriminant(&node.op), node.dtype).hash(&mut form);
        let mut touches_heavy = false;
        match node.op {
            Op::Input(number) => {
                (facts.is_heavy, facts.is_fleeting) = (node.len() > 1, is_overwritten[number])
            }
            Op::Apply(op) => {
                op.hash(&mut form);
                facts.cost = op.cost();
            }
            _ => {}
        }
        for operand in &node.operands {
            let inner = all[operand.index()];
            inner.form.hash(&mut form);
            facts.depth = facts.depth.max(inner.depth);
            facts.cost = facts.cost.saturating_add(inner.cost);
            facts.is_fleeting |= inner.is_fleeting;
            if inner.is_heavy {
                touches_heavy = true;
                members.join(id.index(), operand.index());
            }
        }
        facts.is_total = touches_heavy && node.len() == 1;
        facts.is_heavy |= touches_heavy && !facts.is_total;
        facts.depth += u32::from(facts.is_total);
        facts.form = if is_view(node) { all[node.operands[0].index()].form } else { form.finish() };
        all[id.index()] = facts;
    }
    (all, members)
}

/// The member of each output that has many elements, unless it is the hub's. One that overwrites an input goes with the
/// member that reads that, and one that has nothing of any member is a member by itself.
fn wide_owners(
    problem: &Problem,
    live: &[NodeId],
    facts: &[Facts],
    members: &mut Members,
) -> Vec<Option<usize>> {
    let (graph, mut inputs) = (&problem.graph, vec![None; problem.inputs.len()]);
    for &id in live.iter().filter(|id| facts[id.index()].is_heavy) {
        if let Op::Input(number) = graph[id].op {
            inputs[number] = Some(id.index());
        }
    }
    let mut anchors = Vec::new();
    for output in &problem.outputs {
        let own = Some(output.node.index()).filter(|&index| facts[index].is_heavy);
        let under = if let Overlap::Input(input) = output.overlap { inputs[input] } else { None };
        if let Some((own, under)) = own.zip(under) {
            members.join(own, under);
        }
        anchors.push(own.or(under));
    }
    let owners = problem.outputs.iter().zip(anchors).enumerate().map(|(number, (output, anchor))| {
        let node = &graph[output.node];
        let gathers_totals = facts[output.node.index()].depth > 0 && node.op != Op::Broadcast;
        let alone = (node.len() > 1 && !gathers_totals).then_some(facts.len() + number);
        anchor.map(|index| members.find(index)).or(alone)
    });
    owners.collect()
}

/// Whether at least half of the inputs' bytes are of members that have enough others like them.
fn are_alike(problem: &Problem, live: &[NodeId], facts: &[Facts], members: &mut Members) -> bool {
    let graph = &problem.graph;
    let mut found: FxHashMap<usize, (u64, u64)> = FxHashMap::default();
    let totals = live.iter().copied().filter(|id| facts[id.index()].is_total);
    let outputs = problem.outputs.iter().map(|output| output.node).filter(|id| facts[id.index()].is_heavy);
    for id in totals.chain(outputs) {
        let (form, _) = found.entry(members.find(id.index())).or_default();
        *form = form.wrapping_add(facts[id.index()].form);
    }
    for &id in live.iter().filter(|&&id| facts[id.index()].is_heavy && matches!(graph[id].op, Op::Input(_))) {
        let (_, bytes) = found.entry(members.find(id.index())).or_default();
        *bytes = bytes.saturating_add(graph[id].bytes());
    }
    let mut kinds: FxHashMap<u64, (usize, u128)> = FxHashMap::default();
    for (form, bytes) in found.into_values() {
        let kind = kinds.entry(form).or_default();
        *kind = (kind.0 + 1, kind.1 + u128::from(bytes));
    }
    let bytes =
        |fewest: usize| kinds.values().filter(|kind| kind.0 >= fewest).map(|kind| kind.1).sum::<u128>();
    bytes(FEWEST_MEMBERS) > 0 && 2 * bytes(FEWEST_MEMBERS) >= bytes(0)
}

/// The members, as sets of nodes. Each is named by its first node.
type Members = DisjointSets;
