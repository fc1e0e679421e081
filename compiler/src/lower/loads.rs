//! Covers the positions of a tile with as few loads as it can.
//!
//! Where the hardware coalesces accesses, each lane loads aligned runs of its own. Otherwise a load is of a vector
//! across the lanes, and if those are not adjacent in memory, of a short run for each, which the emitter transposes.
//! An address that depends on data is treated like any other, unless that data differs between a vector's lanes.

use std::collections::BTreeMap;

use hotfuse_ir::formula::Formula;
use hotfuse_ir::index::{Condition, Index, Mask, gcd};
use hotfuse_ir::kernel::{self, Buffer, ValueId};
use hotfuse_ir::loops::{Gather, Inst, Load, Reg, Type};
use hotfuse_ir::target::RowAlignment;
use hotfuse_ir::{DType, Scalar, ScalarOp};
use rustc_hash::FxHashMap;

use super::scoped::Scoped;
use super::site::Site;
use super::space::{Position, positions};
use crate::code::{Code, Purpose};

/// The distance from which the lanes of a CPU's vector may compete for a set of its first cache.
const FAR_BYTES: i64 = 1024;

/// The loads of one value in one scope.
#[derive(Default)]
pub(super) struct Runs {
    runs: Vec<Run>,
    /// For each position, its run and its place in that.
    places: FxHashMap<Position, (usize, u32)>,
}

struct Run {
    /// The first element, in the first lane.
    at: Index,
    stride: i64,
    len: u32,
    when: Mask,
    /// Whether it may reach before the buffer's start, and past its end.
    clip: [bool; 2],
    /// What the outer size must be a multiple of, for it not to reach past that end.
    divisor: u64,
    /// For a run that is cut out of two aligned ones: how far it starts after `at`.
    shift: Option<Index>,
    reg: Option<Reg>,
}

/// What one position reads.
struct Element {
    position: Position,
    offset: i64,
    valid: Mask,
    wanted: Mask,
}

impl Runs {
    /// Covers a vector's worth of elements by the two aligned runs that they may lie in.
    fn add_shifted(&mut self, buffer: &Buffer, line: &Index, elements: &[Element]) {
        let (first, len) = (line.clone() + elements[0].offset, elements.len() as i64);
        let shift = (first.clone() + buffer.misalignment).div_mod(len).1;
        let when = elements.iter().fold(elements[0].wanted.clone(), |any, element| any.or(&element.wanted));
        let number = self.runs.len();
        self.places
            .extend(elements.iter().zip(0..).map(|(element, place)| (element.position, (number, place))));
        let (at, shift) = (first - shift.clone(), Some(shift));
        self.runs.push(Run {
            at,
            stride: 0,
            len: len as u32,
            when,
            clip: [true; 2],
            divisor: 1,
            shift,
            reg: None,
        });
    }

    /// Swaps each loaded run for a copy that the compiler does not know to be equal.
    fn hide(&mut self, code: &mut Code) {
        for run in self.runs.iter_mut().filter(|run| run.len > 1) {
            run.reg = run.reg.map(|reg| code.read(Inst::Opaque(reg), code.type_of(reg)));
        }
    }
}

/// The longest aligned run that an element lies in, and its place there.
pub(super) fn aligned_run(buffer: &Buffer, at: &Index, widest: u32) -> (i64, i64) {
    let address = at.clone() + buffer.misalignment;
    let lens = std::iter::successors(Some(i64::from(widest) / buffer.dtype.bytes() as i64), |len| {
        (*len > 1).then_some(len / 2)
    });
    lens.into_iter().find_map(|len| Some((len, address.residue(len)?))).unwrap_or((1, 0))
}

/// The runs that have been loaded, which the positions of a tile share.
#[derive(Default)]
pub(super) struct Loads {
    pub scopes: Scoped<FxHashMap<ValueId, Runs>>,
}

