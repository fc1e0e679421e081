//! Turns tokens into a flat list of steps for a stack machine, and settles which names are inputs.
//!
//! Only brackets, signs and powers recurse, to a bounded depth. A chain of any length is a loop here, and
//! since there is no tree, nothing recurses over it later.

use rustc_hash::FxHashMap;

use super::code::{Call, Code, Literal, Step, Variable};
use super::diagnostic::{Mistake, Span};
use super::lexer::{self, Kind, Token};
use super::{MAX_NESTING, habits};
use crate::ErrorKind;
use crate::ops::{BinaryOperator, UnaryOperator};

type Parsed<T = Span> = Result<T, Mistake>;

const COMPARISON: u8 = 1;

/// A binary operator and how tightly it binds. `**` binds more tightly than a sign, so it is read with them.
fn binary_operator(token: Token) -> Option<(BinaryOperator, u8)> {
    let Kind::Symbol(symbol) = token.kind else { return None };
    Some(match symbol {
        "==" => (BinaryOperator::Eq, COMPARISON),
        "!=" => (BinaryOperator::Ne, COMPARISON),
        "<" => (BinaryOperator::Lt, COMPARISON),
        "<=" => (BinaryOperator::Le, COMPARISON),
        ">" => (BinaryOperator::Gt, COMPARISON),
        ">=" => (BinaryOperator::Ge, COMPARISON),
        "|" => (BinaryOperator::Or, 2),
        "^" => (BinaryOperator::Xor, 3),
        "&" => (BinaryOperator::And, 4),
        "<<" => (BinaryOperator::Shl, 5),
        ">>" => (BinaryOperator::Shr, 5),
        "+" => (BinaryOperator::Add, 6),
        "-" => (BinaryOperator::Sub, 6),
        "*" => (BinaryOperator::Mul, 7),
        "/" => (BinaryOperator::Div, 7),
        "//" => (BinaryOperator::FloorDiv, 7),
        "%" => (BinaryOperator::Mod, 7),
        _ => return None,
    })
}

pub(super) fn parse(source: &str) -> Parsed<Code> {
    let tokens = lexer::tokenize(source)?;
    let mut parser =
        Parser { source, tokens, next: 0, depth: 0, slots: FxHashMap::default(), code: Code::default() };
    loop {
        match parser.peek().kind {
            Kind::Newline | Kind::Symbol(";") => parser.next += 1,
            Kind::End => break,
            _ => parser.statement()?,
        }
    }
    if parser.code.outputs.is_empty() {
        let help = "assign a name that does not start with `_`, as in `y = relu(x)`";
        return Err(parser.peek().span.mistake("the program has no output").help(help));
    }
    Ok(parser.code)
}

