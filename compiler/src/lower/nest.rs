//! Opens a kernel's loops, and orders its reductions into passes. What goes inside the loops is the other modules' job.

use hotfuse_ir::formula::Formula;
use hotfuse_ir::index::Condition;
use hotfuse_ir::kernel::{AxisSet, ValueId};
use hotfuse_ir::{Scalar, ScalarOp};
use rustc_hash::{FxHashMap, FxHashSet};

use super::accumulators::Accumulators;
use super::lookahead::Loop;
use super::mapping::{Mapping, Part, Sink};
use super::peel::Peel;
use super::scoped::Scoped;
use super::site::Site;
use super::slabs::Slabs;
use super::space::{Space, Stretch};
use super::speculation::Speculation;
use super::values::{Carries, Values};
use super::versions::{self, Body};
use super::{lookahead, prefetch, segments, stores};
use crate::code::Code;

/// Writes the code of one part, whose blocks start at `first_block`.
pub(super) fn emit(code: &mut Code, part: &Part, first_block: Formula) {
    let space = Space::new(code, &part.kernel, &part.schedule, |code| {
        let block = code.block();
        if first_block.value() == 0 {
            return block;
        }
        let first = code.index_arg(first_block);
        code.apply(ScalarOp::Sub, &[block, first])
    });
    let map = Mapping::new(part, space, code.target);
    let mut site = Site {
        slabs: Slabs::fetch(code, &map),
        code,
        map,
        open: AxisSet::default(),
        assumed: Scoped::default(),
        data: FxHashMap::default(),
        next_rows: Scoped::default(),
    };
    let values = Values::new(&mut site);
    let accumulators = Accumulators::new(&site);
    let peel = Peel::find(&site, &values.keeping);
    let mut nest =
        Nest { site, values, accumulators, peel, loops: Vec::new(), row_passes: Scoped::default() };
    nest.body((0..part.kernel.stores.len()).map(Sink::Store).collect());
    nest.site.slabs.write_out(nest.site.code, &nest.site.map);
}

/// A walk down the loops of one kernel.
struct Nest<'a> {
    site: Site<'a>,
    values: Values,
    accumulators: Accumulators,
    peel: Option<Peel>,
    loops: Vec<Loop>,
    /// The passes over the row that are done.
    row_passes: Scoped<u32>,
}

