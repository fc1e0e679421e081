//! The one parameter of a GPU's launch that runs its program for many members of a list.

/// How the parameters of a launch's members are passed by value: each one's first block as 32 bits, then the words
/// that are the same for all, and then a row of the others for each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Table {
    /// The most members. It is even, so that the words need no padding before them.
    pub rows: usize,
    /// For each of the program's buffers and then each of its arguments, whether the members differ in it.
    pub differs: Vec<bool>,
}

impl Table {
    /// The words that are the same for all members.
    pub fn common(&self) -> usize {
        self.differs.len() - self.width()
    }

    /// The words of a row.
    pub fn width(&self) -> usize {
        self.differs.iter().filter(|&&differs| differs).count()
    }

    /// All its words, without the first blocks.
    pub fn words(&self) -> usize {
        self.common() + self.rows * self.width()
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        4 * self.rows + 8 * self.words()
    }

    /// The most rows that fit in so many bytes.
    pub fn rows_within(&self, bytes: usize) -> usize {
        (bytes.saturating_sub(8 * self.common()) / (4 + 8 * self.width())) & !1
    }
}
