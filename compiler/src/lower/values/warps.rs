//! Scans across the warps of a block. Where there are several, each leaves its totals in shared memory, and the first warp along
//! each line scans them for all. A butterfly would take a barrier for each doubling, and the work of every thread.

use hotfuse_ir::DType;
use hotfuse_ir::index::Index;
use hotfuse_ir::loops::{Inst, Scope, Shared, Type, WARP};
use hotfuse_ir::reduction::State;

use super::scanner::{Along, Lanes, Scanner};
use crate::code::Code;
use crate::lower::collective::Across;
use crate::warp_scan::{self, TABLE_BYTES};

/// One step of some lines, as a lane sees it.
#[derive(Default)]
pub(super) struct Step {
    /// For each run, the state of those before it, unless there can be none.
    pub earlier: Vec<Option<State>>,
    /// For each line, that of all runs.
    pub totals: Vec<State>,
}

/// Merges one state from each lane along a line, for each of several lines.
pub(super) fn total_of_lanes(
    scanner: &mut Scanner,
    states: Vec<State>,
    dim: &Along,
    threads: u32,
) -> Vec<State> {
    match scanner.keeps_order() {
        true => across_runs(scanner, states, 1, dim, threads).totals,
        false => scanner.merge_lanes(states, Across { lane_bits: dim.lane_bits, ..Across::ONE_LANE }),
    }
}

/// Scans the totals of the runs of some lines, each of which has so many copies of the body.
pub(super) fn across_runs(
    scanner: &mut Scanner,
    totals: Vec<State>,
    copies: usize,
    dim: &Along,
    threads: u32,
) -> Step {
    if let Some(leaders) = Leaders::of(scanner, totals.len() / copies, copies, dim, threads) {
        return leaders.scan(scanner, totals);
    }
    let mut step = Step::default();
    for lanes in scanner.across_lanes(totals, dim).chunks(copies) {
        let mut so_far = None;
        for Lanes { earlier, all } in lanes {
            step.earlier.push(scanner.join(so_far.as_ref(), earlier.as_ref()));
            so_far = scanner.join(so_far.as_ref(), Some(all));
        }
        step.totals.extend(so_far);
    }
    step
}

/// The butterflies that advance together. More would hide more of a shuffle's latency, but take registers.
const RUNS_AT_ONCE: usize = 2;

/// How the totals of one step reach the leaders. There is a slot for each copy of the body and each warp, in the order of the line.
struct Leaders {
    /// The lanes of a warp that lie along the line, and the warp's place along it.
    in_warp: Along,
    warp: Index,
    warps: u32,
    slots: u32,
    /// The slots that one lane of a leader scans.
    each: u32,
    /// Which of the block's groups of lanes this thread is in, each of which has lines of its own.
    group: Index,
    groups: u32,
}

/// For each line, the buffer of each component of a state.
type Table = Vec<Vec<usize>>;

impl Leaders {
    /// For so many lines of a thread, if this way pays.
    fn of(scanner: &mut Scanner, lines: usize, copies: usize, dim: &Along, threads: u32) -> Option<Self> {
        let (code, lane_bits) = (&mut *scanner.code, dim.lane_bits & (WARP - 1));
        let [lanes, all] = [lane_bits, dim.lane_bits].map(|bits| 1_u32 << bits.count_ones());
        let (warps, groups) = (all / lanes, threads / all);
        let dtypes = Vec::from_iter(scanner.identity.iter().map(|&reg| code.type_of(reg).dtype));
        let bytes = dtypes.iter().map(|dtype| dtype.bytes()).sum::<u64>() * lines as u64 * u64::from(groups);
        let each = warp_scan::slots_a_lane(copies as u32, lanes, warps, bytes)?;
        if dtypes.iter().any(|dtype| dtype.bytes() < 4) {
            return None;
        }
        let thread = code.pure(Inst::Lane, Type { dtype: code.index, vector: false }, 0);
        let (thread, below) = (code.bind(thread, threads.into()), 1 << dim.lane_bits.trailing_zeros());
        let group = thread.div_mod(below * i64::from(all)).0 * below + thread.div_mod(below).1;
        let (warp, lane) = dim.lane.div_mod(lanes.into());
        let slots = copies as u32 * warps;
        Some(Self { in_warp: Along { lane, lane_bits }, warp, warps, slots, each, group, groups })
    }

