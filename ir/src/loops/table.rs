//! The one parameter of a GPU's launch that runs its program for many members of a list.

/// How the parameters of a launch's members are passed by value: each one's first block as 32 bits, then the words
/// that are the same for all, and then a row of the others for each.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Table {
    /// The most members. It is even, so that the words need no padding before them.
    pub rows: usize,
    /// For each word that is the same for all members, a parameter that it is. The program's buffers are numbered
    /// first, and then its arguments.
    pub common: Vec<usize>,
    /// The same, for each word of a row.
    pub own: Vec<usize>,
    /// Where each parameter is. Those that are equal in every member share a word.
    pub columns: Vec<Column>,
}

/// Where a parameter is in a [`Table`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Column {
    /// At this position among the common words.
    Common(usize),
    /// At this position in its member's row.
    Own(usize),
}

impl Table {
    /// All its words, without the first blocks.
    pub fn words(&self) -> usize {
        self.common.len() + self.rows * self.own.len()
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        4 * self.rows + 8 * self.words()
    }

    /// The most rows that fit in so many bytes.
    pub fn rows_within(&self, bytes: usize) -> usize {
        (bytes.saturating_sub(8 * self.common.len()) / (4 + 8 * self.own.len())) & !1
    }
}
