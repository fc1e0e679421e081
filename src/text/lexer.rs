//! Splits a program's text into tokens. The language has no blocks, so indentation means nothing.

use super::diagnostic::{Mistake, Span};
use crate::{ErrorKind, spelling};

/// A token costs about 70 bytes to hold and parse, so the limit on a program's bytes does not bound its memory well.
const MAX_TOKENS: usize = 1 << 20;

/// Strings only name options, such as `'tanh'`, and a list may copy one many times.
const MAX_STRING_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Name,
    /// An integer with no sign yet: 2^63 is valid after a minus.
    Int(u64),
    Float(f64),
    /// A string, with its quotes in the span.
    Str,
    /// An operator, a bracket or punctuation.
    Symbol(&'static str),
    /// The end of a line outside brackets.
    Newline,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub kind: Kind,
    pub span: Span,
}

/// Longer symbols come before their prefixes. Some are here only so that the parser can refuse them by name.
const SYMBOLS: [&str; 45] = [
    "...", "<<=", ">>=", "**=", "//=", "**", "//", "==", "!=", "<=", ">=", "<<", ">>", "&&", "||", "+=",
    "-=", "*=", "/=", "%=", "&=", "|=", "^=", "+", "-", "*", "/", "%", "<", ">", "&", "|", "^", "~", "@",
    "=", "(", ")", "[", "]", ",", ":", ";", ".", "!",
];

/// The tokens of `source`, whose lines end in `\n`. The last one is [`Kind::End`].
pub(super) fn tokenize(source: &str) -> Result<Vec<Token>, Mistake> {
    let mut tokens = Vec::new();
    let mut open_brackets = Vec::new();
    let mut at = 0;
    while let Some(first) = source[at..].chars().next() {
        let rest = &source[at..];
        if let Some(length) = blank(rest, !open_brackets.is_empty()) {
            at += length;
            continue;
        }
        let (kind, length) = match first {
            '\n' => (Kind::Newline, 1),
            '\'' | '"' => (Kind::Str, string(rest, at)?),
            _ if rest.strip_prefix('.').unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit()) => {
                number(rest, at)?
            }
            _ if first == '_' || first.is_alphabetic() => (Kind::Name, length_while(rest, continues_name)),
            _ => match SYMBOLS.iter().find(|&symbol| rest.starts_with(symbol)) {
                Some(symbol) => (Kind::Symbol(symbol), symbol.len()),
                None => return Err(stray(first, Span::new(at..at + first.len_utf8()))),
            },
        };
        let token = Token { kind, span: Span::new(at..at + length) };
        match_brackets(token, &mut open_brackets)?;
        if tokens.len() == MAX_TOKENS {
            let message = format!("the program is past the limit of {MAX_TOKENS} names, numbers and symbols");
            return Err(token.span.mistake(message).kind(ErrorKind::Limit));
        }
        tokens.push(token);
        at += length;
    }
    if let Some((bracket, span)) = open_brackets.pop() {
        return Err(span.mistake(format!("this `{bracket}` is never closed")));
    }
    let end = tokens.last().map_or(0, |last| last.span.range().end);
    tokens.push(Token { kind: Kind::End, span: Span::new(end..end) });
    Ok(tokens)
}

fn length_while(text: &str, keep: impl Fn(char) -> bool) -> usize {
    text.find(|c| !keep(c)).unwrap_or(text.len())
}

/// Superscripts count as numeric, but `x²` is a mistake and not a name.
fn continues_name(c: char) -> bool {
    c == '_' || c.is_alphabetic() || c.is_ascii_digit()
}

/// The length of the space, comment or line continuation that `rest` starts with.
fn blank(rest: &str, in_brackets: bool) -> Option<usize> {
    match rest.as_bytes() {
        [b' ' | b'\t' | b'\x0c', ..] => Some(1),
        [b'\n', ..] if in_brackets => Some(1),
        [b'#', ..] => Some(length_while(rest, |c| c != '\n')),
        [b'\\', ..] => {
            let end = 1 + length_while(&rest[1..], |c| c == ' ' || c == '\t');
            rest[end..].starts_with('\n').then_some(end + 1)
        }
        _ => None,
    }
}