impl Loads {
    /// A load's element at one position.
    pub fn load(&mut self, site: &mut Site, id: ValueId, load: &kernel::Load, position: Position) -> Reg {
        let buffer = &site.map.kernel.buffers[load.buffer];
        if site.slabs.hold(load.buffer, false) {
            // Nothing changes a slab once it has been fetched, so equal loads can be shared.
            let at = site.locate(&load.at, position);
            let from = site.slabs.address(site.code, load.buffer, false, &at, 1);
            return site.code.pure(
                Inst::Load(Load { from, when: None, clip: None }),
                site.code.type_at(&from),
                0,
            );
        }
        if !self.scopes.current().contains_key(&id) {
            let (mut runs, floor) = (cover(site, id, load), floor_of(site, id));
            // Lanes that are far apart may share a set of the cache, so each line is read all at once.
            let far = |run: &Run| run.len > 1 && run.stride.abs() * buffer.dtype.bytes() as i64 >= FAR_BYTES;
            // A load that waits for data cannot move up with the others, but its runs can be in flight together.
            let waits = site.code.target.hoists_loads && load.at.has_data();
            runs.runs
                .iter_mut()
                .filter(|run| waits || far(run))
                .for_each(|run| run.reg = Some(emit(site, buffer, run, floor)));
            self.scopes.current_mut().insert(id, runs);
        }
        let runs = &self.scopes.current()[&id];
        let Some(&(run, place)) = runs.places.get(&position) else {
            return load_lane_by_lane(site, id, load, position);
        };
        let floor = floor_of(site, id);
        let run = &mut self.scopes.current_mut().entry(id).or_default().runs[run];
        let reg = run.reg.unwrap_or_else(|| emit(site, buffer, run, floor));
        run.reg = Some(reg);
        if run.len == 1 { reg } else { site.code.pure(Inst::Element(reg, place), site.code.type_of(reg), 0) }
    }

    /// Makes later code unpack this scope's runs again, so that what was unpacked before need not stay in registers.
    pub fn hide(&mut self, site: &mut Site) {
        for id in site.map.kernel.ids() {
            if let Some(runs) = self.scopes.current_mut().get_mut(&id) {
                runs.hide(site.code);
            }
        }
    }
}

/// The shallowest scope in which a load may stand. A scalar that exists at every point relies on no version's
/// assumptions, so it can leave a loop of vectors.
fn floor_of(site: &Site, id: ValueId) -> usize {
    let (map, axes) = (&site.map, site.map.axes_of(id));
    let kernel::Value::Load(load) = &map.kernel[id].value else { unreachable!("only a load reads memory") };
    let is_free = || {
        load.valid.and(&load.needed).is_always()
            && !load.at.has_data()
            && map.tile(id).into_iter().all(|position| map.space.inside(axes, position).is_always())
    };
    let floor = site.floor();
    if floor > 0 && site.code.target.lanes.are_simd() && !map.has_vector_lanes(axes) && is_free() {
        0
    } else {
        floor
    }
}

/// A vector whose lanes each have data of their own in their address. Unless all exist, the buffer's bounds stand in for
/// masks.
fn gather(site: &mut Site, buffer: &Buffer, at: &Index, exists: bool) -> Reg {
    // If a table has an entry for every 16-bit position, the emitter may see from its bounds that none is outside.
    let has_every_entry =
        buffer.growth == 0 && buffer.span == (0..1 << 16) && at.range() == (0, (1 << 16) - 1);
    let floor = if exists { site.floor() } else { 0 };
    let (code, end) = (&mut *site.code, site.map.kernel.end_of(buffer));
    let (number, common) = (code.buffer(buffer), code.common_to_lanes(at));
    let (base, at) = (code.index(&common), code.index_value(&(at.clone() - common), code.index));
    let at = code.widened(at, true);
    let bound = |end: Formula| match end == 0.into() || has_every_entry {
        true => code.index_constant(end.value()),
        false => code.passed(end, Purpose::Limit(number), None),
    };
    let bounds = (!exists).then(|| [buffer.span.start.into(), end + -1].map(bound));
    let gather = Gather { buffer: number, base, at, bounds };
    code.pure(Inst::Gather(gather), Type { dtype: buffer.dtype, vector: true }, floor)
}

/// Where a position reads, where that element exists, and where it is also needed.
fn element(site: &Site, id: ValueId, load: &kernel::Load, position: Position) -> (Index, Mask, Mask) {
    let valid = site.instance(&load.valid, position).and(&site.inside(site.map.axes_of(id), position));
    let wanted = valid.and(&site.instance(&load.needed, position));
    (site.locate(&load.at, position), valid, wanted)
}

