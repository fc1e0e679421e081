//! Runs [`Launch`]es directly, for either kind of target, and holds them to the contract of
//! [`hotfuse_ir::loops`]: types, bounds, alignment, races, and no use of an unspecified value.
//!
//! The lanes of a block, and the blocks of a cluster or of a cooperative launch, advance together, one statement at a time.

mod access;
mod order;
mod shared;
mod value;

use std::rc::Rc;

use hotfuse_ir::launch::Launch;
use hotfuse_ir::loops::{Check, Combine, Exchange, Fetch, Inst, Load, Program, Reg, Scope, Stmt};
use hotfuse_ir::target::Target;
use hotfuse_ir::{Scalar, verify};

use self::access::Bus;
use self::shared::SharedMemory;
use self::value::Value;
use crate::memory::Memory;

/// What went wrong, for people to read.
pub type Fault = String;

/// Runs the launches in order, on memory that has their scratch.
pub fn run(launches: &[Launch], target: &Target, memory: &mut Memory) -> Result<(), Fault> {
    let mut defined: Vec<bool> = vec![true; memory.bytes.len()];
    defined[memory.scratch..].fill(false);
    for (number, launch) in launches.iter().enumerate() {
        let gpu = matches!(target, Target::Gpu(_));
        let mut run_member = |member: &Launch| run_launch(member, gpu, memory, &mut defined);
        verify::launch(launch, target)
            .and_then(|()| launch.apart().iter().try_for_each(&mut run_member))
            .map_err(|fault| format!("{fault}, in launch {number} ({})", launch.schedule))?;
    }
    Ok(())
}

fn run_launch(launch: &Launch, gpu: bool, memory: &mut Memory, defined: &mut [bool]) -> Result<(), Fault> {
    let run_blocks = |bus: &mut Bus| {
        let program = &launch.program;
        let args = bus.memory.args(launch);
        let together =
            if program.is_cooperative() { launch.blocks as usize } else { program.cluster as usize };
        let width = program.lanes as usize * together;
        (0..launch.blocks).step_by(together).try_for_each(|first_block| {
            bus.start(first_block);
            let mut machine = Machine {
                program,
                args: &args,
                first_block,
                width,
                registers: vec![Value::default(); program.registers.len()],
                runs: vec![None; program.registers.len()],
                arrays: program
                    .arrays
                    .iter()
                    .map(|array| vec![Value::default(); array.len as usize])
                    .collect(),
                bus,
                shared: SharedMemory::new(program, together),
            };
            machine.statements(&program.body, &Value::all(1))?;
            machine.shared.end()
        })
    };
    let mut bus = Bus::new(launch, gpu, memory, defined);
    // A read races with writes that come later here too, so a rehearsal finds out who writes what.
    if bus.reads_what_it_writes() {
        let (memory, defined) = (bus.memory.clone(), bus.defined.to_vec());
        run_blocks(&mut bus)?;
        *bus.memory = memory;
        bus.defined.copy_from_slice(&defined);
        bus.forget_values();
    }
    run_blocks(&mut bus)
}

/// The blocks that run together.
struct Machine<'a, 'b> {
    program: &'a Program,
    args: &'a [u64],
    first_block: u64,
    width: usize,
    registers: Vec<Value>,
    runs: Vec<Option<Rc<[Value]>>>,
    arrays: Vec<Vec<Value>>,
    bus: &'a mut Bus<'b>,
    shared: SharedMemory<'a>,
}

impl Machine<'_, '_> {
    fn get(&self, reg: Reg) -> &Value {
        &self.registers[reg.0 as usize]
    }

    fn set(&mut self, reg: Reg, value: Value) {
        self.registers[reg.0 as usize] = value;
    }

    /// A lane's value of a register that decides where to go or what to access.
    fn index(&self, reg: Reg, lane: usize) -> Result<i64, Fault> {
        let bits = self.get(reg).lane(lane).ok_or_else(|| format!("{reg:?} steers, and is unspecified"))?;
        Ok(value::signed(self.program.type_of(reg).dtype, bits))
    }