fn match_brackets(token: Token, open: &mut Vec<(&'static str, Span)>) -> Result<(), Mistake> {
    match token.kind {
        Kind::Symbol(opening @ ("(" | "[")) => open.push((opening, token.span)),
        Kind::Symbol(closing @ (")" | "]")) => match (open.pop(), closing) {
            (Some(("(", _)), ")") | (Some(("[", _)), "]") => {}
            (Some((opening, _)), _) => {
                return Err(token.span.mistake(format!("this `{closing}` cannot close a `{opening}`")));
            }
            (None, _) => return Err(token.span.mistake(format!("this `{closing}` closes nothing"))),
        },
        _ => {}
    }
    Ok(())
}

fn string(rest: &str, at: usize) -> Result<usize, Mistake> {
    let quote = char::from(rest.as_bytes()[0]);
    let end = 1 + length_while(&rest[1..], |c| c != quote && c != '\n' && c != '\\' && !is_curly_quote(c));
    match rest[end..].chars().next() {
        Some('\\') => Err(Span::new(at + end..at + end + 1).mistake("strings have no escapes")),
        Some('\n') | None => Err(Span::new(at..at + end).mistake("this string is never closed")),
        _ if end - 1 > MAX_STRING_BYTES => {
            let message = format!("this string is past the limit of {MAX_STRING_BYTES} bytes");
            Err(Span::new(at..at + end).mistake(message).kind(ErrorKind::Limit))
        }
        Some(c) if c == quote => Ok(end + 1),
        Some(c) => Err(stray(c, Span::new(at + end..at + end + c.len_utf8()))),
    }
}

fn is_curly_quote(c: char) -> bool {
    ('\u{2018}'..='\u{201f}').contains(&c)
}

fn number(rest: &str, at: usize) -> Result<(Kind, usize), Mistake> {
    let radix = match rest.as_bytes() {
        [b'0', b'x' | b'X', ..] => 16,
        [b'0', b'o' | b'O', ..] => 8,
        [b'0', b'b' | b'B', ..] => 2,
        _ => 10,
    };
    // Letters that touch the number are taken with it, so that `2x` and `1.0f` are refused whole.
    let word = |from: usize| from + length_while(&rest[from..], |c| c == '.' || continues_name(c));
    let mut length = word(0);
    if radix == 10 && rest[..length].ends_with(['e', 'E']) && rest[length..].starts_with(['+', '-']) {
        length = word(length + 1);
    }
    let (text, span) = (&rest[..length], Span::new(at..at + length));
    let malformed = || span.mistake("this is not a number").help("numbers look like `3`, `0.5` and `1e-8`");

    let is_digit =
        |at: Option<usize>| at.is_some_and(|at| text[at..].starts_with(|c: char| c.is_digit(radix)));
    let before = |at: usize| at.checked_sub(1).filter(|&at| text.is_char_boundary(at));
    if text.match_indices('_').any(|(at, _)| !is_digit(before(at)) || !is_digit(Some(at + 1))) {
        return Err(malformed());
    }
    let digits = text[if radix == 10 { 0 } else { 2 }..].replace('_', "");
    let kind = if !digits.is_empty() && digits.chars().all(|c| c.is_digit(radix)) {
        let value = u64::from_str_radix(&digits, radix).map_err(|_| too_large(span))?;
        if radix == 10 && value != 0 && digits.starts_with('0') {
            return Err(span.mistake("an integer cannot start with 0").help(format!("write `{value}`")));
        }
        Kind::Int(value)
    } else {
        Kind::Float(digits.parse().ok().filter(|_| radix == 10).ok_or_else(malformed)?)
    };
    Ok((kind, length))
}

pub(super) fn too_large(integer: Span) -> Mistake {
    integer.mistake("this integer does not fit in 64 bits").help("add `.0` to make it a float")
}

fn stray(c: char, span: Span) -> Mistake {
    match spelling::look_alike(c) {
        Some((name, remedy)) => span.mistake(format!("unexpected character: {name}")).help(remedy),
        None => span.mistake(format!("unexpected character `{}` (U+{:04X})", c.escape_debug(), u32::from(c))),
    }
}
