//! Loads and stores, with bounds, alignment and races checked.

use std::rc::Rc;

use hotfuse_ir::graph::Collisions;
use hotfuse_ir::launch::Launch;
use hotfuse_ir::loops::{Address, Fetch, Gather, Inst, Load, Reg, Scatter, Scope, Space, Stmt, Store, Word};
use hotfuse_ir::{DType, Scalar};

use super::order::{Epochs, Moment};
use super::shared::Place;
use super::value::Value;
use super::{Fault, Machine};
use crate::memory::{FAR, Memory, Region};

/// Who accesses an element, and when.
#[derive(Clone, Copy)]
struct Access {
    buffer: usize,
    first_block: u64,
    /// On a CPU, that of the first lane.
    moment: Moment,
}

impl Access {
    fn is_ordered_with(&self, other: &Self) -> bool {
        self.buffer == other.buffer
            && self.first_block == other.first_block
            && self.moment.is_ordered_with(&other.moment)
    }
}

/// The memory as one launch sees it.
pub struct Bus<'a> {
    pub memory: &'a mut Memory,
    pub defined: &'a mut [bool],
    pub gpu: bool,
    launch: &'a Launch,
    regions: Vec<Region>,
    /// For each address, the launch's write to it, and whether that has happened yet.
    writes: rustc_hash::FxHashMap<usize, (Access, bool)>,
    first_block: u64,
    epochs: Epochs,
}

impl<'a> Bus<'a> {
    pub fn new(launch: &'a Launch, gpu: bool, memory: &'a mut Memory, defined: &'a mut [bool]) -> Self {
        let regions = memory.regions(launch);
        let (writes, epochs) = Default::default();
        Self { memory, defined, gpu, launch, regions, writes, first_block: 0, epochs }
    }

    pub fn start(&mut self, first_block: u64) {
        (self.first_block, self.epochs) = (first_block, Epochs::default());
    }

    /// A thread has its loaded values before it passes anything on, so shuffles and exchanges count here too.
    pub fn barrier(&mut self, scope: Scope) {
        self.epochs.pass(scope);
    }

    /// Keeps who writes where, for a second run from the start.
    pub fn forget_values(&mut self) {
        self.writes.values_mut().for_each(|(_, happened)| *happened = false);
    }

    pub fn reads_what_it_writes(&self) -> bool {
        let buffers = || self.launch.program.buffers.iter().zip(&self.regions).enumerate();
        buffers().filter(|(_, (buffer, _))| buffer.written).any(|(_, (_, written))| {
            buffers().any(|(number, (_, read))| {
                read.bytes.start < written.bytes.end
                    && written.bytes.start < read.bytes.end
                    && loads(&self.launch.program.body, number)
            })
        })
    }

    fn access(&self, buffer: usize, lane: usize) -> Access {
        let (thread, lanes) = (if self.gpu { lane } else { 0 }, self.launch.program.lanes as usize);
        let moment = Moment { block: thread / lanes, lane: thread % lanes, epochs: self.epochs };
        Access { buffer, first_block: self.first_block, moment }
    }

    /// The address of element `k` of the run at `position`.
    fn address(&self, place: &Address, position: i64, k: u32) -> Result<usize, Fault> {
        let size = self.launch.program.buffers[place.buffer].dtype.bytes() as i64;
        let Region { origin, bytes } = &self.regions[place.buffer];
        let position =
            if self.memory.far { (position + FAR / 2).rem_euclid(FAR) - FAR / 2 } else { position };
        let start = position.saturating_mul(size).saturating_add(*origin as i64);
        let address = start.saturating_add(i64::from(k) * size);
        if address < bytes.start as i64 || address > bytes.end as i64 - size {
            let slot = self.launch.buffers[place.buffer];
            return Err(format!("out of bounds: element {position} + {k} of {slot:?}"));
        }
        // A CPU's accesses take any address, and rows of bytes move as words wherever they lie.
        if self.gpu && start % (size * i64::from(place.run)) != 0 {
            let slot = self.launch.buffers[place.buffer];
            return Err(format!("misaligned: a run of {} at element {position} of {slot:?}", place.run));
        }
        Ok(address as usize)
    }