    /// Those of the active lanes for which a test holds, if there are any.
    fn narrow(
        &self,
        active: &Value,
        reads: &[Reg],
        test: impl Fn(usize) -> Result<bool, Fault>,
    ) -> Result<Option<Value>, Fault> {
        let width = reads.iter().map(|&reg| self.get(reg).width()).fold(active.width(), usize::max);
        let holds = (0..width).map(|lane| Ok(active.holds(lane) && test(lane)?));
        let holds = holds.collect::<Result<Vec<bool>, Fault>>()?;
        Ok(match (holds.contains(&true), holds.contains(&false)) {
            (false, _) => None,
            (true, false) => Some(Value::all(1)),
            (true, true) => Some(Value::each(width, |lane| Some(holds[lane].into()))),
        })
    }

    fn statements(&mut self, body: &[Stmt], active: &Value) -> Result<(), Fault> {
        body.iter().try_for_each(|stmt| self.statement(stmt, active))
    }

    fn statement(&mut self, stmt: &Stmt, active: &Value) -> Result<(), Fault> {
        match stmt {
            Stmt::Exchange(Exchange::Send { to, value, turn }) => {
                for (thread, place) in self.shared_places(to, None, active, 0)? {
                    self.shared.send(
                        place,
                        thread,
                        self.get(*value).lane(thread),
                        self.index(*turn, thread)?,
                    )?;
                }
            }
            Stmt::Fetch(Fetch::Start { from, to, .. }) => {
                for (element, k) in self.load(from, active)?.iter().zip(0..) {
                    for (thread, place) in self.shared_places(to, None, active, k)? {
                        self.shared.fetch(place, thread, element.lane(thread))?;
                    }
                }
            }
            Stmt::Let(_, Inst::Shuffle(..))
                if (0..self.width).any(|lane| active.holds(lane) != active.holds(lane & !31)) =>
            {
                return Err(format!("deadlock: only some lanes of a warp reach {stmt:?}"));
            }
            Stmt::Combine(_) | Stmt::Barrier(_) | Stmt::Exchange(_) if active.width() > 1 => {
                return Err(format!("deadlock: only some lanes reach {stmt:?}"));
            }
            Stmt::Barrier(scope) => {
                self.shared.barrier(*scope)?;
                self.bus.barrier(*scope);
            }
            Stmt::Fetch(Fetch::Commit) => self.shared.commit(),
            Stmt::Fetch(Fetch::Await(later)) => self.shared.await_fetches(*later)?,
            Stmt::Exchange(Exchange::Open) => self.shared.open()?,
            Stmt::Exchange(Exchange::AwaitOpen) => self.shared.await_open()?,
            Stmt::Exchange(Exchange::Receive { turn, bytes }) => {
                self.shared.receive(self.index(*turn, 0)?, *bytes)?;
                self.bus.barrier(Scope::Cluster);
            }
            Stmt::Let(reg, inst) => {
                let value = self.instruction(*reg, inst, active)?;
                self.set(*reg, value);
            }
            Stmt::Var(reg, first) => self.set(*reg, self.get(*first).clone()),
            Stmt::Set(reg, value) => self.set(*reg, active.select(self.get(*value), self.get(*reg))),
            Stmt::Keep { array, index, value } => {
                for (entry, lanes) in self.entries(*array, *index, active)? {
                    self.arrays[*array][entry] = lanes.select(self.get(*value), &self.arrays[*array][entry]);
                }
            }
            Stmt::Sort { array, entries } => self.sort(*array, self.index(*entries, 0)? as usize)?,
            Stmt::Store(store) => self.store(store, active)?,
            Stmt::Scatter(scatter) => self.scatter(scatter, active)?,
            Stmt::Post(words) => words.iter().try_for_each(|word| self.post(word, active))?,
            Stmt::Poll(words) => words.iter().try_for_each(|word| self.poll(word, active))?,
            Stmt::Prefetch(_, None) => {}
            &Stmt::Prefetch(from, when) => drop(self.load(&Load { from, when, clip: None }, active)?),
            Stmt::For { counter, start, end, step, body } => {
                let dtype = self.program.type_of(*counter).dtype;
                self.set(*counter, self.get(*start).clone());
                let mut active = active.clone();
                while let Some(running) = self.narrow(&active, &[*counter, *end], |lane| {
                    Ok(self.index(*counter, lane)? < self.index(*end, lane)?)
                })? {
                    active = running;
                    self.statements(body, &active)?;
                    let next = Value::apply(
                        hotfuse_ir::ScalarOp::Add,
                        dtype,
                        &[self.get(*counter), self.get(*step)],
                    );
                    let before = std::mem::replace(&mut self.registers[counter.0 as usize], next);
                    let stuck = self.narrow(&active, &[*counter], |lane| {
                        Ok(Some(self.index(*counter, lane)?)
                            <= before.lane(lane).map(|bits| value::signed(dtype, bits)))
                    })?;
                    if stuck.is_some() {
                        return Err("a loop's counter overflows, or does not advance".into());
                    }
                }
            }
            Stmt::If(condition, then, otherwise) => {
                for (body, wanted) in [(then, 1), (otherwise, 0)] {
                    let test = |lane| Ok(self.index(*condition, lane)? == wanted);
                    if let Some(taken) = self.narrow(active, &[*condition], test)? {
                        self.statements(body, &taken)?;
                    }
                }
            }
            Stmt::Combine(combine) => self.combine(combine),
            Stmt::Check(check) => self.check(check, active)?,
        }
        Ok(())
    }

