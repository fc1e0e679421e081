//! Runs launches interleaved, so that what one leaves for the next is still in the cache of the thread that needs it.
//!
//! A thread that is to run a block first runs the blocks of earlier launches which that one waits for: those that touch
//! the same addresses, unless both only read. That changes no result. A block is claimed only when it has nothing left to
//! wait for, so no two threads can wait for each other.

use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread;

use hotfuse_ir::course::{Course, Track};
use smallvec::SmallVec;

/// The most launches of a chain. Each is compared with all before it.
const MOST_LINKS: usize = 8;
/// A launch follows another only if a block of it waits for at most this part of the other's. Otherwise little of that
/// would stay in the cache, and too few threads would share the work.
const NARROW: u64 = 4;

const UNCLAIMED: u8 = 0;
const RUNNING: u8 = 1;
const DONE: u8 = 2;

/// A launch on the memory of one run.
pub(super) struct Link<'a> {
    pub blocks: u64,
    pub course: &'a Course,
    /// Its parameters, which start with the address of each buffer.
    pub words: SmallVec<[u64; 16]>,
}

impl Link<'_> {
    fn addresses(&self, track: &Track, block: u64) -> Range<i128> {
        let (base, bytes) = (i128::from(self.words[track.buffer]), self.course.bytes(track, block));
        base + i128::from(bytes.start)..base + i128::from(bytes.end)
    }

    /// The blocks whose part of a track meets some addresses.
    fn blocks_at(&self, track: &Track, addresses: &Range<i128>) -> Range<u64> {
        let first_with = |holds: &dyn Fn(Range<i128>) -> bool| {
            let mut open = 0..self.blocks;
            while !open.is_empty() {
                let middle = open.start.midpoint(open.end);
                open = if holds(self.addresses(track, middle)) {
                    open.start..middle
                } else {
                    middle + 1..open.end
                };
            }
            open.start
        };
        first_with(&|own| own.end > addresses.start)..first_with(&|own| own.start >= addresses.end)
    }

    fn whole(&self, track: &Track) -> Range<i128> {
        self.addresses(track, 0).start..self.addresses(track, self.blocks - 1).end
    }
}

/// A track of one launch, and that of an earlier one which it may conflict with.
struct Conflict<'a> {
    own: &'a Track,
    link: usize,
    theirs: &'a Track,
}

/// Launches in order, each with its conflicts and the state of each block.
#[derive(Default)]
pub(super) struct Chain<'a> {
    links: Vec<(Link<'a>, Vec<Conflict<'a>>, Vec<AtomicU8>)>,
}

impl<'a> Chain<'a> {
    pub fn len(&self) -> usize {
        self.links.len()
    }

