//! Disjoint sets of numbers, such as those of a graph's nodes.

/// A union-find. A set is named by its least number.
pub struct DisjointSets(Vec<usize>);

impl DisjointSets {
    /// One set for each number below `count`.
    pub fn new(count: usize) -> Self {
        Self((0..count).collect())
    }

    /// The set that a number is in.
    pub fn find(&mut self, mut number: usize) -> usize {
        while self.0[number] != number {
            self.0[number] = self.0[self.0[number]];
            number = self.0[number];
        }
        number
    }

    /// Makes one set of those that two numbers are in.
    pub fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b)] = a.min(b);
    }
}