    /// Each table is written only after a barrier that follows its last reads, so all of a program's scans share the two.
    fn scan(&self, scanner: &mut Scanner, totals: Vec<State>) -> Step {
        let copies = (self.slots / self.warps) as usize;
        let (start, lines) = (scanner.code.lasting_shared(), totals.len() / copies);
        let [sent, scanned] = [0, TABLE_BYTES].map(|offset| self.table(scanner, lines, start + offset));
        let own = |number: usize| self.warp.clone() + (number % copies) as i64 * i64::from(self.warps);
        let mut in_warp = Vec::new();
        for totals in totals.chunks(RUNS_AT_ONCE) {
            let lanes = scanner.across_lanes(totals.to_vec(), &self.in_warp);
            where_below(scanner, &self.in_warp.lane, 1, |scanner| {
                for (number, Lanes { all, .. }) in (in_warp.len()..).zip(&lanes) {
                    self.store(scanner.code, &sent[number / copies], own(number), all);
                }
            });
            in_warp.extend(lanes.into_iter().map(|lanes| lanes.earlier));
        }
        scanner.code.barrier(Scope::Block);
        where_below(scanner, &self.warp, 1, |scanner| self.lead(scanner, &sent, &scanned));
        scanner.code.barrier(Scope::Block);

        let mut step = Step::default();
        for (number, earlier) in in_warp.iter().enumerate() {
            let warps = self.load(scanner.code, &scanned[number / copies], own(number));
            step.earlier.push(scanner.join(Some(&warps), earlier.as_ref()));
        }
        step.totals
            .extend(scanned.iter().map(|line| self.load(scanner.code, line, i64::from(self.slots).into())));
        step
    }

    /// Gives each slot the state of those before it, and one more slot that of all.
    fn lead(&self, scanner: &mut Scanner, sent: &Table, scanned: &Table) {
        let (lane, busy) = (&self.in_warp.lane, self.slots / self.each);
        let slot = |step: u32| lane.div_mod(busy.into()).1 * i64::from(self.each) + i64::from(step);
        let (mut runs, mut totals) = (Vec::new(), Vec::new());
        for line in sent {
            let own = Vec::from_iter((0..self.each).map(|step| self.load(scanner.code, line, slot(step))));
            let run = scanner.inclusive(&own);
            totals.push(scanner.if_below(lane, &i64::from(busy).into(), &run[run.len() - 1]));
            runs.push(run);
        }
        let lowest = self.in_warp.lane_bits & self.in_warp.lane_bits.wrapping_neg();
        let lane_bits = lowest * (busy.next_power_of_two() - 1);
        let lanes = scanner.across_lanes(totals, &Along { lane: lane.clone(), lane_bits });
        where_below(scanner, lane, busy, |scanner| {
            for ((line, run), Lanes { earlier, .. }) in scanned.iter().zip(&runs).zip(&lanes) {
                for (step, before) in (0..self.each).zip([None].into_iter().chain(run.iter().map(Some))) {
                    let before = scanner.join(earlier.as_ref(), before).unwrap_or(scanner.identity.clone());
                    self.store(scanner.code, line, slot(step), &before);
                }
            }
        });
        where_below(scanner, lane, 1, |scanner| {
            for (line, Lanes { all, .. }) in scanned.iter().zip(&lanes) {
                self.store(scanner.code, line, i64::from(self.slots).into(), all);
            }
        });
    }

    fn table(&self, scanner: &mut Scanner, lines: usize, mut start: u32) -> Table {
        let (code, len) = (&mut *scanner.code, warp_scan::padded(self.slots) * self.groups);
        let dtypes: Vec<DType> = scanner.identity.iter().map(|&reg| code.type_of(reg).dtype).collect();
        let mut buffer = |&dtype: &DType| {
            let buffer = Shared { dtype, start, len };
            start = buffer.end();
            code.shared(buffer)
        };
        (0..lines).map(|_| dtypes.iter().map(&mut buffer).collect()).collect()
    }

    fn place(&self, slot: Index) -> Index {
        slot * i64::from(self.groups) + self.group.clone()
    }

    fn store(&self, code: &mut Code, line: &[usize], slot: Index, state: &State) {
        let at = self.place(slot);
        for (&buffer, &reg) in line.iter().zip(state) {
            let to = code.shared_address(buffer, &at);
            code.store_shared(to, reg);
        }
    }

    fn load(&self, code: &mut Code, line: &[usize], slot: Index) -> State {
        let at = self.place(slot);
        let component = |&buffer: &usize| {
            let from = code.shared_address(buffer, &at);
            code.load_shared(from)
        };
        line.iter().map(component).collect()
    }
}

fn where_below(scanner: &mut Scanner, index: &Index, bound: u32, write: impl FnOnce(&mut Scanner)) {
    let (combiner, identity) = (scanner.combiner, scanner.identity.clone());
    scanner.code.if_below(index, bound, |code| write(&mut Scanner { code, combiner, identity }));
}
