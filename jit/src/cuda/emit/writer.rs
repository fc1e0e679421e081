//! A small builder of indented source text.

use std::fmt::{Display, Write};

/// Lines of source, indented by the braces that are open.
pub(super) struct Writer {
    text: String,
    depth: usize,
}

impl Writer {
    /// An empty text whose lines start `depth` levels in.
    pub fn indented(depth: usize) -> Self {
        Self { text: String::new(), depth }
    }

    /// Adds a line.
    pub fn line(&mut self, line: impl Display) {
        self.text.extend(std::iter::repeat_n("    ", self.depth));
        writeln!(self.text, "{line}").expect("writing to a string cannot fail");
    }

    /// Adds `head {`, and indents what follows.
    pub fn open(&mut self, head: impl Display) {
        self.line(format_args!("{head} {{"));
        self.depth += 1;
    }

    /// The same with no head.
    pub fn open_block(&mut self) {
        self.line("{");
        self.depth += 1;
    }

    /// Ends the first branch of an `if`, and opens the second.
    pub fn otherwise(&mut self) {
        self.depth -= 1;
        self.open("} else");
    }

    /// Ends what `open` began.
    pub fn close(&mut self) {
        self.depth -= 1;
        self.line("}");
    }

    /// Adds lines that are indented already.
    pub fn append(&mut self, other: &Self) {
        self.text.push_str(&other.text);
    }

    /// The text.
    pub fn finish(self) -> String {
        self.text
    }
}
