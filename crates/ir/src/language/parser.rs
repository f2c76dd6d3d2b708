//! A recursive-descent parser, with precedence climbing for operators.

use super::error::{Error, Result};
use super::hints;
use super::lexer::{self, Token, TokenClass};
use super::span::Span;
use super::syntax::{Binder, Name, Statement, Term, TermKind};
use super::{Definition, Dim, Parameter};
use crate::print::{Precedence, commas};
use crate::verify::MAX_DEPTH;
use crate::{BinaryOp, DType, HalfFloat, ReduceOp, UnaryOp};

/// The limit on the number of parameters, and on the number of statements.
const MAX_TENSORS: usize = 1024;

const REDUCTIONS: [ReduceOp; 4] = [ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Max, ReduceOp::Min];

/// Each function's name, meaning and number of arguments.
static FUNCTIONS: [(&str, TermKind, usize); 36] = [
    ("abs", TermKind::Unary(UnaryOp::Abs), 1),
    ("sqrt", TermKind::Unary(UnaryOp::Sqrt), 1),
    ("exp", TermKind::Unary(UnaryOp::Exp), 1),
    ("log", TermKind::Unary(UnaryOp::Log), 1),
    ("tanh", TermKind::Unary(UnaryOp::Tanh), 1),
    ("sigmoid", TermKind::Unary(UnaryOp::Sigmoid), 1),
    ("erf", TermKind::Unary(UnaryOp::Erf), 1),
    ("floor", TermKind::Unary(UnaryOp::Floor), 1),
    ("round", TermKind::Unary(UnaryOp::Round), 1),
    ("sin", TermKind::Unary(UnaryOp::Sin), 1),
    ("cos", TermKind::Unary(UnaryOp::Cos), 1),
    ("asin", TermKind::Unary(UnaryOp::Asin), 1),
    ("acos", TermKind::Unary(UnaryOp::Acos), 1),
    ("atan2", TermKind::Binary(BinaryOp::Atan2), 2),
    ("log1p", TermKind::Unary(UnaryOp::Log1p), 1),
    ("expm1", TermKind::Unary(UnaryOp::Expm1), 1),
    ("round_f16", TermKind::Unary(UnaryOp::RoundTo(HalfFloat::F16)), 1),
    ("round_bf16", TermKind::Unary(UnaryOp::RoundTo(HalfFloat::Bf16)), 1),
    ("quotient", TermKind::Binary(BinaryOp::Quotient), 2),
    ("max", TermKind::Binary(BinaryOp::Max), 2),
    ("min", TermKind::Binary(BinaryOp::Min), 2),
    ("pow", TermKind::Binary(BinaryOp::Pow), 2),
    ("select", TermKind::Select, 3),
    ("f32", TermKind::Cast(DType::F32), 1),
    ("f64", TermKind::Cast(DType::F64), 1),
    ("i32", TermKind::Cast(DType::I32), 1),
    ("i64", TermKind::Cast(DType::I64), 1),
    ("bool", TermKind::Cast(DType::Bool), 1),
    ("f16", TermKind::Cast(DType::F16), 1),
    ("bf16", TermKind::Cast(DType::Bf16), 1),
    ("u8", TermKind::Cast(DType::U8), 1),
    ("i8", TermKind::Cast(DType::I8), 1),
    ("i16", TermKind::Cast(DType::I16), 1),
    ("u4", TermKind::Cast(DType::U4), 1),
    ("i4", TermKind::Cast(DType::I4), 1),
    ("nibble", TermKind::Binary(BinaryOp::Nibble), 2),
];

