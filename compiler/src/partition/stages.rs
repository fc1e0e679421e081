//! Picks the nodes that are computed once. Every other node is computed again by each of its users.

use hotfuse_ir::ScalarOp;
use hotfuse_ir::graph::{Graph, Node, NodeId, Op, Reduction, Segment, element_count};
use hotfuse_ir::problem::Problem;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::bounds::Bounds;
use super::departures::{Crossroads, Departure};
use super::{Limits, parts, puts, short, totals};

/// The nodes that a stage takes before it is cut. It also bounds how deep the indexer recurses.
const MAX_NODES: u32 = 192;
/// The arguments that a stage takes before it is cut.
const MAX_ARGUMENTS: u32 = 32;
/// The gathers in a stage, each of which may take an axis. A window counts as several.
pub(super) const MAX_GATHERS: u32 = 12;
pub(super) const GATHERS_A_WINDOW: u32 = 2;
/// The taps of windows within windows.
const MAX_NESTED_TAPS: u64 = 64;
/// The ways in which one node is indexed.
const MAX_USES: usize = 8;
/// The reshapes along one path that may each double the size of an index.
const MAX_RESHAPES: u32 = 4;
/// One lane walks a window of up to this many taps, or of no more taps than there are windows.
const FEW_TAPS: u64 = 32;
/// From this stride on, lanes that each walk a window would read memory too far apart.
const LONG_STRIDE: u64 = 8;
/// A tree of up to this many nodes is never worth a cut.
const TINY: u32 = 6;

/// From this many uses of each element, a costly value under a broadcast is worth a kernel.
const MANY_COPIES: f32 = 4.0;
/// An operation on floats from this cost on is a function, and so is a draw. Lesser ones, and those on positions, often fold away.
const FUNCTION_COST: u32 = 8;

/// Where a value is stored is not worth a thought if it has less than this part of the largest input's elements.
const SMALL_SHARE: u64 = 8;
/// The same for a value that is broadcast.
const SMALL_BROADCAST: u64 = 1024;
/// The instructions for an element from which computing it twice costs as much as reading two more bytes.
const COSTLY: u32 = 24;

/// The stages of a problem.
pub(super) struct Stages {
    /// Their roots, in the graph's order.
    pub roots: Vec<NodeId>,
    /// For each node, whether its users read it rather than compute it.
    pub shared: Vec<bool>,
    /// For each node, whether it reduces over taps, which one lane walks.
    pub window: Vec<bool>,
    /// For each node, whether it is a stage because it is costly and is broadcast.
    pub repeated: Vec<bool>,
    /// For each node, the number of its stretches if it is one of the [`totals`] that stand alone.
    pub stretches: Vec<Option<u64>>,
}

/// What it takes to compute a node from inputs and reductions, with nothing shared.
#[derive(Clone, Copy, Default)]
struct Tree {
    nodes: u32,
    cost: u32,
    /// The part of that which is in functions of its own elements, and not of what is broadcast to them.
    functions: u32,
    after_reduction: bool,
    /// Whether its elements are read in another order than they lie in, by a permutation or by data.
    is_shuffled: bool,
    /// A bit for each byte that one element takes from inputs and stages of its own size. Those of different sources
    /// seldom collide.
    sources: u128,
    /// The axes that are taps, as bits.
    taps: u64,
    /// The most of those that one lane should walk. A larger window is reduced like any row.
    lane_taps: u64,
}

/// One way in which a stage indexes a node.
#[derive(Clone, Copy)]
struct Use {
    stage: usize,
    /// Names the views between the stage's root and the node.
    path: usize,
    /// How many windows ask for each element.
    repeats: f32,
    taps: u64,
    reshapes: u32,
    broadcast: bool,
    /// Whether positions from data pick the elements.
    gathered: bool,
    /// How many copies of each element the broadcasts and gathers make.
    copies: f32,
    /// Whether the node has an element for each tap of a fold.
    unfolded: bool,
}

/// What leads from one path to the next.
#[derive(PartialEq, Eq, Hash)]
enum Step<'a> {
    /// From a path, through an operation of this shape, to the operand of this number, at any positions from data.
    View(usize, &'a Op, &'a [u64], usize, Option<NodeId>),
    /// From a path, into any part of a tensor of this shape, along this axis and of this width.
    Part(usize, &'a [u64], (usize, u64)),
}

#[derive(Clone, Copy, Default)]
struct Spent {
    nodes: u32,
    arguments: u32,
    gathers: u32,
}