    /// Whether the launch's course lets the present block make an access.
    fn is_on_course(&self, buffer: usize, address: usize, writes: bool) -> bool {
        let Some(course) = &self.launch.course else { return true };
        let size = self.launch.program.buffers[buffer].dtype.bytes() as i64;
        course.tracks.iter().filter(|track| track.writes || !writes).any(|track| {
            let (bytes, origin) = (course.bytes(track, self.first_block), self.regions[track.buffer].origin);
            let at = address as i64 - origin as i64;
            self.memory.far || bytes.start <= at && at + size <= bytes.end
        })
    }

    /// What is read in a race, off the launch's course, or before it is written, is unspecified.
    fn read(&self, buffer: usize, address: usize, lane: usize) -> Option<u64> {
        let races = !self.writes.is_empty()
            && (self.writes.get(&address))
                .is_some_and(|(write, _)| !write.is_ordered_with(&self.access(buffer, lane)));
        let dtype = self.launch.program.buffers[buffer].dtype;
        (self.defined[address] && !races && self.is_on_course(buffer, address, false))
            .then(|| self.memory.read(address, dtype).bits())
    }

    fn write(&mut self, buffer: usize, address: usize, lane: usize, bits: Option<u64>) -> Result<(), Fault> {
        let (dtype, slot) = (self.launch.program.buffers[buffer].dtype, self.launch.buffers[buffer]);
        let element = || (address as i64 - self.regions[buffer].origin as i64) / dtype.bytes() as i64;
        if bits.is_none() && address < self.memory.scratch {
            return Err(format!("an unspecified value is stored to element {} of {slot:?}", element()));
        }
        if !self.is_on_course(buffer, address, true) {
            return Err(format!("a store to element {} of {slot:?} is off the launch's course", element()));
        }
        let (access, value) = (self.access(buffer, lane), Scalar::from_bits(dtype, bits.unwrap_or(0)));
        if let Some((earlier, true)) = self.writes.insert(address, (access, true))
            && !earlier.is_ordered_with(&access)
            && self.memory.read(address, dtype) != value
        {
            return Err(format!("two threads store different values to element {} of {slot:?}", element()));
        }
        self.defined[address..address + dtype.bytes() as usize].fill(bits.is_some());
        self.memory.write(address, value);
        Ok(())
    }
}

fn loads(body: &[Stmt], buffer: usize) -> bool {
    body.iter().any(|stmt| match stmt {
        Stmt::Let(_, Inst::Load(load)) | Stmt::Fetch(Fetch::Start { from: load, .. }) => {
            (load.from.space, load.from.buffer) == (Space::Global, buffer)
        }
        Stmt::Let(_, Inst::Gather(gather)) => gather.buffer == buffer,
        Stmt::For { body, .. } => loads(body, buffer),
        Stmt::If(_, then, otherwise) => loads(then, buffer) || loads(otherwise, buffer),
        _ => false,
    })
}

impl Machine<'_, '_> {
    /// The position of each lane's run, or nothing where the lane makes no access.
    fn positions(
        &self,
        place: &Address,
        when: Option<Reg>,
        active: &Value,
    ) -> Result<Vec<Option<i64>>, Fault> {
        let width = if self.bus.gpu || place.stride.is_some() { self.width } else { 1 };
        let position = |lane: usize| {
            if !active.holds(lane) || when.map_or(Ok(1), |when| self.index(when, lane))? == 0 {
                return Ok(None);
            }
            let stride = place.stride.map_or(Ok(0), |stride| self.index(stride, lane))?;
            Ok(Some(self.index(place.index, lane)? + place.offset + lane as i64 * stride))
        };
        (0..width).map(position).collect()
    }

    /// Each thread that accesses shared memory, with the place of element `k` of its run.
    pub(super) fn shared_places(
        &self,
        address: &Address,
        when: Option<Reg>,
        active: &Value,
        k: u32,
    ) -> Result<Vec<(usize, Place)>, Fault> {
        let place = |(thread, position): (usize, i64)| {
            let block = match address.space {
                Space::Remote(rank) => self.index(rank, thread)?,
                _ => (thread / self.program.lanes as usize) as i64,
            };
            Ok((thread, self.shared.place(address, block, position, k)?))
        };
        let positions = self.positions(address, when, active)?.into_iter().enumerate();
        positions.filter_map(|(thread, position)| Some((thread, position?))).map(place).collect()
    }