    pub fn link(&self, number: usize) -> &Link<'a> {
        &self.links[number].0
    }

    /// Whether a launch follows the last one closely enough to gain by joining.
    pub fn suits(&self, next: &Link<'a>) -> bool {
        let Some(last) = self.len().checked_sub(1).filter(|_| self.len() < MOST_LINKS) else { return false };
        let conflicts = self.conflicts(next);
        let of_last = conflicts.iter().filter(|conflict| conflict.link == last);
        let most = of_last.map(|conflict| self.awaited(next, conflict, next.blocks / 2).count() as u64).max();
        most.is_some_and(|most| most <= (self.link(last).blocks / NARROW).max(2))
    }

    pub fn push(&mut self, link: Link<'a>) {
        let (conflicts, states) =
            (self.conflicts(&link), (0..link.blocks).map(|_| UNCLAIMED.into()).collect());
        self.links.push((link, conflicts, states));
    }

    fn conflicts(&self, next: &Link<'a>) -> Vec<Conflict<'a>> {
        let mut found = Vec::new();
        for (link, (earlier, ..)) in self.links.iter().enumerate() {
            for theirs in earlier.course.tracks.iter() {
                let meets = |own: &&Track| {
                    let [a, b] = [next.whole(own), earlier.whole(theirs)];
                    (own.writes || theirs.writes) && a.start < b.end && b.start < a.end
                };
                found.extend(next.course.tracks.iter().filter(meets).map(|own| Conflict {
                    own,
                    link,
                    theirs,
                }));
            }
        }
        found
    }

    fn awaited(&self, link: &Link<'a>, conflict: &Conflict<'a>, block: u64) -> Range<u64> {
        self.link(conflict.link).blocks_at(conflict.theirs, &link.addresses(conflict.own, block))
    }

    /// Whether all of a launch has run. No thread may be at work.
    pub fn is_done(&self, link: usize) -> bool {
        self.links[link].2.iter().all(|state| state.load(Ordering::Relaxed) == DONE)
    }

    /// Returns when some blocks of a launch have run, here or on another thread. `run` takes a launch's number and a block.
    pub fn complete(&self, number: usize, blocks: Range<u64>, run: &impl Fn(usize, u64)) {
        let (link, conflicts, states) = &self.links[number];
        let states = &states[blocks.start as usize..blocks.end.max(blocks.start) as usize];
        for (block, state) in blocks.zip(states).filter(|(_, it)| it.load(Ordering::Relaxed) == UNCLAIMED) {
            conflicts.iter().for_each(|it| self.complete(it.link, self.awaited(link, it, block), run));
            if state.compare_exchange(UNCLAIMED, RUNNING, Ordering::Relaxed, Ordering::Relaxed).is_ok() {
                run(number, block);
                state.store(DONE, Ordering::Release);
            }
        }
        for state in states {
            while state.load(Ordering::Acquire) != DONE {
                thread::yield_now();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    fn course(rng: &mut fastrand::Rng) -> Course {
        let mut track = |_| {
            let start = rng.i64(-4..8);
            let (first, step) = (start..start + rng.i64(1..12), rng.i64(0..6));
            Track { buffer: rng.usize(..2), writes: rng.bool(), first, step }
        };
        let tracks = (0..3).map(&mut track).collect();
        Course { abreast: rng.u64(1..3), stretch: rng.u64(1..7), row: rng.u64(1..4), tracks }
    }

    #[test]
    fn each_block_runs_once_and_after_every_earlier_one_that_it_conflicts_with() {
        let (mut rng, mut overtaken) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..300 {
            let (courses, mut chain) = ([(); 3].map(|()| course(&mut rng)), Chain::default());
            for course in &courses {
                let words = (0..2).map(|_| 1000 + 200 * rng.u64(..3)).collect();
                chain.push(Link { blocks: rng.u64(1..20), course, words });
            }
            // Each block's start and end.
            let log = Mutex::new(Vec::new());
            let run = |link, block| {
                log.lock().unwrap().push((link, block));
                thread::yield_now();
                log.lock().unwrap().push((link, block));
            };
            for link in (0..chain.len()).rev() {
                let blocks = 0..chain.link(link).blocks;
                thread::scope(|scope| {
                    scope.spawn(|| chain.complete(link, blocks.clone(), &run));
                    blocks.clone().rev().for_each(|block| chain.complete(link, block..block + 1, &run));
                });
                assert!(chain.is_done(link));
            }
            let log = log.into_inner().unwrap();
            assert_eq!(
                log.len() as u64,
                (0..chain.len()).map(|link| 2 * chain.link(link).blocks).sum::<u64>()
            );
            let touches = |(link, block): (usize, u64)| {
                let link = chain.link(link);
                link.course.tracks.iter().map(move |track| (link.addresses(track, block), track.writes))
            };
            for (place, &first) in log.iter().enumerate() {
                for &second in log[place..].iter().filter(|second| second.0 < first.0) {
                    let meets = |(a, writes): (Range<i128>, bool)| {
                        touches(second).any(|(b, too)| (writes || too) && a.start < b.end && b.start < a.end)
                    };
                    assert!(!touches(first).any(meets), "{first:?} ran before {second:?}");
                    overtaken += 1;
                }
            }
        }
        assert!(overtaken > 1000, "{overtaken}");
    }
}