pub(super) fn choose(problem: &Problem, limits: &Limits, bounds: &Bounds, crossroads: &Crossroads) -> Stages {
    let graph = &problem.graph;
    let mut is_output = vec![false; graph.ids().len()];
    let outputs = || problem.outputs.iter().map(|output| output.node).filter(|&node| !graph[node].is_empty());
    outputs().for_each(|node| is_output[node.index()] = true);
    let stretches = totals::choose(graph, &is_output, limits, bounds);
    let is_stored = puts::stored(problem);
    let (trees, window) = survey(
        problem,
        limits,
        &is_output,
        &stretches,
        &short::reductions(graph, &is_output, limits, bounds),
    );

    let inputs = graph.ids().filter(|&id| matches!(graph[id].op, Op::Input(_))).map(|id| graph[id].count());
    let largest = inputs.max_by_key(|count| count.value).unwrap_or(0.into());
    let [shared, repeated] = [(); 2].map(|()| vec![false; is_output.len()]);
    let mut stages = Stages { roots: Vec::new(), shared, window, repeated, stretches };
    let mut spent: Vec<Spent> = Vec::new();
    let mut paths = FxHashMap::default();
    let mut all_uses: Vec<SmallVec<[Use; 1]>> = vec![SmallVec::new(); is_output.len()];
    for id in graph.ids().rev() {
        let (node, tree, window) = (&graph[id], trees[id.index()], stages.window[id.index()]);
        let mut uses = std::mem::take(&mut all_uses[id.index()]);
        let departs = |departure: Option<Departure>| {
            let share =
                if departure == Some(Departure::StoreBroadcast) { SMALL_BROADCAST } else { SMALL_SHARE };
            let is_large = |[len, largest]: [u64; 2]| len >= (largest / share).max(limits.short_total);
            departure
                .is_some_and(|it| bounds.decide([node.count(), largest], is_large) && crossroads.takes(it))
        };
        stages.repeated[id.index()] = is_repeated(node, tree, &uses, limits)
            || departs(is_worth_laying_out(node, tree, &uses).then_some(Departure::StoreBroadcast));
        let is_needed = is_output[id.index()] || !uses.is_empty();
        let cut = if stages.repeated[id.index()] || is_stored[id.index()] && is_needed {
            true
        } else if is_output[id.index()] {
            tree.cost > 0 || tree.nodes > TINY || is_reduction(node, window)
        } else {
            !uses.is_empty()
                && (is_reduction(node, window)
                    || must_cut(graph, id, tree, window, &uses, &spent)
                    || is_costly(graph, id, tree, &uses, limits)
                    || departs(may_cut(graph, &stages, id, tree, &uses)))
        };
        if cut {
            stages.shared[id.index()] = true;
            uses.clear();
        } else if !matches!(node.op, Op::Input(_) | Op::Param(_) | Op::Size(_)) {
            // It was counted as an argument while it could still be cut.
            uses.iter().for_each(|user| spent[user.stage].arguments -= 1);
        }
        if cut || is_output[id.index()] {
            let stage = spent.len();
            uses.push(Use {
                stage,
                path: 0,
                repeats: 1.0,
                taps: 1,
                reshapes: 0,
                broadcast: false,
                gathered: false,
                copies: 1.0,
                unfolded: false,
            });
            spent.push(Spent::default());
            stages.roots.push(id);
        }
        let positions = matches!(node.op, Op::Gather(_) | Op::Segment(_)).then(|| node.operands[1]);
        let places = [false, true].map(|is_result| parts::placed(graph, id, is_result));
        for user in uses {
            spent[user.stage].nodes += 1;
            spent[user.stage].gathers += if window { GATHERS_A_WINDOW } else { positions.is_some().into() };
            for (number, operand) in node.operands.iter().enumerate() {
                let mut next = user;
                if !node.op.is_elementwise() && (positions.is_none() || number == 0) {
                    let step = match places[usize::from(user.path == 0)] {
                        Some(place) => Step::Part(user.path, &node.shape, place),
                        None => Step::View(user.path, &node.op, &node.shape, number, positions),
                    };
                    let fresh = paths.len() + 1;
                    next =
                        Use { path: *paths.entry(step).or_insert(fresh), ..through(graph, id, window, user) };
                }
                let theirs = &mut all_uses[operand.index()];
                // Looking only at the latest keeps this linear for a node that has very many users.
                if !theirs
                    .iter()
                    .rev()
                    .take(4 * MAX_USES)
                    .any(|seen| (seen.stage, seen.path) == (next.stage, next.path))
                {
                    theirs.push(next);
                    spent[user.stage].arguments += 1;
                }
            }
        }
    }
    stages.roots.reverse();
    stages
}