    fn load_shared(&mut self, from: &Address, active: &Value, k: u32) -> Result<Value, Fault> {
        let mut lanes = vec![None; self.width];
        for (thread, place) in self.shared_places(from, None, active, k)? {
            lanes[thread] = self.shared.load(place, thread)?;
        }
        Ok(Value::each(self.width, |lane| lanes[lane]))
    }

    fn store_shared(&mut self, store: &Store, active: &Value) -> Result<(), Fault> {
        for (&value, k) in store.values.iter().zip(0..) {
            for (thread, place) in self.shared_places(&store.to, store.when, active, k)? {
                self.shared.store(place, thread, self.get(value).lane(thread))?;
            }
        }
        Ok(())
    }

    pub(super) fn load(&mut self, load: &Load, active: &Value) -> Result<Rc<[Value]>, Fault> {
        if load.from.space != Space::Global {
            return (0..load.from.run).map(|k| self.load_shared(&load.from, active, k)).collect();
        }
        let positions = self.positions(&load.from, load.when, active)?;
        let read = |lane: usize, k: u32| -> Result<Option<u64>, Fault> {
            let Some(position) = positions[lane] else { return Ok(None) };
            if let Some([low, high]) = load.clip
                && !(self.index(low, lane)?..self.index(high, lane)?).contains(&(position + i64::from(k)))
            {
                return Ok(None);
            }
            match self.bus.address(&load.from, position, k) {
                Ok(address) => Ok(self.bus.read(load.from.buffer, address, lane)),
                // The plan has gaps that may be read, and that are not there.
                Err(_) if self.bus.memory.far => Ok(None),
                Err(fault) => Err(fault),
            }
        };
        let element = |k| {
            let lanes = (0..positions.len()).map(|lane| read(lane, k)).collect::<Result<Vec<_>, _>>()?;
            Ok(Value::each(lanes.len(), |lane| lanes[lane]))
        };
        (0..load.from.run).map(element).collect()
    }

    /// An emitter reads the nearer bound in place of a position outside them, so both must exist. With no bounds, every
    /// position must.
    pub(super) fn gather(
        &self,
        &Gather { buffer, base, at, bounds }: &Gather,
        active: &Value,
    ) -> Result<Value, Fault> {
        let place = Address::of(buffer, at);
        let read = |lane: usize| -> Result<Option<u64>, Fault> {
            if !active.holds(lane) {
                return Ok(None);
            }
            let position =
                self.index(base, lane).and_then(|base| Ok(base.wrapping_add(self.index(at, lane)?))).ok();
            let address = match bounds {
                None => position.map(|position| self.bus.address(&place, position, 0)).transpose()?,
                Some([first, last]) => {
                    let inside = self.index(first, lane)?..=self.index(last, lane)?;
                    if !self.bus.memory.far {
                        self.bus.address(&place, *inside.start(), 0)?;
                        self.bus.address(&place, *inside.end(), 0)?;
                    }
                    let position = position.filter(|position| inside.contains(position));
                    position.and_then(|position| self.bus.address(&place, position, 0).ok())
                }
            };
            Ok(address.and_then(|address| self.bus.read(buffer, address, lane)))
        };
        let lanes = (0..self.width).map(read).collect::<Result<Vec<_>, _>>()?;
        Ok(Value::each(self.width, |lane| lanes[lane]))
    }