    /// One unspecified element makes all of them so.
    fn sort(&mut self, array: usize, entries: usize) -> Result<(), Fault> {
        let (dtype, lanes) = (self.program.arrays[array].entry.dtype, self.width);
        let entries = self.arrays[array].get_mut(..entries).ok_or("a sort goes past its array")?;
        let elements = entries.iter().flat_map(|entry| (0..lanes).map(|lane| entry.lane(lane)));
        let mut line: Option<Vec<u64>> = elements.collect();
        line.iter_mut().for_each(|line| line.sort_by_key(|&bits| value::signed(dtype, bits)));
        for (number, entry) in entries.iter_mut().enumerate() {
            *entry = Value::each(lanes, |lane| Some(line.as_ref()?[number * lanes + lane]));
        }
        Ok(())
    }

    fn check(&mut self, check: &Check, active: &Value) -> Result<(), Fault> {
        for lane in (0..self.width).filter(|&lane| active.holds(lane)) {
            if self.index(check.fails, lane)? != 0 {
                let (value, bound) = (self.index(check.value, lane)?, self.index(check.bound, lane)?);
                let fault = self.program.checks[check.number].fault(value as u64, bound as u64);
                self.bus.memory.fault.get_or_insert(fault);
            }
        }
        Ok(())
    }

    fn instruction(&mut self, reg: Reg, inst: &Inst, active: &Value) -> Result<Value, Fault> {
        let (dtype, lanes) = (self.program.type_of(reg).dtype, self.program.lanes as usize);
        Ok(match inst {
            Inst::Const(value) => Value::all(value.bits()),
            Inst::Arg(number) => Value::all(Scalar::from_bits(dtype, self.args[*number]).bits()),
            Inst::Block if self.width == lanes => Value::all(self.first_block),
            Inst::Block => Value::each(self.width, |lane| Some(self.first_block + (lane / lanes) as u64)),
            Inst::Lane => Value::each(self.width, |lane| Some((lane % lanes) as u64)),
            Inst::Apply(op, operands) => {
                let values: Vec<&Value> = operands.iter().map(|&operand| self.get(operand)).collect();
                Value::apply(*op, self.program.type_of(operands[operands.len() - 1]).dtype, &values)
            }
            Inst::Scale { value, multiplier, shift } => {
                let [value, multiplier, shift] = [value, multiplier, shift].map(|&reg| self.get(reg));
                Value::each(value.width().max(multiplier.width()).max(shift.width()), |lane| {
                    let value = value.lane(lane).filter(|&value| value < 1 << 31)?;
                    let product = value * (multiplier.lane(lane)? & 0xffff_ffff);
                    Some(Scalar::from_bits(dtype, product.checked_shr(shift.lane(lane)? as u32)?).bits())
                })
            }
            Inst::Splat(value) | Inst::Get(value) => self.get(*value).clone(),
            Inst::Pack(values) => Value::each(lanes, |lane| self.get(values[lane]).lane(0)),
            Inst::Load(load) => {
                let run = self.load(load, active)?;
                self.runs[reg.0 as usize].insert(run)[0].clone()
            }
            Inst::Gather(gather) => self.gather(gather, active)?,
            Inst::Element(run, k) => self.run(*run)[*k as usize].clone(),
            Inst::Shifted(runs, by) => {
                let (both, by) = (runs.map(|run| self.run(run)).concat(), self.get(*by));
                let len = both.len() / 2;
                let element = |place: usize| {
                    Value::each(self.width, |lane| {
                        both[place + by.lane(lane).filter(|&by| by < len as u64)? as usize].lane(lane)
                    })
                };
                let run = (0..len).map(element).collect();
                self.runs[reg.0 as usize].insert(run)[0].clone()
            }
            Inst::Opaque(run) => {
                let run = self.run(*run);
                self.runs[reg.0 as usize].insert(run)[0].clone()
            }
            Inst::Shuffle(value, bits) => {
                self.bus.barrier(Scope::Warp);
                Value::each(self.width, |lane| self.get(*value).lane(lane ^ *bits as usize))
            }
            Inst::Kept(array, index) => (self.entries(*array, *index, active)?.iter())
                .fold(Value::default(), |rest, (entry, lanes)| {
                    lanes.select(&self.arrays[*array][*entry], &rest)
                }),
        })
    }