struct Parser<'a> {
    source: &'a str,
    tokens: Vec<Token>,
    next: usize,
    depth: usize,
    slots: FxHashMap<&'a str, usize>,
    code: Code,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Token {
        self.ahead(0)
    }

    fn ahead(&self, count: usize) -> Token {
        self.tokens[(self.next + count).min(self.tokens.len() - 1)]
    }

    fn advance(&mut self) -> Span {
        self.next += 1;
        self.tokens[self.next - 1].span
    }

    fn at(&self, symbol: &'static str) -> bool {
        self.peek().kind == Kind::Symbol(symbol)
    }

    fn eat(&mut self, symbol: &'static str) -> bool {
        let found = self.at(symbol);
        self.next += usize::from(found);
        found
    }

    fn emit(&mut self, step: Step, span: Span) -> Span {
        self.code.steps.push((step, span));
        span
    }

    fn unexpected(&self, expected: &str) -> Mistake {
        let Token { kind, span } = self.peek();
        let text = span.text(self.source);
        if let Some(refusal) = habits::refuse_syntax(text, span) {
            return refusal;
        }
        let found = match kind {
            Kind::Newline => "the end of the line".to_owned(),
            Kind::End => "the end of the program".to_owned(),
            Kind::Symbol(symbol) => format!("`{symbol}`"),
            Kind::Name => "a name".to_owned(),
            Kind::Str => "a string".to_owned(),
            Kind::Int(_) | Kind::Float(_) => "a number".to_owned(),
        };
        span.mistake(format!("expected {expected}, found {found}"))
    }

    fn name(&mut self, expected: &str) -> Parsed {
        let Token { kind, span } = self.peek();
        if kind != Kind::Name || habits::refuse_syntax(span.text(self.source), span).is_some() {
            return Err(self.unexpected(expected));
        }
        Ok(self.advance())
    }

    /// The slot of a variable, and whether this is its first mention.
    fn slot(&mut self, name: Span) -> (usize, bool) {
        let fresh = self.code.variables.len();
        let slot = *self.slots.entry(name.text(self.source)).or_insert(fresh);
        if slot == fresh {
            self.code.variables.push(Variable { name, assigned: None });
        }
        (slot, slot == fresh)
    }

    fn statement(&mut self) -> Parsed<()> {
        let start = self.next;
        let Some((targets, unpack)) = self.targets() else {
            self.next = start;
            return Err(self.not_an_assignment());
        };
        let mut span = self.expression()?;
        if self.at(",") {
            let mut count = 1;
            while self.eat(",") && !self.at_statement_end() {
                span = span.to(self.expression()?);
                count += 1;
            }
            self.emit(Step::List(count), span);
        }
        if !self.at_statement_end() {
            return Err(self.unexpected("an operator or the end of the statement"));
        }
        if unpack {
            self.emit(Step::Unpack(targets.len()), targets[0].to(span));
        }
        for target in targets {
            let name = target.text(self.source);
            if matches!(name, "True" | "False" | "None") {
                return Err(target.mistake(format!("`{name}` cannot be assigned")));
            }
            let (slot, _) = self.slot(target);
            if self.code.variables[slot].assigned.replace(target).is_none() && !name.starts_with('_') {
                self.code.outputs.push(slot);
            }
            self.emit(Step::Store(slot), target);
        }
        Ok(())
    }

    fn at_statement_end(&self) -> bool {
        matches!(self.peek().kind, Kind::Newline | Kind::End | Kind::Symbol(";"))
    }

    /// The names before `=`, and whether they take a list apart.
    fn targets(&mut self) -> Option<(Vec<Span>, bool)> {
        let closing = if self.eat("(") { Some(")") } else { self.eat("[").then_some("]") };
        let mut targets = vec![self.name("a name").ok()?];
        let mut unpack = closing == Some("]");
        while self.eat(",") {
            unpack = true;
            if self.peek().kind != Kind::Name {
                break;
            }
            targets.push(self.name("a name").ok()?);
        }
        (closing.is_none_or(|closing| self.eat(closing)) && self.eat("=")).then_some((targets, unpack))
    }

    fn not_an_assignment(&mut self) -> Mistake {
        match self.expression() {
            Err(mistake) => mistake,
            Ok(span) if self.at("=") => span
                .mistake("only names can be assigned")
                .help("tensors never change: build a new one, with `where`, `index_put` or `cat`"),
            Ok(span) if self.at_statement_end() => {
                span.mistake("this value is not assigned to a name").help("start the statement with `y =`")
            }
            Ok(_) => self.unexpected("`=`"),
        }
    }

    fn expression(&mut self) -> Parsed {
        let mut span = self.signed()?;
        // Operators whose right side may go on. Each binds more tightly than the one before it.
        let mut waiting: Vec<(BinaryOperator, u8, Span)> = Vec::new();
        loop {
            let next = binary_operator(self.peek());
            let strength = next.map_or(0, |(_, strength)| strength);
            while let Some((operator, earlier, symbol)) = waiting.pop_if(|last| last.1 >= strength) {
                if (earlier, strength) == (COMPARISON, COMPARISON) {
                    let help = "`&` and `|` bind more tightly than comparisons: write `(a < x) & (x < b)`";
                    return Err(self.peek().span.mistake("comparisons cannot be chained").help(help));
                }
                self.emit(Step::Binary(operator), symbol);
            }
            let Some((operator, _)) = next else { return Ok(span) };
            waiting.push((operator, strength, self.advance()));
            span = span.to(self.signed()?);
        }
    }

    /// Every cycle of the parser's calls passes through here, so this is where the depth is counted.
    fn signed(&mut self) -> Parsed {
        if self.depth > MAX_NESTING {
            let message = format!("expressions are nested past the limit of {MAX_NESTING} levels");
            return Err(self.peek().span.mistake(message).kind(ErrorKind::Limit));
        }
        self.depth += 1;
        let span = match (self.peek().kind, self.ahead(1).kind) {
            (Kind::Symbol("-"), Kind::Int(magnitude))
                if magnitude == i64::MIN.unsigned_abs() && self.ahead(2).kind != Kind::Symbol("**") =>
            {
                let span = self.advance().to(self.advance());
                self.emit(Step::Literal(Literal::Int(i64::MIN)), span)
            }
            (Kind::Symbol(symbol @ ("-" | "+" | "~")), _) => {
                let operator = match symbol {
                    "-" => UnaryOperator::Neg,
                    "+" => UnaryOperator::Pos,
                    _ => UnaryOperator::Invert,
                };
                let sign = self.advance();
                let operand = self.signed()?;
                self.emit(Step::Unary(operator), sign).to(operand)
            }
            _ => self.power()?,
        };
        self.depth -= 1;
        Ok(span)
    }

    /// The number of subscripts between brackets, and where those stand.
    fn subscripts(&mut self) -> Parsed<(usize, Span)> {
        let (count, _, brackets) = self.items("]", Self::subscript)?;
        if count == 0 {
            return Err(brackets.mistake("expected an index between the brackets"));
        }
        Ok((count, brackets))
    }

    fn power(&mut self) -> Parsed {
        let mut span = self.atom()?;
        loop {
            if self.eat(".") {
                let name = self.name("a name after `.`")?;
                span = span.to(if self.at("(") {
                    let (call, end) = self.arguments(name, 1)?;
                    self.emit(Step::Method(call), name).to(end)
                } else if name.text(self.source) == "shape" && self.at("[") {
                    let (count, brackets) = self.subscripts()?;
                    self.emit(Step::Extent(count), name.to(brackets))
                } else {
                    self.emit(Step::Attribute, name)
                });
            } else if self.at("[") {
                let (count, brackets) = self.subscripts()?;
                let step = match self.code.steps[..] {
                    [.., (Step::Load(slot), _), (Step::Literal(Literal::Int(index @ 0..)), _)]
                        if count == 1 =>
                    {
                        self.code.steps.truncate(self.code.steps.len() - 2);
                        Step::LoadItem(slot, index as usize)
                    }
                    _ => Step::Index(count),
                };
                span = span.to(self.emit(step, brackets));
            } else if self.at("**") {
                let operator = self.advance();
                let exponent = self.signed()?;
                self.emit(Step::Binary(BinaryOperator::Pow), operator);
                return Ok(span.to(exponent));
            } else {
                return Ok(span);
            }
        }
    }

    fn atom(&mut self) -> Parsed {
        let Token { kind, span } = self.peek();
        let literal = match kind {
            Kind::Int(value) => Literal::Int(value.try_into().map_err(|_| lexer::too_large(span))?),
            Kind::Float(value) => Literal::Float(value),
            Kind::Str => Literal::Str,
            Kind::Symbol("...") => Literal::Ellipsis,
            Kind::Symbol(opening @ ("(" | "[")) => {
                let (count, comma, span) = self.items(if opening == "(" { ")" } else { "]" }, Self::item)?;
                let is_grouping = opening == "(" && count == 1 && !comma;
                return Ok(if is_grouping { span } else { self.emit(Step::List(count), span) });
            }
            _ => return self.named(),
        };
        self.next += 1;
        Ok(self.emit(Step::Literal(literal), span))
    }

    /// A call, a constant or a variable, with any module before it.
    fn named(&mut self) -> Parsed {
        let first = self.name("a value")?;
        let module = first.text(self.source);
        // `F` may well be somebody's tensor, so it is a module only in a call. `linalg` is one only after another.
        let is_call = self.ahead(2).kind == Kind::Symbol("(");
        let is_module =
            habits::is_module(module) && !self.slots.contains_key(module) && (module != "F" || is_call);
        let mut name = first;
        let leads_on = |name: &str| habits::is_module(name) || name == "linalg";
        while is_module && leads_on(name.text(self.source)) && self.eat(".") {
            name = self.name("a name after `.`")?;
        }
        let text = name.text(self.source);
        if self.at("(") {
            let (call, end) = self.arguments(name, 0)?;
            let step = if name != first && module == "math" { Step::Math(call) } else { Step::Call(call) };
            return Ok(first.to(self.emit(step, name)).to(end));
        }
        if name != first {
            let literal = habits::module_constant(text, name)?;
            return Ok(self.emit(Step::Literal(literal), first.to(name)));
        }
        if let Some(literal) = self.constant(name).filter(|literal| !literal.yields_to_inputs()) {
            return Ok(self.emit(Step::Literal(literal), name));
        }
        let (slot, is_new) = self.slot(name);
        if is_new {
            self.code.inputs.push(slot);
        }
        Ok(self.emit(Step::Load(slot), name))
    }

    fn constant(&self, name: Span) -> Option<Literal> {
        let text = name.text(self.source);
        Literal::named(text).filter(|_| !self.slots.contains_key(text))
    }

    /// Reads from an opening bracket to `closing`. Gives the count, whether there was a comma, and the span.
    fn items(
        &mut self,
        closing: &'static str,
        mut item: impl FnMut(&mut Self) -> Parsed<()>,
    ) -> Parsed<(usize, bool, Span)> {
        let opening = self.advance();
        let (mut count, mut comma) = (0, false);
        while !self.at(closing) {
            item(self)?;
            count += 1;
            if self.eat(",") {
                comma = true;
            } else if !self.at(closing) {
                return Err(self.unexpected(&format!("`,` or `{closing}`")));
            }
        }
        Ok((count, comma, opening.to(self.advance())))
    }

    fn item(&mut self) -> Parsed<()> {
        self.expression().map(drop)
    }

    /// The arguments of `function`, from this position on.
    fn arguments(&mut self, function: Span, mut position: usize) -> Parsed<(Call, Span)> {
        let mut keywords: Vec<Span> = Vec::new();
        let (count, _, span) = self.items(")", |parser| {
            if parser.peek().kind == Kind::Name && parser.ahead(1).kind == Kind::Symbol("=") {
                keywords.push(parser.advance());
                parser.next += 1;
            } else if !keywords.is_empty() {
                return Err(parser.expression()?.mistake("a positional argument cannot follow a keyword"));
            }
            let is_lone = matches!(parser.ahead(1).kind, Kind::Symbol("," | ")"));
            let dtype = parser.constant(parser.peek().span).filter(|it| is_lone && it.yields_to_inputs());
            let dtype = dtype.filter(|_| match keywords.last() {
                Some(keyword) => keyword.text(parser.source) == "dtype",
                None => habits::takes_dtype(function.text(parser.source), position),
            });
            position += 1;
            let Some(dtype) = dtype else { return parser.item() };
            let name = parser.advance();
            parser.emit(Step::Literal(dtype), name);
            Ok(())
        })?;
        Ok((Call { positional: count - keywords.len(), keywords: keywords.into() }, span))
    }

    /// One index, or a slice with `None` for each part that is left out.
    fn subscript(&mut self) -> Parsed<()> {
        let start = self.peek().span;
        if !self.at(":") {
            self.expression()?;
            if !self.at(":") {
                return Ok(());
            }
        } else {
            self.emit(Step::Literal(Literal::None), start);
        }
        for _ in 0..2 {
            if self.eat(":") && !matches!(self.peek().kind, Kind::Symbol(":" | "," | "]")) {
                self.expression()?;
            } else {
                self.emit(Step::Literal(Literal::None), start);
            }
        }
        self.emit(Step::Slice, start.to(self.tokens[self.next - 1].span));
        Ok(())
    }
}