    pub(super) fn scatter(&mut self, scatter: &Scatter, active: &Value) -> Result<(), Fault> {
        let &Scatter { buffer, base, at, value, when, lanes, collisions } = scatter;
        let dtype = self.program.buffers[buffer].dtype;
        let goes_by_warps = self.bus.gpu && !collisions.suit_any_thread(dtype);
        if goes_by_warps && active.width() > 1 {
            return Err(format!("deadlock: only some lanes reach {scatter:?}"));
        }
        for lane in (0..self.width).filter(|&lane| active.holds(lane)) {
            if goes_by_warps {
                self.bus.barrier(Scope::Warp);
            }
            let limit = lanes.map_or(Ok(i64::MAX), |lanes| self.index(lanes, lane))?;
            if lane as i64 >= limit || self.index(when, lane)? == 0 {
                continue;
            }
            let position = base.map_or(Ok(0), |base| self.index(base, lane))? + self.index(at, lane)?;
            let address = self.bus.address(&Address::of(buffer, at), position, 0)?;
            let bits = match (collisions, self.get(value).lane(lane)) {
                (Collisions::Merge(_), _) if !self.bus.defined[address] => {
                    return Err("an element that was never written is merged into".into());
                }
                (_, bits) => bits.map(|bits| {
                    collisions.after(self.bus.memory.read(address, dtype), Scalar::from_bits(dtype, bits))
                }),
            };
            match (collisions, bits) {
                // These merges are atomic, so they do not race.
                (Collisions::Merge(_), Some(merged)) if self.bus.gpu && !goes_by_warps => {
                    self.bus.memory.write(address, merged)
                }
                _ => self.bus.write(buffer, address, lane, bits.map(Scalar::bits))?,
            }
        }
        Ok(())
    }

    /// Each thread that posts or wants a word, with its address and what is there.
    fn words(&self, word: &Word, active: &Value) -> Result<Vec<(usize, usize, u64)>, Fault> {
        let find = |(lane, position)| {
            let address = self.bus.address(&word.at, position, 0)?;
            match self.bus.defined[address] {
                true => Ok((lane, address, self.bus.memory.read(address, DType::I64).bits())),
                false => Err("a mailbox has not been cleared".into()),
            }
        };
        let positions = self.positions(&word.at, Some(word.when), active)?.into_iter().enumerate();
        positions.filter_map(|(lane, position)| Some((lane, position?))).map(find).collect()
    }

    pub(super) fn post(&mut self, word: &Word, active: &Value) -> Result<(), Fault> {
        for (lane, address, _) in self.words(word, active)? {
            let (before, bits) = (self.bus.memory.read(address, DType::I64), self.index(word.value, lane)?);
            let value = Scalar::int(DType::I64, bits);
            if bits == 0 || before.bits() != 0 && before != value {
                return Err(format!("{value} is posted over {before}"));
            }
            self.bus.memory.write(address, value);
        }
        Ok(())
    }

    /// All earlier blocks have ended, so a word that has not come never will.
    pub(super) fn poll(&mut self, word: &Word, active: &Value) -> Result<(), Fault> {
        let mut lanes = vec![None; self.width];
        for (lane, _, bits) in self.words(word, active)? {
            lanes[lane] =
                Some(Some(bits).filter(|&bits| bits != 0).ok_or("deadlock: no earlier block posts a word")?);
        }
        self.set(word.value, Value::each(self.width, |lane| lanes[lane]));
        Ok(())
    }

    pub(super) fn store(&mut self, store: &Store, active: &Value) -> Result<(), Fault> {
        if store.to.space != Space::Global {
            return self.store_shared(store, active);
        }
        for (lane, position) in self.positions(&store.to, store.when, active)?.into_iter().enumerate() {
            let Some(position) = position else { continue };
            if store.streams && lane == 0 {
                let size = self.program.buffers[store.to.buffer].dtype.bytes() as usize * store.values.len();
                let start = self.bus.address(&store.to, position, 0);
                if start.is_ok_and(|start| start % (size.min(4) * self.width) != 0) {
                    return Err(format!("misaligned: a streaming store at element {position}"));
                }
            }
            let limit = store.lanes.map_or(Ok(i64::MAX), |lanes| self.index(lanes, lane))?;
            if lane as i64 % i64::from(self.program.lanes) >= limit {
                continue;
            }
            for (k, &value) in store.values.iter().enumerate() {
                let address = self.bus.address(&store.to, position, k as u32)?;
                self.bus.write(store.to.buffer, address, lane, self.get(value).lane(lane))?;
            }
        }
        Ok(())
    }
}