impl Nest<'_> {
    /// The whole of a scope: the kernel's, or a loop's.
    fn body(&mut self, sinks: Vec<Sink>) {
        let reached = self.reachable(&sinks);
        let pending = self.pending(&reached);
        let is_started = |id: &ValueId| self.accumulators.is_started(*id);
        let waiting = pending.iter().filter(|id| !is_started(id)).map(|&id| Sink::Accumulate(id));
        if !waiting.chain(sinks.iter().copied()).all(|sink| self.unopened(sink).is_empty()) {
            return self.passes(sinks);
        }
        let started: Vec<_> = reached.iter().copied().filter(is_started).collect();
        let body = Body { sinks: &sinks, reached: &reached, started: &started, pending: &pending };
        let versions = versions::choose(&self.site, &body);
        if !matches!(&versions[..], [edges] if self.speculates(edges, &sinks, &reached)) {
            self.versions(&versions, &sinks);
        }
    }

    /// Does the sinks in two versions, if the first can assume good positions beside these conditions. A third may assume
    /// good positions alone, for the ends of lines.
    fn speculates(&mut self, conditions: &[Condition], sinks: &[Sink], reached: &[ValueId]) -> bool {
        let (kernel, Some(&Loop { dim, .. })) = (self.site.map.kernel, self.loops.last()) else {
            return false;
        };
        let stores = (0..kernel.stores.len()).filter(|&it| sinks.contains(&Sink::Store(it)));
        let indices = stores.flat_map(|it| kernel.stores[it].indices());
        let data = ValueId::data_in(indices.chain(reached.iter().flat_map(|&id| kernel[id].value.indices())));
        if data.is_empty() || !self.site.code.target.lanes.are_simd() || self.site.map.space.is_stretched() {
            return false;
        }
        let (interior, assumed) = versions::guard(self.site.code, conditions);
        let found =
            self.assuming(&assumed, |nest| Speculation::find(&nest.site, &nest.values, reached, &data, dim));
        let Some(speculation) = found else { return false };

        // The test has a branch to itself even if it always runs, so that the rare version keeps none of its registers alive.
        let (inside, never) = (self.site.code.test(&interior), self.site.code.constant(Scalar::bool(false)));
        let variable = self.site.code.declare(never);
        self.site.code.open_branch();
        let holds = self.assuming(&assumed, |nest| speculation.test(&mut nest.site, &mut nest.values));
        self.site.code.set(variable, holds);
        let then = self.site.code.close();
        self.site.code.branch(inside, then, Vec::new());
        let holds = self.site.code.get(variable);
        self.site.code.open_branch();
        self.assuming(&assumed, |nest| {
            speculation.assume(&mut nest.site, &mut nest.values);
            nest.passes(sinks.to_vec());
        });
        let then = self.site.code.close();
        self.site.code.open_branch();
        self.site.code.mark_cold();
        // An outermost loop ends only once, which is not worth a version.
        let has_ends = !assumed.is_empty() && self.loops.len() > 1 && Speculation::suits_ends(&self.site);
        self.assuming(&FxHashSet::default(), |nest| {
            if !(has_ends && nest.speculates(&[], sinks, reached)) {
                nest.passes(sinks.to_vec());
            }
        });
        let otherwise = self.site.code.close();
        self.site.code.branch(holds, then, otherwise);
        true
    }

    /// Does some work in a scope in which these conditions hold.
    fn assuming<T>(&mut self, assumed: &FxHashSet<Condition>, work: impl FnOnce(&mut Self) -> T) -> T {
        self.scope(|nest| {
            nest.site.assumed.current_mut().clone_from(assumed);
            work(nest)
        })
    }

    /// Does the sinks for the tiles that meet the first conditions, else the second, and so on, else any.
    fn versions(&mut self, versions: &[Vec<Condition>], sinks: &[Sink]) {
        let [conditions, rest @ ..] = versions else { return self.passes(sinks.to_vec()) };
        let (interior, assumed) = versions::guard(self.site.code, conditions);
        if assumed.is_empty() {
            return self.versions(rest, sinks);
        }
        let inside = self.site.code.test(&interior);
        let [then, otherwise] = [(assumed, &[][..]), (FxHashSet::default(), rest)].map(|(assumed, rest)| {
            self.site.code.open_branch();
            if assumed.is_empty() && rest.is_empty() && !self.site.code.target.has_predication {
                self.site.code.mark_cold();
            }
            self.assuming(&assumed, |nest| nest.versions(rest, sinks));
            self.site.code.close()
        });
        self.site.code.branch(inside, then, otherwise);
    }

    /// Runs the reductions that belong in this scope, a pass for each level of their dependencies, and then the sinks.
    fn passes(&mut self, mut sinks: Vec<Sink>) {
        loop {
            let (accumulated, mut ready): (Vec<_>, Vec<_>) = self
                .pending(&self.reachable(&sinks))
                .into_iter()
                .partition(|&id| self.accumulators.is_started(id));
            let placed = |id: &ValueId| {
                self.site.map.space.loops_of(self.site.map.axes_of(*id)).is_within(self.site.open)
            };
            let done: Vec<_> = accumulated.into_iter().filter(placed).collect();
            self.accumulators.finish(&mut self.site, &mut self.values, &done);

            ready.retain(|&id| {
                (self.site.map.space.loops_of(self.site.map.axes_of(id)) - self.site.map.inner_loops(id))
                    .is_within(self.site.open)
            });
            let needs_any =
                |nest: &Self, sink: Sink| nest.reachable(&[sink]).iter().any(|id| ready.contains(id));
            let pass: Vec<_> =
                ready.iter().copied().filter(|&id| !needs_any(self, Sink::Accumulate(id))).collect();
            if pass.is_empty() {
                break;
            }
            let mut work: Vec<_> = pass.iter().map(|&id| Sink::Accumulate(id)).collect();
            if pass.len() == ready.len() {
                // The last pass takes along what does not wait for it, so that the data is read once.
                let waiting: Vec<_> = sinks.iter().copied().filter(|&sink| needs_any(self, sink)).collect();
                let joins = |&sink: &Sink| {
                    !waiting.contains(&sink) && !self.overwrites_what_is_needed(sink, &waiting, &pass)
                };
                work.extend(sinks.iter().copied().filter(joins));
                sinks.retain(|sink| !work.contains(sink));
            }
            self.first_rounds(&pass);
            pass.iter().for_each(|&id| self.accumulators.declare(&mut self.site, id));
            self.pass(
                work,
                pass.iter().any(|&id| self.site.map.reduction(id).over == self.site.map.kernel.row),
            );
        }
        self.descend(sinks);
    }

    /// Runs the first round of those reductions that have a pass for it, and starts their second.
    fn first_rounds(&mut self, ids: &[ValueId]) {
        let ids: Vec<_> = ids.iter().copied().filter(|&id| self.site.map.has_rounds_apart(id)).collect();
        if !ids.is_empty() {
            ids.iter().for_each(|&id| self.accumulators.next_round(&mut self.site, id));
            self.pass(ids.iter().map(|&id| Sink::Accumulate(id)).collect(), true);
            ids.iter().for_each(|&id| self.accumulators.next_round(&mut self.site, id));
        }
    }

    /// Does some sinks in one trip through their loops.
    fn pass(&mut self, work: Vec<Sink>, over_row: bool) {
        self.descend(work);
        *self.row_passes.current_mut() += u32::from(over_row);
    }

    /// Does the sinks that need no further loop, and puts the others in their next one.
    fn descend(&mut self, mut sinks: Vec<Sink>) {
        self.sort_lines(&sinks);
        let here: Vec<_> = sinks.extract_if(.., |sink| self.unopened(*sink).is_empty()).collect();
        prefetch::cache_lines(&mut self.site, &here, self.row_passes.visible().sum(), self.peel.as_ref());
        for &sink in &here {
            match sink {
                Sink::Accumulate(id) => self.accumulators.accumulate(&mut self.site, &mut self.values, id),
                Sink::Line(id) => self.values.lay_out_line(&mut self.site, id),
                Sink::Store(_) => {}
            }
        }
        let stores =
            here.iter().filter_map(|sink| if let Sink::Store(number) = sink { Some(*number) } else { None });
        stores::store(&mut self.site, &mut self.values, &stores.collect::<Vec<_>>());

        let next = |nest: &Self, sink: Sink| nest.unopened(sink).iter().next();
        // An in-place store either is in every loop, so that any sink that reads what it overwrites shares
        // its nest, or is the only user of what it overwrites.
        while let Some(dim) = sinks.iter().filter_map(|&sink| next(self, sink)).min() {
            let inside: Vec<_> = sinks.extract_if(.., |sink| next(self, *sink) == Some(dim)).collect();
            self.peel_head(dim, &inside);
            let carries = self.carries(dim, &inside);
            let end = segments::steps(&mut self.site, &mut self.values, dim, &inside);
            let (counter, mut range, steps) = self.site.map.space.open_loop(self.site.code, dim);
            range[1] = end.unwrap_or(range[1]);
            self.loops.push(Loop {
                dim,
                counter,
                start: range[0],
                end: range[1],
                limit: end.unwrap_or(steps),
            });
            self.within(dim, |nest| {
                nest.values.begin_step(&mut nest.site, carries);
                let reached = nest.reachable(&inside);
                lookahead::find_rows(&mut nest.site, &mut nest.values, &inside, &reached, &nest.loops);
                segments::assume_counted(&mut nest.site, &mut nest.values, dim, &inside);
                nest.body(inside.clone());
                for sink in inside {
                    if let Sink::Accumulate(id) = sink {
                        nest.accumulators.end_step(&mut nest.site, id, dim);
                    }
                }
            });
            self.loops.pop();
            self.site.code.close_loop(counter, range);
            if self.site.map.space.stretch_of(dim).is_some() {
                self.site.map.space.set_stretch(None);
            }
            self.values.keeping.note_kept(&mut self.site);
        }
    }

    /// On a CPU, gives each sort that these sinks need a pass of its own, once all loops outside its line are open.
    fn sort_lines(&mut self, sinks: &[Sink]) {
        let kernel = self.site.map.kernel;
        if !(self.site.code.target.lanes.are_simd() && kernel.sorts()) {
            return;
        }
        for id in self.reachable(sinks) {
            let outside = self.site.map.space.loops_of(self.site.map.axes_of(id) - kernel.row);
            if kernel[id].value.is_sort()
                && !self.values.keeping.is_kept(id)
                && outside.is_within(self.site.open)
            {
                self.descend(vec![Sink::Line(id)]);
                self.values.keeping.sort(&mut self.site, id);
            }
        }
    }

    /// Declares what the scans of these sinks carry from one step of `dim` to the next.
    fn carries(&mut self, dim: usize, sinks: &[Sink]) -> Carries {
        let is_scanned = self.site.map.space.dims[dim].axes.meets(self.site.map.kernel.scanned());
        let reached = if is_scanned { self.reachable(sinks) } else { Vec::new() };
        self.values.declare_carries(&mut self.site, &reached)
    }

    /// If these sinks' loop over `dim` can start at a cache line: does what comes before that, and moves the start.
    fn peel_head(&mut self, dim: usize, sinks: &[Sink]) {
        let applies = |peel: &&Peel| peel.applies(&self.site.map, &self.values.keeping, dim, sinks);
        let Some(Peel { store, axis, head, .. }) = self.peel.as_ref().filter(applies).cloned() else {
            return;
        };
        prefetch::row_end(&mut self.site, store, axis);
        self.site.map.space.set_stretch(Some((dim, Stretch::Before(head.clone()))));
        self.within(dim, |nest| nest.passes(sinks.to_vec()));
        self.site.map.space.set_stretch(Some((dim, Stretch::From(head))));
    }

    /// Does some work in one step of a dimension.
    fn within(&mut self, dim: usize, work: impl FnOnce(&mut Self)) {
        self.site.open |= AxisSet::only(dim);
        self.scope(work);
        self.site.open = self.site.open - AxisSet::only(dim);
    }

    /// Does some work whose registers are not visible afterwards.
    fn scope<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.site.assumed.enter();
        self.site.next_rows.enter();
        self.values.enter();
        self.accumulators.scopes.enter();
        self.row_passes.enter();
        let result = work(self);
        self.row_passes.leave();
        self.accumulators.scopes.leave();
        self.values.leave();
        self.site.next_rows.leave();
        self.site.assumed.leave();
        result
    }

    /// The loops that a sink still has to be put in.
    fn unopened(&self, sink: Sink) -> AxisSet {
        self.site.map.space.loops_of(self.site.map.sink_axes(sink)) - self.site.open
    }

    /// The values that some sinks take.
    fn roots(&self, sinks: &[Sink]) -> impl Iterator<Item = ValueId> {
        sinks.iter().flat_map(|&sink| match sink {
            Sink::Accumulate(id) | Sink::Line(id) => self.site.map.kernel[id].value.operands(),
            Sink::Store(number) => self.site.map.kernel.stores[number].operands(),
        })
    }

    /// The values that some sinks need, down to the reductions that have been accumulated.
    fn reachable(&self, sinks: &[Sink]) -> Vec<ValueId> {
        let reached = self.site.map.kernel.reachable(self.roots(sinks), |id| {
            self.accumulators.is_started(id) || self.values.keeping.is_kept(id)
        });
        let mut ids = Vec::with_capacity(reached.len());
        ids.extend(self.site.map.kernel.ids().filter(|id| reached[id.index()]));
        ids
    }

    /// The reductions among these values that have a pass of their own and are not finished.
    fn pending(&self, values: &[ValueId]) -> Vec<ValueId> {
        values
            .iter()
            .copied()
            .filter(|&id| self.site.map.has_pass(id) && !self.accumulators.is_finished(id))
            .collect()
    }

    /// Whether a sink is an in-place store of data that later ones still have to read, once these reductions are done.
    fn overwrites_what_is_needed(&self, sink: Sink, later: &[Sink], done: &[ValueId]) -> bool {
        let (Sink::Store(number), map) = (sink, &self.site.map) else { return false };
        if map.overwritten(number).next().is_none() {
            return false;
        }
        let everywhere = |other: &Sink| map.kernel.shared().is_within(map.sink_axes(*other));
        let needed = map
            .kernel
            .reachable(self.roots(later), |id| done.contains(&id) || self.accumulators.is_started(id));
        later.iter().any(everywhere) || map.overwritten(number).any(|load| needed[load.index()])
    }
}
