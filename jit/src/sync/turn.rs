//! The right to do some long work, which other threads wait for so as not to repeat it.

use std::mem;
use std::thread::{self, Thread, ThreadId};

use super::{Lock, fork, interrupt};
use crate::{Error, Result};

/// A signal's handler may call the function that it interrupted. Deeper than this, a body is calling itself.
const MOST_REENTRIES: u32 = 3;

/// A lock that guards no data. The wait for it can be interrupted, its holder may take it again, and in a
/// forked child it is free.
#[derive(Default)]
pub(crate) struct Turn(Lock<State>);

#[derive(Default)]
struct State {
    holder: Option<Holder>,
    reentries: u32,
    waiting: Vec<Thread>,
}

/// A generation of the process, and one of its threads.
type Holder = (u32, ThreadId);

impl Turn {
    pub fn take(&self) -> Result<Taken<'_>> {
        let thread = thread::current();
        loop {
            let me = (fork::generation(), thread.id());
            let mut state = self.0.write();
            match state.holder.filter(|holder| holder.0 == me.0) {
                None => *state = State { holder: Some(me), ..State::default() },
                Some(holder) if holder != me => {
                    if state.waiting.iter().all(|other| other.id() != me.1) {
                        state.waiting.push(thread.clone());
                    }
                    drop(state);
                    interrupt::check()?;
                    thread::park_timeout(interrupt::PERIOD);
                    continue;
                }
                Some(_) if state.reentries < MOST_REENTRIES => state.reentries += 1,
                Some(_) => return Err(Error::Argument("a fused function calls itself without end".into())),
            }
            return Ok(Taken { turn: self, holder: me });
        }
    }
}

/// Ends the turn when dropped.
pub(crate) struct Taken<'a> {
    turn: &'a Turn,
    holder: Holder,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        let mut state = self.turn.0.write();
        // This thread may have forked meanwhile, and be the child.
        if state.holder != Some(self.holder) {
            return;
        }
        match state.reentries.checked_sub(1) {
            Some(fewer) => state.reentries = fewer,
            None => mem::take(&mut *state).waiting.iter().for_each(Thread::unpark),
        }
    }
}