/// For a position that is in no run: its lanes are not evenly spaced, or it is never needed.
fn load_lane_by_lane(site: &mut Site, id: ValueId, load: &kernel::Load, position: Position) -> Reg {
    let (buffer, floor) = (&site.map.kernel.buffers[load.buffer], site.floor());
    let (at, valid, wanted) = element(site, id, load, position);
    if wanted.is_never() {
        return site.code.constant(Scalar::int(buffer.dtype, 0));
    }
    if wanted.conditions().iter().map(Condition::index).chain([&at]).any(Code::has_data_in_lanes) {
        return gather(site, buffer, &at, valid.is_always());
    }
    // Two elements may serve all lanes. Unless each lane's exists, the buffer's bounds stand in for their masks.
    if let Some((is_second, cases)) = site.code.two_cases(&at)
        && cases.iter().all(|case| site.code.lane_stride(case) == Some(0))
    {
        let when = wanted.filter(|condition| site.code.lane_stride(condition.index()) == Some(0));
        let [first, second] = cases.map(|at| {
            let clip = [!valid.is_always(); 2];
            let run =
                Run { at, stride: 0, len: 1, when: when.clone(), clip, divisor: 1, shift: None, reg: None };
            emit(site, buffer, &run, floor)
        });
        let is_second = site.code.test(&is_second.into());
        return site.code.apply(ScalarOp::Select, &[is_second, second, first]);
    }
    let lanes: Vec<_> = (0..site.code.vector_lanes())
        .map(|lane| {
            let in_lane =
                |condition: &Condition| Condition::non_negative(site.code.in_lane(condition.index(), lane));
            (site.code.in_lane(&at, lane), wanted.conditions().iter().map(in_lane).collect::<Mask>())
        })
        .collect();
    // Neighbours that read one element share its load, and a lane that is never needed takes any.
    let mut shared: Vec<(u32, Index, Mask)> = Vec::new();
    for (lane, (at, when)) in (0..).zip(&lanes).filter(|(_, (_, when))| !when.is_never()) {
        match shared.last() {
            Some((_, last, mask)) if (last, mask) == (at, when) => {}
            _ => shared.push((lane, at.clone(), when.clone())),
        }
    }
    let load = |site: &mut Site, at: Index, when: Mask| {
        emit(
            site,
            buffer,
            &Run { at, stride: 0, len: 1, when, clip: [false; 2], divisor: 1, shift: None, reg: None },
            floor,
        )
    };
    if shared.len() <= lanes.len() / 2 {
        let mut vector = None;
        for (first, at, when) in shared {
            let element = load(site, at, when);
            vector = Some(vector.map_or(element, |before| {
                let is_later = site.code.lanes_from(first);
                site.code.apply(ScalarOp::Select, &[is_later, element, before])
            }));
        }
        return vector.unwrap_or_else(|| site.code.constant(Scalar::int(buffer.dtype, 0)));
    }
    let lanes = lanes.into_iter().map(|(at, when)| load(site, at, when)).collect();
    site.code.pure(Inst::Pack(lanes), Type { dtype: buffer.dtype, vector: true }, 0)
}

fn cover(site: &Site, id: ValueId, load: &kernel::Load) -> Runs {
    let buffer = &site.map.kernel.buffers[load.buffer];
    let mut lines: BTreeMap<Index, Vec<Element>> = BTreeMap::new();
    for position in positions(&site.map.space.digits(site.map.axes_of(id))) {
        let (at, valid, wanted) = element(site, id, load, position);
        if !wanted.is_never() && site.code.lane_stride(&at).is_some() {
            lines.entry(at.varying()).or_default().push(Element {
                position,
                offset: at.offset(),
                valid,
                wanted,
            });
        }
    }
    let (mut runs, widest) = (Runs::default(), site.code.target.aligned_access_bytes);
    for (line, mut elements) in lines {
        elements.sort_by_key(|element| element.offset);
        let stride = site.code.lane_stride(&line).unwrap_or(0);
        let mut taken = 0;
        while taken < elements.len() {
            if let Some(vector) =
                widest.and_then(|widest| unaligned_vector(buffer, &line, &elements[taken..], widest))
            {
                runs.add_shifted(buffer, &line, vector);
                taken += vector.len();
                continue;
            }
            let (start, len) = match widest {
                Some(widest) => shortest_aligned_run(buffer, &line, &elements[taken..], widest),
                None => run_between_lanes(buffer, stride, &elements, taken),
            };
            let within = |element: &&Element| (start..start + len).contains(&element.offset);
            let members: Vec<_> = elements.iter().filter(within).collect();
            for element in elements[taken..].iter().take_while(within) {
                runs.places.insert(element.position, (runs.runs.len(), (element.offset - start) as u32));
                taken += 1;
            }
            runs.runs.push(run(site, load, line.clone() + start, stride, len, &members));
        }
    }
    runs
}