/// The node whose elements a stage goes over: the operand of a reduction, what a put writes, or else its own.
pub(super) fn domain(graph: &Graph, id: NodeId, reduces: bool) -> &Node {
    match &graph[id] {
        node if matches!(node.op, Op::Put(_)) => &graph[node.operands[1]],
        node if reduces => &graph[node.operands[0]],
        node => node,
    }
}

/// Whether lanes have to work together on a node, as they do on a scan.
fn is_reduction(node: &Node, window: bool) -> bool {
    matches!(node.op, Op::Reduce(..) | Op::Scan(..)) && !window
}

fn is_repeated(node: &Node, tree: Tree, uses: &[Use], limits: &Limits) -> bool {
    let is_many =
        |copies: f32| copies >= MANY_COPIES && copies * node.len() as f32 >= limits.broadcast_uses as f32;
    // Gathers at different positions share nothing, so theirs add up.
    let gathered = uses.iter().filter(|user| user.gathered).map(|user| user.copies).sum();
    // What follows from a reduction goes with that, and one value is computed outside all loops.
    let is_plain = node.op.is_elementwise() && !tree.after_reduction && tree.taps == 0 && node.len() > 1;
    is_plain
        && tree.functions >= limits.broadcast
        && (is_many(gathered) || uses.iter().any(|user| is_many(user.copies)))
}

/// Whether a value that is broadcast many times takes more than a plain load each time.
fn is_worth_laying_out(node: &Node, tree: Tree, uses: &[Use]) -> bool {
    let is_plain = !tree.after_reduction
        && tree.taps == 0
        && !matches!(node.op, Op::Broadcast | Op::Reduce(..) | Op::Scan(..));
    // What is the same along the last axis is mostly computed outside the loop over it.
    is_plain
        && tree.is_shuffled
        && node.shape.last().is_some_and(|&extent| extent > 1)
        && uses.iter().any(|user| user.copies >= MANY_COPIES)
}

/// The departure under which a node is stored although its users could compute it.
fn may_cut(graph: &Graph, stages: &Stages, id: NodeId, tree: Tree, uses: &[Use]) -> Option<Departure> {
    let node = &graph[id];
    if !matches!(node.op, Op::Apply(_)) || tree.taps != 0 || uses.iter().any(|user| user.unfolded) {
        return None;
    }
    if matches!(node.op, Op::Apply(ScalarOp::Cast(_))) && uses.len() > 1 {
        let views = std::iter::successors(Some(node.operands[0]), |&it| {
            (graph[it].op == Op::Reshape).then(|| graph[it].operands[0])
        });
        let source = &graph[views.last()?];
        if matches!(source.op, Op::Reduce(..) | Op::Fold(_)) && source.dtype.bytes() > node.dtype.bytes() {
            return Some(Departure::StoreNarrowed);
        }
    }
    let is_used_by = |reduces: bool| {
        let is_such = |root: NodeId| is_reduction(&graph[root], stages.window[root.index()]) == reduces;
        uses.iter().any(|user| !user.broadcast && is_such(stages.roots[user.stage]))
    };
    let saved = u64::from(tree.sources.count_ones() + 2 * u32::from(tree.cost >= COSTLY));
    let pays = !tree.after_reduction && saved > 2 * node.dtype.bytes();
    (pays && is_used_by(true) && is_used_by(false)).then_some(Departure::StoreShared)
}