    fn run(&self, reg: Reg) -> Rc<[Value]> {
        self.runs[reg.0 as usize].clone().expect("the verifier has seen its load")
    }

    /// The entries of an array that active lanes name, each with those lanes.
    fn entries(&self, array: usize, index: Reg, active: &Value) -> Result<Vec<(usize, Value)>, Fault> {
        let mut entries: Vec<(usize, Value)> = Vec::new();
        for lane in (0..active.width().max(self.get(index).width())).filter(|&lane| active.holds(lane)) {
            let entry = self.index(index, lane)?;
            if !(0..self.arrays[array].len() as i64).contains(&entry) {
                return Err(format!("entry {entry} is outside array {array}"));
            }
            if entries.iter().all(|(seen, _)| *seen != entry as usize) {
                let lanes = self.narrow(active, &[index], |lane| Ok(self.index(index, lane)? == entry))?;
                entries.extend(lanes.map(|lanes| (entry as usize, lanes)));
            }
        }
        Ok(entries)
    }

    fn combine(&mut self, combine: &Combine) {
        let lanes = self.program.lanes as usize;
        let digits = self.program.lane_digits();
        let mask = if self.bus.gpu { combine.lane_bits & digits.all() } else { digits.all() };
        let stretches =
            Vec::from_iter(digits.stretches(mask).map(|(unit, values)| (unit as usize, values as usize)));
        let leader = |thread: usize| {
            let past: usize = stretches.iter().map(|&(unit, values)| thread / unit % values * unit).sum();
            (if combine.cluster { thread % lanes } else { thread }) - past
        };
        for (&result, &(op, value)) in combine.results.iter().zip(&combine.values) {
            let dtype = self.program.type_of(value).dtype;
            let mut groups = vec![Vec::new(); self.width];
            (0..self.width).for_each(|lane| groups[leader(lane)].push(self.get(value).lane(lane)));
            // Lanes merge in pairs, as shuffles do. One after another they would lose more of a sum.
            let merge = |a: Option<u64>, b: Option<u64>| Some(value::evaluate(op, dtype, a?, b?));
            let total = |mut level: Vec<Option<u64>>| {
                while level.len() > 1 {
                    level = level.chunks(2).filter_map(|pair| pair.iter().copied().reduce(merge)).collect();
                }
                level.pop().flatten()
            };
            let totals: Vec<_> = groups.into_iter().map(total).collect();
            let width = if self.bus.gpu { self.width } else { 1 };
            self.set(result, Value::each(width, |lane| totals[leader(lane)]));
        }
        self.bus.barrier(if combine.cluster { Scope::Cluster } else { Scope::Block });
    }
}