/// A run is read if any of its elements is wanted, and clipped unless that proves it inside the buffer.
fn run(site: &Site, load: &kernel::Load, at: Index, stride: i64, len: i64, members: &[&Element]) -> Run {
    let (buffer, outer) = (&site.map.kernel.buffers[load.buffer], site.map.kernel.outer);
    let any = members[1..].iter().fold(members[0].wanted.clone(), |any, member| any.or(&member.wanted));
    let in_any_lane = |condition: &Condition| match site.code.lane_stride(condition.index())? {
        0 => Some(condition.clone()),
        _ if members.iter().any(|member| member.valid.implies(&condition.clone().into())) => None,
        stride => {
            let best = if stride > 0 { site.code.vector_lanes() - 1 } else { 0 };
            Some(Condition::non_negative(site.code.in_lane(condition.index(), best)))
        }
    };
    let when: Mask = any.conditions().iter().filter_map(in_any_lane).collect();

    let exists = |member: &&&Element| when.implies(&member.valid);
    // What is proved from the size of one call would make different code for the next.
    let sized = members.iter().flat_map(|member| member.valid.conditions()).any(|condition| {
        site.map.is_bounded_at_launch(condition) && !when.implies(&condition.clone().into())
    });
    let along_row = site.map.space.bits(site.map.kernel.shared().iter().next_back().into_iter().collect());
    // A shifted row may cut a run at either end, so that no one member is sure to exist, but some member is.
    let meets_row = site.map.schedule.align
        && site.code.target.row_alignment == RowAlignment::Masked
        && site.map.kernel.shared().iter().next_back().is_some_and(|axis| site.map.schedule.tiles[axis] == 1)
        && load.valid.and(&load.needed).is_always()
        && members.len() == len as usize
        && members.iter().all(|member| (member.position ^ members[0].position) & !along_row == 0);
    let aligned = |end: i64| {
        site.code.target.aligned_access_bytes.is_some()
            && (end + buffer.misalignment) % len == 0
            && (meets_row || members.iter().any(|member| exists(&member)))
    };
    let is_member = |offset: i64| members.iter().filter(exists).any(|member| member.offset == offset);
    let ((low, high), last) = (at.range(), at.offset() + len - 1);
    let starts_inside =
        is_member(at.offset()) || !sized && (low >= buffer.span.start || aligned(buffer.span.start));

    let growth = if outer.is_pinned() { 0 } else { buffer.growth };
    let in_range = || {
        high + len <= buffer.span.end
            && (growth == 0 || stays_inside_at_every_size(site, load, members[0], last))
    };
    // An end that moves with the outer size is aligned only at the multiples of some number.
    let period = len / gcd(growth, len);
    let end_is_aligned = || {
        outer.divisor().is_multiple_of(period as u64)
            && aligned(buffer.span.end - growth * outer.value() as i64)
    };
    let divisor = match is_member(last) || !sized && in_range() {
        true => Some(1),
        false => (!sized && end_is_aligned()).then_some(period as u64),
    };
    let (clip, divisor) = ([!starts_inside, divisor.is_none()], divisor.unwrap_or(1));
    Run {
        at: site.code.in_lane(&at, 0),
        stride,
        len: len as u32,
        when,
        clip,
        divisor,
        shift: None,
        reg: None,
    }
}

/// Whether a run that ends at the offset `last` is inside its buffer even if this member of it lies at the end of the
/// outer axis. At some size, any position of a tile may.
fn stays_inside_at_every_size(site: &Site, load: &kernel::Load, member: &Element, last: i64) -> bool {
    let (kernel, buffer) = (site.map.kernel, &site.map.kernel.buffers[load.buffer]);
    kernel.outer_axis.is_some_and(|axis| {
        let (extent, size) = (kernel.axes[axis] as i64, kernel.outer.value() as i64);
        load.at.stride(axis).is_some_and(|stride| stride * (extent / size) == buffer.growth) && {
            let at_end = site.locate(&load.at.with(axis, &(extent - 1).into()), member.position);
            at_end.range().1 + last - member.offset < buffer.span.end
        }
    })
}