/// Each node's tree, and whether the node is a window.
fn survey(
    problem: &Problem,
    limits: &Limits,
    is_output: &[bool],
    stretches: &[Option<u64>],
    is_short: &[bool],
) -> (Vec<Tree>, Vec<bool>) {
    let graph = &problem.graph;
    let (mut trees, mut windows, mut places) = (Vec::<Tree>::new(), Vec::new(), FxHashMap::default());
    for id in graph.ids() {
        let node = &graph[id];
        let mut tree = Tree { nodes: 1, ..Tree::default() };
        for &operand in &node.operands {
            let inner = trees[operand.index()];
            let reduction = is_reduction(&graph[operand], windows[operand.index()]);
            let read = reduction
                || matches!(graph[operand].op, Op::Put(_))
                || is_output[operand.index()] && inner.cost > 0;
            tree.nodes = tree.nodes.saturating_add(if read { 1 } else { inner.nodes });
            tree.cost = tree.cost.saturating_add(if read { 0 } else { inner.cost });
            let is_own = !read && node.op != Op::Broadcast;
            tree.functions = tree.functions.saturating_add(if is_own { inner.functions } else { 0 });
            tree.is_shuffled |= is_own && inner.is_shuffled
                || matches!(node.op, Op::Permute(_) | Op::Gather(_) | Op::Segment(_));
            if node.op != Op::Broadcast && (read || matches!(graph[operand].op, Op::Input(_))) {
                let next = places.len() as u32;
                let place = *places.entry(operand).or_insert(next);
                tree.sources |=
                    ((1_u128 << graph[operand].dtype.bytes()) - 1).rotate_left(place.wrapping_mul(8));
            } else if is_own {
                tree.sources |= inner.sources;
            }
            tree.after_reduction |=
                reduction && stretches[operand.index()].is_none() || inner.after_reduction && !read;
            // The first few of a sorted line are at other positions than the sort's, and so cannot go with it.
            let is_sort = matches!(graph[operand].op, Op::Scan(reduction, _) if reduction == Reduction::SORT);
            tree.after_reduction &= !(is_sort && matches!(node.op, Op::Slice { .. }));
            (tree.taps, tree.lane_taps) = (tree.taps | inner.taps, tree.lane_taps.max(inner.lane_taps));
        }
        let window = match &node.op {
            Op::Reduce(_, axes) if axes.iter().all(|&axis| axis < 64 && tree.taps >> axis & 1 == 1) => {
                taps_of(graph, id) <= tree.lane_taps
            }
            op => is_short[id.index()] || matches!(op, Op::Fold(_) | Op::Segment(_)),
        };
        match &node.op {
            Op::Apply(op) => {
                let is_function =
                    node.dtype.is_float() && op.cost() >= FUNCTION_COST || matches!(op, ScalarOp::Philox(_));
                tree.cost = tree.cost.saturating_add(op.cost());
                tree.functions = tree.functions.saturating_add(if is_function { op.cost() } else { 0 });
            }
            Op::Check(_) => {}
            Op::Unfold(slides) => {
                tree.taps =
                    (node.shape.len() - slides.len()..node.shape.len().min(64)).map(|axis| 1 << axis).sum();
                let windows = slides.iter().fold(1, |count: u64, slide| count.saturating_mul(slide.count));
                let far_apart =
                    slides.last().is_some_and(|slide| slide.taps.min(slide.num / slide.den) >= LONG_STRIDE);
                tree.lane_taps = if far_apart { 0 } else { windows.max(FEW_TAPS) };
            }
            op => {
                let computes = matches!(
                    op,
                    Op::Concat(_) | Op::Fold(_) | Op::Gather(_) | Op::Segment(_) | Op::Reduce(..)
                );
                (tree.taps, tree.cost) = (0, tree.cost.saturating_add(computes.into()));
                let picks = limits.gather > 0
                    && matches!(*op, Op::Gather(axis) if is_innermost(problem, node.operands[0], axis));
                tree.functions = tree.functions.saturating_add(if picks { limits.gather } else { 0 });
            }
        }
        trees.push(tree);
        windows.push(window);
    }
    (trees, windows)
}

/// Whether a node's neighbours along an axis are likely to be neighbours in memory, to judge by the first input that it is made of.
fn is_innermost(problem: &Problem, id: NodeId, axis: usize) -> bool {
    let graph = &problem.graph;
    let sources = std::iter::successors(Some(id), |&it| graph[it].operands.first().copied());
    let is_row_major = sources.take(MAX_NODES as usize).any(|source| match graph[source].op {
        // A node that nothing needs may come from a stand-in, which has no layout.
        Op::Input(number) => problem.inputs.get(number).is_some_and(|it| it.strides.last() == Some(&1)),
        _ => false,
    });
    is_row_major && element_count(&graph[id].shape[axis + 1..]) == 1
}

/// How many values a window reduces for each element of its result.
fn taps_of(graph: &Graph, id: NodeId) -> u64 {
    match &graph[id].op {
        Op::Fold(slides) => slides.iter().map(|slide| slide.overlap().min(slide.taps)).product(),
        Op::Segment(segment) => segment.most,
        _ => graph[graph[id].operands[0]].len() / graph[id].len().max(1),
    }
}