pub(super) fn parse(text: &str, allows_let: bool) -> Result<Definition> {
    let tokens = lexer::tokens(text)?;
    Parser {
        tokens,
        next: 0,
        depth: 0,
        dimensions: Vec::new(),
        indices: Vec::new(),
        allows_let,
        open_lets: 0,
    }
    .definition(text)
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    next: usize,
    depth: usize,
    dimensions: Vec<String>,
    /// The indices in scope, which hide dimensions of the same name.
    indices: Vec<String>,
    allows_let: bool,
    /// The number of `let` bodies around the next token.
    open_lets: usize,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &Token<'a> {
        &self.tokens[self.next]
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.peek().text == text;
        self.next += usize::from(found);
        found
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    fn expected(&self, wanted: &str) -> Error {
        let Token { class, text, span, .. } = self.peek();
        match class {
            TokenClass::End => Error::new(span, format!("expected {wanted}, but the source ends")),
            _ => Error::new(span, format!("expected {wanted}, found `{text}`")),
        }
    }

    fn take(&mut self, class: TokenClass, wanted: &str) -> Result<Name> {
        let token = self.peek();
        if token.class != class {
            return Err(self.expected(wanted));
        }
        let name = Name { text: token.text.into(), span: token.span.clone() };
        self.next += 1;
        Ok(name)
    }

    /// The span from `start` to the end of the last token consumed.
    fn span_since(&self, start: usize) -> Span {
        start..self.tokens[self.next - 1].span.end
    }

    /// Parses a comma-separated list between brackets. A trailing comma is allowed.
    fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        item: fn(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let opening = self.peek().span.clone();
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && self.peek().text != close {
                return Err(self.unclosed(&opening, &format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    fn unclosed(&self, opening: &Span, wanted: &str) -> Error {
        self.expected(wanted).label(opening, "this is still open").label(&self.peek().span, "here")
    }

    fn definition(mut self, text: &str) -> Result<Definition> {
        let example = "a source looks like `def twice(X: f32[8]) -> Y { Y[i] = 2 * X[i] }`";
        self.expect("def").map_err(|error| error.help(example))?;
        let name = self.take(TokenClass::Name, "the function's name")?;
        let parameters = self.list(["(", ")"], Self::parameter)?;
        self.expect("->").map_err(|error| error.help("name the outputs, as in `-> Y`"))?;
        let mut outputs = vec![self.take(TokenClass::Name, "an output's name")?];
        while self.eat(",") {
            outputs.push(self.take(TokenClass::Name, "an output's name")?);
        }
        self.expect("{")?;
        let mut statements = Vec::new();
        while !self.eat("}") {
            statements.push(self.statement()?);
        }
        if self.peek().class != TokenClass::End {
            return Err(self.expected("the end of the source").help("a file holds one `def`"));
        }
        if parameters.len().max(statements.len()) > MAX_TENSORS {
            let message = format!("there are more than {MAX_TENSORS} parameters or statements");
            return Err(Error::new(&name.span, message));
        }
        Ok(Definition { text: text.into(), name, parameters, outputs, statements })
    }

    fn parameter(&mut self) -> Result<Parameter> {
        let name = self.take(TokenClass::Name, "a parameter, like `X: f32[8, 8]`")?;
        self.expect(":").map_err(|error| error.help("write `X: f32[8]` or `W: const f32[8]`"))?;
        let constant = self.eat("const");
        let internal = self.allows_let.then_some(DType::ReducedI8);
        let dtype = DType::ALL.into_iter().chain(internal).find(|dtype| self.eat(dtype.name()));
        let dtype = dtype.ok_or_else(|| {
            let names = DType::ALL.map(DType::name).join(", ");
            self.expected("an element type").help(format!("the types are {names}"))
        })?;
        if self.peek().text != "[" {
            return Err(self.expected("a shape").help(format!("a scalar is `{dtype}[]`")));
        }
        let shape = self.list(["[", "]"], Self::dim)?;
        let span = self.span_since(name.span.start);
        Ok(Parameter { name: name.text, dtype, constant, shape, span })
    }

    fn dim(&mut self) -> Result<Dim> {
        if self.peek().class == TokenClass::Name {
            let name = self.take(TokenClass::Name, "a name")?.text;
            self.dimensions.push(name.clone());
            return Ok(Dim::Named(name));
        }
        let Name { text, span } = self.take(TokenClass::Number, "a size or a name")?;
        match text.parse() {
            Ok(size @ 1..) => Ok(Dim::Fixed(size)),
            _ => Err(Error::new(&span, "a size must be a whole number from 1 to 2^48")),
        }
    }

    fn statement(&mut self) -> Result<Statement> {
        let tensor = self.take(TokenClass::Name, "a statement or `}`")?;
        if self.peek().text != "[" {
            let help =
                format!("list the indices, as in `{0}[i, j]`, or write `{0}[]`", tensor.text);
            return Err(self.expected("`[`").help(help));
        }
        let binders = binders(self.list(["[", "]"], Self::term)?)?;
        self.expect("=")?;
        let body = self.with_indices(&binders, Self::term)?;
        if !(self.eat(";") || self.peek().starts_line || self.peek().text == "}") {
            return Err(self.expected("an operator or the end of the statement"));
        }
        Ok(Statement { tensor, binders, body })
    }

    fn with_indices<T>(&mut self, binders: &[Binder], parse: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.indices.len();
        self.indices.extend(binders.iter().map(|binder| binder.name.text.clone()));
        let parsed = parse(self);
        self.indices.truncate(outer);
        parsed
    }

    /// Builds the term that spans from `start` to the last token consumed, and checks its depth.
    fn node(&self, start: usize, kind: TermKind, operands: Vec<Term>) -> Result<Term> {
        let span = self.span_since(start);
        let children = operands.iter().chain(kind.terms());
        let height = 1 + children.map(|term| term.height).max().unwrap_or(0);
        if height > MAX_DEPTH {
            return Err(too_deep(&self.tokens[self.next - 1].span));
        }
        Ok(Term { kind, operands, span, height })
    }

    fn term(&mut self) -> Result<Term> {
        self.climb(Precedence::Or)
    }

    /// Parses a term whose operators bind at least as tightly as `least`. All of the parser's
    /// recursion goes through here, so this is where its depth is limited.
    fn climb(&mut self, least: Precedence) -> Result<Term> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(too_deep(&self.peek().span));
        }
        let start = self.peek().span.start;
        let mut left = self.operand()?;
        let mut compared = false;
        while let Some((kind, precedence)) = infix(self.peek().text)
            && precedence >= least
        {
            let Token { text, span, .. } = self.peek().clone();
            if compared && precedence == Precedence::Comparison {
                let error = Error::new(&span, "comparisons do not chain");
                return Err(error.help("write `a < b && b < c`"));
            }
            compared = precedence == Precedence::Comparison;
            self.next += 1;
            let right = self.climb(precedence.tighter())?;
            let operands = if text.starts_with('>') { [right, left] } else { [left, right] };
            left = self.node(start, kind, operands.into())?;
        }
        if self.peek().text == "??" {
            let error = Error::new(&self.peek().span, "`??` must directly follow a read");
            return Err(error.help("write `X[i - 1] ?? 0`"));
        }
        self.depth -= 1;
        Ok(left)
    }

    fn operand(&mut self) -> Result<Term> {
        let first = self.peek().span.clone();
        if self.eat("(") {
            let inner = self.term()?;
            self.expect(")").map_err(|_| self.unclosed(&first, "`)`"))?;
            return Ok(inner);
        }
        let prefix = [UnaryOp::Neg, UnaryOp::Not].into_iter().find(|op| self.eat(op.symbol()));
        let (kind, operands) = match (prefix, self.peek().class) {
            (None | Some(UnaryOp::Neg), TokenClass::Number) => {
                let digits = self.take(TokenClass::Number, "a number")?.text;
                (
                    TermKind::Number(prefix.map_or("", UnaryOp::symbol).to_owned() + &digits),
                    Vec::new(),
                )
            }
            (Some(op), _) => (TermKind::Unary(op), vec![self.climb(Precedence::Prefix)?]),
            (None, _) => {
                let name = self.take(TokenClass::Name, "a value")?;
                match self.peek().text {
                    "(" if self.allows_let && name.text == "let" => self.let_binding()?,
                    "(" => self.call(name)?,
                    "[" => self.subscripted(name)?,
                    _ => (self.bare_name(name.text), Vec::new()),
                }
            }
        };
        self.node(first.start, kind, operands)
    }

    fn bare_name(&self, name: String) -> TermKind {
        match name.as_str() {
            "inf" | "nan" => TermKind::Number(name),
            "it" if self.open_lets > 0 => TermKind::Bound,
            "true" | "false" => TermKind::Bool(name == "true"),
            _ if self.indices.contains(&name) => TermKind::Index(name),
            "pi" if !self.dimensions.contains(&name) => TermKind::Number(name),
            _ => TermKind::Dimension(name),
        }
    }

    /// Parses the rest of `let(it = VALUE, BODY)`, after the word `let`.
    fn let_binding(&mut self) -> Result<(TermKind, Vec<Term>)> {
        ["(", "it", "="].into_iter().try_for_each(|token| self.expect(token))?;
        let value = self.term()?;
        self.expect(",")?;
        self.open_lets += 1;
        let body = self.term()?;
        self.open_lets -= 1;
        self.expect(")")?;
        Ok((TermKind::Let, vec![value, body]))
    }

    fn call(&mut self, Name { text, span }: Name) -> Result<(TermKind, Vec<Term>)> {
        let Some((_, kind, count)) = FUNCTIONS.iter().find(|(name, ..)| *name == text) else {
            let names = FUNCTIONS.iter().map(|(name, ..)| *name);
            let error = Error::new(&span, format!("there is no function `{text}`"));
            return Err(match (text.as_str(), hints::spelling(&text)) {
                ("sum" | "prod" | "argmax" | "argmin", _) => {
                    error.help(format!("name the indices, as in `{text}[k](..)`"))
                }
                (_, Some(spelling)) => error.help(spelling),
                _ => error
                    .help(format!("the functions are {}", commas(names.clone())))
                    .suggest(&text, names),
            });
        };
        Ok((kind.clone(), self.arguments(&Name { text, span }, *count)?))
    }

    fn arguments(&mut self, function: &Name, count: usize) -> Result<Vec<Term>> {
        let arguments = self.list(["(", ")"], Self::term)?;
        if arguments.len() != count {
            let (name, given) = (&function.text, arguments.len());
            let plural = if count == 1 { "" } else { "s" };
            let message = format!("`{name}` takes {count} argument{plural}, not {given}");
            return Err(Error::new(&self.span_since(function.span.start), message));
        }
        Ok(arguments)
    }

    /// Parses what follows the name in a read, `X[..]`, or in a reduction or lookup, `sum[..](..)`.
    fn subscripted(&mut self, name: Name) -> Result<(TermKind, Vec<Term>)> {
        let items = self.list(["[", "]"], Self::term)?;
        let reduction = REDUCTIONS.into_iter().find(|op| op.symbol() == name.text);
        let extreme = [ReduceOp::Max, ReduceOp::Min]
            .into_iter()
            .find(|op| name.text.strip_prefix("arg") == Some(op.symbol()));
        if self.peek().text != "(" {
            if reduction.or(extreme).is_some()
                && self.peek().class == TokenClass::Name
                && !self.peek().starts_line
            {
                let help = format!("put the term in brackets, as in `{}[k](..)`", name.text);
                return Err(self.expected("`(`").help(help));
            }
            let fill = self.eat("??").then(|| self.climb(Precedence::Prefix)).transpose()?;
            return Ok((TermKind::Read(name, fill.map(Box::new)), items));
        }
        if reduction.or(extreme).is_none() && name.text != "lookup" {
            let error = Error::new(&name.span, format!("there is no reduction `{}`", name.text));
            let known = || "the reductions are sum, prod, max, min, argmax and argmin".into();
            return Err(error.help(hints::spelling(&name.text).unwrap_or_else(known)));
        }
        let mut binders = binders(items)?;
        let count = if name.text == "lookup" { 2 } else { 1 };
        let operands = self.with_indices(&binders, |parser| parser.arguments(&name, count))?;
        match (reduction, extreme) {
            (Some(op), _) => Ok((TermKind::Reduce(op, binders), operands)),
            _ if binders.len() != 1 => {
                Err(Error::new(&name.span, format!("`{}` binds exactly one index", name.text)))
            }
            (_, Some(op)) => Ok((TermKind::Position(op, binders.remove(0).into()), operands)),
            _ => Ok((TermKind::Lookup(binders.remove(0).into()), operands)),
        }
    }
}

fn infix(symbol: &str) -> Option<(TermKind, Precedence)> {
    use BinaryOp::{Add, And, Div, Eq, Le, Lt, Mul, Ne, Or, Sub};
    let op = match symbol {
        "%" => return Some((TermKind::Remainder, Precedence::Product)),
        ">" => Lt,
        ">=" => Le,
        _ => [Add, Sub, Mul, Div, Lt, Le, Eq, Ne, And, Or]
            .into_iter()
            .find(|op| op.symbol() == symbol)?,
    };
    Some((TermKind::Binary(op), op.precedence()?))
}

/// Converts terms like `i` and `i < 8` to binders. They are parsed as terms first, because they
/// look like subscripts until the parser sees what follows the brackets.
fn binders(terms: Vec<Term>) -> Result<Vec<Binder>> {
    let mut earlier = Vec::new();
    let binder = |mut term: Term| {
        let mut extent = None;
        if let TermKind::Binary(BinaryOp::Lt) = term.kind {
            extent = term.operands.pop();
            term = term.operands.remove(0);
        }
        let text = match term.kind {
            TermKind::Index(text) | TermKind::Dimension(text) => text,
            TermKind::Number(text) if text == "pi" => text,
            _ => {
                return Err(Error::new(&term.span, "expected a new index, like `i` or `i < 8`")
                    .help("arithmetic on an index belongs in the subscripts that read with it"));
            }
        };
        extent.iter_mut().for_each(|extent| mark_indices(extent, &earlier));
        earlier.push(text.clone());
        Ok(Binder { name: Name { text, span: term.span }, extent })
    };
    terms.into_iter().map(binder).collect()
}

/// Makes indices of the names in an extent that earlier binders of its list have bound.
fn mark_indices(term: &mut Term, bound: &[String]) {
    match &term.kind {
        TermKind::Dimension(name) if bound.contains(name) => {
            term.kind = TermKind::Index(name.clone())
        }
        _ => term.operands.iter_mut().for_each(|operand| mark_indices(operand, bound)),
    }
}

fn too_deep(span: &Span) -> Error {
    Error::new(span, format!("this expression is nested more than {MAX_DEPTH} deep"))
        .help("split it into several statements")
}