/// The first elements, if they are as many in a row as a vector of half types or bytes has, and nothing is
/// known of their alignment. Wider elements are few enough to load one by one.
fn unaligned_vector<'a>(
    buffer: &Buffer,
    line: &Index,
    elements: &'a [Element],
    widest: u32,
) -> Option<&'a [Element]> {
    let vector = elements.get(..(u64::from(widest) / buffer.dtype.bytes()) as usize)?;
    let in_a_row = vector.windows(2).all(|pair| pair[0].offset + 1 == pair[1].offset);
    (in_a_row && buffer.dtype.bytes() <= 2 && aligned_run(buffer, line, widest).0 == 1).then_some(vector)
}

/// The start and length of the shortest aligned run that holds as many of the first elements as one can.
fn shortest_aligned_run(buffer: &Buffer, line: &Index, elements: &[Element], widest: u32) -> (i64, i64) {
    let first = elements[0].offset;
    let (mut len, place) = aligned_run(buffer, &(line.clone() + first), widest);
    let mut start = first - place;
    let last = elements
        .iter()
        .map(|element| element.offset)
        .take_while(|&offset| offset < start + len)
        .last()
        .unwrap_or(first);
    while len > 1 && (last < start + len / 2 || first >= start + len / 2) {
        len /= 2;
        start += if first >= start + len { len } else { 0 };
    }
    (start, len)
}

/// The start and length of a run for each lane that holds the element `next`. It reaches back rather
/// than past the last element, which might be past the buffer's end.
fn run_between_lanes(buffer: &Buffer, stride: i64, elements: &[Element], next: usize) -> (i64, i64) {
    let first = elements[next].offset;
    // These are transposed two to a lane.
    let has_eight = elements.get(next + 7).is_some_and(|eighth| eighth.offset == first + 7);
    if buffer.dtype == DType::BF16 && stride.abs() >= 8 && has_eight {
        return (first, 8);
    }
    let reach = elements[next..]
        .iter()
        .map(|element| element.offset - first)
        .take_while(|&reach| reach < 4)
        .last()
        .unwrap_or(0);
    let len = match (stride.abs(), reach) {
        (0 | 1, _) => 1,
        (2, _) => 2,
        (4, _) | (_, 2..) => 4,
        _ => reach + 1,
    };
    let last = elements[elements.len() - 1].offset;
    (first.min(last + 1 - len).max(elements[0].offset).max(first + 1 - len), len)
}

fn emit(site: &mut Site, buffer: &Buffer, run: &Run, floor: usize) -> Reg {
    let first = emit_at(site, buffer, run, &run.at, floor);
    let Some(shift) = &run.shift else { return first };
    let second = emit_at(site, buffer, run, &(run.at.clone() + i64::from(run.len)), floor);
    let by = site.code.index(shift);
    site.code.pure(Inst::Shifted([first, second], by), site.code.type_of(first), 0)
}

fn emit_at(site: &mut Site, buffer: &Buffer, run: &Run, at: &Index, floor: usize) -> Reg {
    let (code, kernel) = (&mut *site.code, site.map.kernel);
    code.divisor = code.divisor.max(run.divisor);
    let number = code.buffer(buffer);
    let from = code.address(number, at, run.stride, run.len);
    let clip = run.clip.contains(&true).then(|| {
        // A bound that is as far away as can be is not tested, which pays where a test is a branch.
        let [before, past] = run.clip.map(|side| side || code.target.has_predication);
        let start = match (before, buffer.span.start) {
            (false, _) => code.index_constant(i64::MIN),
            (true, 0) => code.index_constant(0),
            (true, start) => code.passed(start, Purpose::Limit(number), None),
        };
        [
            start,
            if past {
                code.passed(kernel.end_of(buffer), Purpose::Limit(number), None)
            } else {
                code.index_constant(i64::MAX)
            },
        ]
    });
    let load = Load { from, when: code.guard(&run.when), clip };
    code.pure(Inst::Load(load), Type { dtype: buffer.dtype, vector: run.stride != 0 }, floor)
}