fn must_cut(graph: &Graph, id: NodeId, tree: Tree, window: bool, uses: &[Use], spent: &[Spent]) -> bool {
    let node = &graph[id];
    let repeats: f32 = uses.iter().map(|user| user.repeats).sum();
    let takes_axes = window || matches!(node.op, Op::Gather(_));
    if takes_axes && uses.iter().any(|user| spent[user.stage].gathers >= MAX_GATHERS) {
        return true;
    }
    // A segment is a loop however few its taps are.
    let most_taps = if matches!(node.op, Op::Segment(_)) { 0 } else { MAX_NESTED_TAPS };
    let nested = |user: &Use| user.taps > 1 && user.taps.saturating_mul(taps_of(graph, id)) > most_taps;
    if window && (repeats > 1.0 || uses.iter().any(|user| user.broadcast || nested(user))) {
        return true;
    }
    if tree.nodes <= TINY && !tree.after_reduction || matches!(node.op, Op::Broadcast | Op::Unfold(_)) {
        return false;
    }
    let over_budget = |user: &Use| {
        let Spent { nodes, arguments, .. } = spent[user.stage];
        let widens = node.operands.len() > 1 && arguments + node.operands.len() as u32 > MAX_ARGUMENTS;
        nodes >= MAX_NODES || widens || node.op == Op::Reshape && user.reshapes >= MAX_RESHAPES
    };
    if tree.nodes > TINY && (uses.len() > MAX_USES || uses.iter().any(over_budget)) {
        return true;
    }
    // What follows from a reduction and is then broadcast had better go with the reduction. If it is made of no more than it
    // would take to store, a gather computes its elements again, unless it takes each many times.
    let is_simple = !tree.is_shuffled && u64::from(tree.sources.count_ones()) <= node.dtype.bytes();
    let enough = if is_simple { MANY_COPIES } else { 1.0 };
    let is_reused = |user: &Use| user.broadcast && (!user.gathered || user.copies >= enough);
    can_be_stored(node, tree, uses) && tree.after_reduction && uses.iter().any(is_reused)
}

/// Whether computing a node again for each of its uses takes longer than storing it.
fn is_costly(graph: &Graph, id: NodeId, tree: Tree, uses: &[Use], limits: &Limits) -> bool {
    let (node, repeats) = (&graph[id], uses.iter().map(|user| user.repeats).sum::<f32>());
    // Its operand is then stored, in fewer bytes.
    let widens = matches!(node.op, Op::Apply(ScalarOp::Cast(_)))
        && graph[node.operands[0]].dtype.bytes() < node.dtype.bytes();
    (tree.nodes > TINY || tree.after_reduction)
        && can_be_stored(node, tree, uses)
        && !widens
        && (repeats - 1.0) * tree.cost as f32 > limits.recompute as f32
}

/// Whether a node is elementwise work with no element for each tap of a window.
fn can_be_stored(node: &Node, tree: Tree, uses: &[Use]) -> bool {
    node.op.is_elementwise() && tree.taps == 0 && !uses.iter().any(|user| user.unfolded)
}

/// How the operands of a node are used, when the node is used like this.
fn through(graph: &Graph, id: NodeId, window: bool, mut user: Use) -> Use {
    let node = &graph[id];
    let source = &graph[node.operands[0]];
    match &node.op {
        Op::Broadcast if user.unfolded => {
            user.repeats *= (node.len() / source.len().max(1)).min(user.taps) as f32;
            user.unfolded = false;
        }
        Op::Broadcast => {
            user.broadcast = true;
            user.copies *= (node.len() / source.len().max(1)) as f32;
        }
        Op::Unfold(_) => user.repeats *= (element_count(&node.shape) as f32 / source.len() as f32).max(1.0),
        Op::Gather(axis) | Op::Segment(Segment { axis, .. }) => {
            user.taps = user.taps.saturating_mul(if window { taps_of(graph, id) } else { 1 });
            user.repeats /= source.shape[*axis] as f32;
            user.copies *= node.len() as f32 / source.len() as f32;
            user.gathered = true;
            user.broadcast |= source.len() / source.shape[*axis] < node.len();
        }
        Op::Reshape => {
            let long =
                |node: &Node| node.shape.iter().copied().filter(|&extent| extent != 1).collect::<Vec<_>>();
            user.reshapes += u32::from(long(node) != long(source));
        }
        op if window => {
            user.taps = user.taps.saturating_mul(taps_of(graph, id));
            user.unfolded = matches!(op, Op::Fold(_));
        }
        _ => {}
    }
    user
}
