//! Scans a tile, with the combiner of the reduction whose running results it gives.
//!
//! A step of the row is written in the digits `[unroll, lanes, run]`. Each lane scans its runs by itself. It then puts
//! before each of them all that precedes it: the earlier steps, the earlier copies of the body, and the earlier lanes.
//! The earlier steps are those of a loop, or of other blocks.

use hotfuse_ir::kernel::{Reduce, ValueId};
use hotfuse_ir::loops::Reg;
use hotfuse_ir::reduction::{self, Combiner, State};

use super::Values;
use super::look_back::LookBack;
use super::scanner::{Along, Scanner};
use super::warps::{Step, across_runs, total_of_lanes};
use crate::code::Code;
use crate::lower::site::Site;
use crate::lower::space::{Dimension, Position, positions};

/// The variables of each line that a loop scans, by the scan and the line's first position.
pub(in crate::lower) struct Carries(Vec<((ValueId, Position), Vec<Reg>)>);

/// The accumulator of one line's earlier steps.
pub(super) struct Carry {
    variables: Vec<Reg>,
    /// What they held when this step began. A step may scan its tile more than once, as within a loop over taps.
    before: Vec<Reg>,
}

impl Values {
    /// Before a loop along the row: makes an accumulator for each line of the scans among these values.
    pub fn declare_carries(&self, site: &mut Site, reached: &[ValueId]) -> Carries {
        let (kernel, mut carries) = (site.map.kernel, Vec::new());
        for (id, scan) in kernel.scans().filter(|(id, _)| reached.contains(id) && !self.keeping.is_kept(*id))
        {
            let vector = site.map.has_vector_lanes(site.map.axes_of(id) - scan.over);
            let start = scan.monoid.combiner().start(&kernel.state_dtypes(scan), true);
            for line in lines(site, id, scan) {
                let variables = start.iter().map(|&value| {
                    let first = site.code.constant(value);
                    let first = site.code.widened(first, vector);
                    site.code.declare(first)
                });
                carries.push(((id, line), variables.collect()));
            }
        }
        Carries(carries)
    }

    /// At the start of that loop's body: reads the accumulators.
    pub fn begin_step(&mut self, site: &mut Site, carries: Carries) {
        for (key, variables) in carries.0 {
            let before = variables.iter().map(|&variable| site.code.get(variable)).collect();
            self.scopes.current_mut().carries.insert(key, Carry { variables, before });
        }
    }

    /// Computes a scan's results at all positions of the tile, unless they are there.
    pub(super) fn scan_tile(&mut self, site: &mut Site, id: ValueId, scan: &Reduce) {
        if self.result(site, id, 0).is_some() {
            return;
        }
        let number = site.map.space.dims_of(scan.over).iter().next().expect("a scan has an axis");
        let (lines, along) = (lines(site, id, scan), positions(&site.map.space.digits(scan.over)));
        let copies = site.map.schedule.dims[number].unroll as usize;
        let points: Vec<_> = lines.iter().flat_map(|line| along.iter().map(move |at| line | at)).collect();
        let elements = self.elements(site, scan, &points);

        let combiner = scan.monoid.combiner();
        let identity = combiner.identity(&site.map.kernel.state_dtypes(scan));
        let identity: State = identity.into_iter().map(|value| site.code.constant(value)).collect();
        let (Dimension { block, lane, lane_bits, .. }, threads) =
            (&site.map.space.dims[number], site.map.schedule.lanes());
        let (block, lanes) = (block.clone(), Along { lane: lane.clone(), lane_bits: *lane_bits });
        let look_back = site.map.mailbox.map(|mailbox| LookBack {
            mailbox,
            scan: id,
            combiner,
            identity: &identity,
            lines: &lines,
            along: &lanes,
            block,
        });
        let mut scanner = Scanner { code: site.code, combiner, identity: identity.clone() };
        let mut runs: Vec<_> =
            elements.chunks(along.len() / copies).map(|run| scanner.inclusive(run)).collect();
        let of_runs: Vec<_> = runs.iter().map(|run| run[run.len() - 1].clone()).collect();

        // Where a merge is one instruction, more of them shorten the wait for other blocks. The block's totals go out
        // before it scans, and the runs take in what precedes them beforehand, which frees registers.
        let hurried = look_back.as_ref().filter(|_| combiner.scalar_op().is_some() && !scanner.keeps_order());
        let posted = hurried.map(|look_back| {
            let own =
                reduction::merge(combiner, site.code, &Vec::from_iter(of_runs.chunks(copies).map(Vec::from)));
            let mut scanner = Scanner { code: site.code, combiner, identity: identity.clone() };
            let totals = total_of_lanes(&mut scanner, own, &lanes, threads);
            look_back.post(site, 0, &totals);
            totals
        });
        let mut scanner = Scanner { code: site.code, combiner, identity: identity.clone() };
        let Step { earlier: mut in_step, totals } =
            across_runs(&mut scanner, of_runs, copies, &lanes, threads);
        if posted.is_some() && copies > 1 {
            for (run, before) in runs.iter_mut().zip(in_step.iter_mut().map(Option::take)) {
                *run = scanner.after(before.as_ref(), run);
            }
        }
        let steps = match (&look_back, posted) {
            (Some(look_back), Some(totals)) => look_back.earlier(site, totals),
            (Some(look_back), None) => {
                look_back.post(site, 0, &totals);
                look_back.earlier(site, totals)
            }
            (None, _) => lines
                .iter()
                .zip(&totals)
                .map(|(&line, total)| self.carry(site.code, (id, line), combiner, total))
                .collect(),
        };

        let mut scanner = Scanner { code: site.code, combiner, identity };
        let mut results = Vec::with_capacity(points.len());
        for (number, (run, in_step)) in runs.iter().zip(&in_step).enumerate() {
            // The small parts are merged first, which rounds least.
            let before = scanner.join(steps[number / copies].as_ref(), in_step.as_ref());
            results.extend(scanner.after(before.as_ref(), run));
        }
        for (point, state) in points.into_iter().zip(results) {
            let state = combiner.result(site.code, state);
            self.scopes.current_mut().results.insert((id, point), state);
        }
    }

    /// The state of a line's earlier steps, if a loop scans it. The next step's then takes in this one's total.
    fn carry(
        &self,
        code: &mut Code,
        line: (ValueId, Position),
        combiner: &dyn Combiner,
        total: &State,
    ) -> Option<State> {
        let Carry { variables, before } = self.scopes.visible().find_map(|scope| scope.carries.get(&line))?;
        let (steps, after) = (combiner.settle(code, before), combiner.update(code, before, total));
        variables.iter().zip(after).for_each(|(&variable, value)| code.set(variable, value));
        Some(steps)
    }
}

/// The first position of each of the tile's lines.
pub(super) fn lines(site: &Site, id: ValueId, scan: &Reduce) -> Vec<Position> {
    positions(&site.map.space.digits(site.map.axes_of(id) - scan.over))
}
