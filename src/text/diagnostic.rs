//! Mistakes in a program's text, and how they are shown: the line, a caret and a hint.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::{Error, ErrorKind, spelling};

/// How many bytes of a long line are kept on each side of a mistake.
const CONTEXT: usize = 200;

/// A range of bytes in a program's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    /// The limit on a program's size keeps every offset within 32 bits.
    pub fn new(range: Range<usize>) -> Self {
        Self { start: range.start as u32, end: range.end as u32 }
    }

    /// From the start of this span to the end of `last`.
    pub fn to(self, last: Self) -> Self {
        Self { start: self.start, end: last.end }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn text(self, source: &str) -> &str {
        &source[self.range()]
    }

    pub fn mistake(self, message: impl Into<String>) -> Mistake {
        Mistake { span: self, kind: ErrorKind::Syntax, message: message.into(), help: None }
    }

    /// Points an operation's error at this place.
    pub fn blame(self, error: Error) -> Mistake {
        self.mistake(error.to_string()).kind(error.kind())
    }
}

/// Something wrong at one place.
#[derive(Debug)]
pub(super) struct Mistake {
    span: Span,
    kind: ErrorKind,
    message: String,
    help: Option<String>,
}

impl Mistake {
    pub fn kind(mut self, kind: ErrorKind) -> Self {
        self.kind = kind;
        self
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Adds the one of `known` that `name` most likely misspells, if any is close.
    pub fn suggest<'a>(self, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match spelling::nearest(name, known) {
            Some(nearest) => self.help(format!("did you mean `{nearest}`?")),
            None => self,
        }
    }

    /// The message above the line on which the mistake starts.
    pub fn render(&self, source: &str) -> Error {
        let Range { start, end } = self.span.range();
        let line_start = source[..start].rfind('\n').map_or(0, |at| at + 1);
        let line_end = source[start..].find('\n').map_or(source.len(), |at| start + at);
        let end = end.min(line_end).min(source.floor_char_boundary(start + CONTEXT));
        let from = line_start.max(source.floor_char_boundary(start.saturating_sub(CONTEXT)));
        let to = line_end.min(source.floor_char_boundary(end + CONTEXT));

        let snippet = Snippet::source(&source[from..to])
            .line_start(source[..start].matches('\n').count() + 1)
            .fold(false)
            .annotation(AnnotationKind::Primary.span(start - from..end - from));
        let report = Group::with_title(Level::ERROR.no_name().primary_title(&self.message))
            .element(snippet)
            .elements(self.help.as_deref().map(|help| Level::HELP.message(help)));
        Error::new(self.kind, Renderer::plain().render(&[report]))
    }
}
