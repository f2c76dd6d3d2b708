//! Prints a [`Func`] in the `.te` language. [`language::parse`](crate::language::parse) reads the
//! text back, unless it has a table.

use std::fmt;

use crate::verify::is_name_char;
use crate::{
    BinaryOp, DType, Expr, Func, HalfFloat, Index, Read, ReduceOp, Role, Scalar, Stage, UnaryOp,
    Var,
};

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Precedence {
    Or,
    And,
    Comparison,
    Sum,
    Product,
    Prefix,
}

impl Precedence {
    pub(crate) fn tighter(self) -> Self {
        match self {
            Self::Or => Self::And,
            Self::And => Self::Comparison,
            Self::Comparison => Self::Sum,
            Self::Sum => Self::Product,
            Self::Product | Self::Prefix => Self::Prefix,
        }
    }
}

impl UnaryOp {
    /// The operator or function, as the language spells it.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Neg => "-",
            Self::Abs => "abs",
            Self::Not => "!",
            Self::Sqrt => "sqrt",
            Self::Exp => "exp",
            Self::Log => "log",
            Self::Tanh => "tanh",
            Self::Sigmoid => "sigmoid",
            Self::Erf => "erf",
            Self::Floor => "floor",
            Self::Round => "round",
            Self::Sin => "sin",
            Self::Cos => "cos",
            Self::Asin => "asin",
            Self::Acos => "acos",
            Self::Log1p => "log1p",
            Self::Expm1 => "expm1",
            Self::RoundTo(HalfFloat::F16) => "round_f16",
            Self::RoundTo(HalfFloat::Bf16) => "round_bf16",
        }
    }
}

impl BinaryOp {
    /// The operator or function, as the language spells it.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::Max => "max",
            Self::Min => "min",
            Self::Pow => "pow",
            Self::Atan2 => "atan2",
            Self::Quotient => "quotient",
            Self::Nibble => "nibble",
            Self::Lt => "<",
            Self::Le => "<=",
            Self::Eq => "==",
            Self::Ne => "!=",
            Self::And => "&&",
            Self::Or => "||",
        }
    }

    /// The operator's precedence, or `None` if it is written as a function.
    pub(crate) fn precedence(self) -> Option<Precedence> {
        match self {
            Self::Or => Some(Precedence::Or),
            Self::And => Some(Precedence::And),
            Self::Lt | Self::Le | Self::Eq | Self::Ne => Some(Precedence::Comparison),
            Self::Add | Self::Sub => Some(Precedence::Sum),
            Self::Mul | Self::Div => Some(Precedence::Product),
            Self::Max | Self::Min | Self::Pow | Self::Atan2 | Self::Quotient | Self::Nibble => None,
        }
    }
}

impl ReduceOp {
    /// The reduction, as the language spells it.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Prod => "prod",
            Self::Max => "max",
            Self::Min => "min",
        }
    }
}

pub(crate) fn commas(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Func {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut name = self.name.replace(|c| !is_name_char(c), "_");
        if !name.starts_with(|c: char| !c.is_ascii_digit()) {
            name.insert(0, '_');
        }
        let parameters = self.arguments().map(|id| self.tensor(id)).map(|tensor| {
            let constant = if tensor.role == Role::Constant { "const " } else { "" };
            format!("{}: {constant}{}{:?}", tensor.name, tensor.dtype, tensor.shape)
        });
        let outputs = self.outputs.iter().map(|&id| &self.tensor(id).name);
        writeln!(f, "def {name}({}) -> {} {{", commas(parameters), commas(outputs))?;
        for stage in &self.stages {
            let (output, printer) = (self.tensor(stage.output), Printer { func: self, stage });
            let axes = printer.binders((0..output.shape.len()).map(Var));
            let mut body = printer.unbracketed(&stage.body);
            if stage.body.storage(&self.tensors) != output.dtype {
                body = format!("{}({body})", output.dtype);
            }
            writeln!(f, "    {}[{axes}] = {body}", output.name)?;
        }
        writeln!(f, "}}")
    }
}

struct Printer<'a> {
    func: &'a Func,
    stage: &'a Stage,
}

impl Printer<'_> {
    fn binders(&self, vars: impl IntoIterator<Item = Var>) -> String {
        let axes = vars.into_iter().map(|var| &self.stage.axes[var.0]);
        commas(axes.map(|axis| format!("{} < {}", axis.name, axis.extent)))
    }

    fn index(&self, index: &Index) -> String {
        index.render(&|var| self.stage.name_of(var))
    }

    fn read(&self, read: &Read, subscript: impl Fn(&Index) -> String) -> String {
        let name = &self.func.tensor(read.tensor).name;
        let fill = read.fill.map(|fill| format!(" ?? {fill}")).unwrap_or_default();
        format!("{name}[{}]{fill}", commas(read.subscripts.iter().map(subscript)))
    }

    fn unbracketed(&self, expr: &Expr) -> String {
        self.expr(expr, Precedence::Or)
    }

    /// The expression, in brackets if it binds less tightly than `least`.
    fn expr(&self, expr: &Expr, least: Precedence) -> String {
        let bracketed =
            |text: String, level| if level < least { format!("({text})") } else { text };
        match expr {
            Expr::Const(value @ (Scalar::F32(_) | Scalar::Bool(_))) => value.to_string(),
            Expr::Const(value) => format!("{}({value})", value.dtype()),
            Expr::Index(index) => match (index.as_constant(), index.as_var()) {
                (Some(value), _) => format!("i64({value})"),
                (_, Some(_)) => self.index(index),
                _ => bracketed(self.index(index), Precedence::Sum),
            },
            Expr::Read(read) => self.read(read, |index| self.index(index)),
            Expr::Table(entries, index) => {
                format!("{{{}}}[{}]", commas(entries.iter()), self.index(index))
            }
            Expr::Unary(op @ (UnaryOp::Neg | UnaryOp::Not), operand) => {
                format!("{}{}", op.symbol(), self.expr(operand, Precedence::Prefix))
            }
            Expr::Unary(op, operand) => format!("{}({})", op.symbol(), self.unbracketed(operand)),
            Expr::Binary(op, a, b) => match op.precedence() {
                Some(precedence) => {
                    let left = if op.is_comparison() { precedence.tighter() } else { precedence };
                    let (a, b) =
                        (self.operand(a, b, left), self.operand(b, a, precedence.tighter()));
                    bracketed(format!("{a} {} {b}", op.symbol()), precedence)
                }
                None => {
                    let any = Precedence::Or;
                    let (a, b) = (self.operand(a, b, any), self.operand(b, a, any));
                    format!("{}({a}, {b})", op.symbol())
                }
            },
            Expr::Select(..) => {
                format!("select({})", commas(expr.children().map(|child| self.unbracketed(child))))
            }
            // Bare literals would be read back as `f64`.
            Expr::Cast(DType::F64, operand)
                if operand.dtype(&self.func.tensors) == DType::F32
                    && !matches!(**operand, Expr::Read(_) | Expr::Cast(..)) =>
            {
                format!("f64(f32({}))", self.unbracketed(operand))
            }
            Expr::Cast(dtype, operand) => format!("{dtype}({})", self.unbracketed(operand)),
            Expr::Reduce(op, vars, term) => {
                let binders = self.binders(vars.iter().copied());
                format!("{}[{binders}]({})", op.symbol(), self.unbracketed(term))
            }
            Expr::Let(value, body) => {
                format!("let(it = {}, {})", self.unbracketed(value), self.unbracketed(body))
            }
            Expr::Bound(_) => "it".into(),
            Expr::Lookup(var, position, body) => self.lookup(*var, position, body),
        }
    }

    /// Prints one operand of a binary operator. A literal needs no cast if `other` gives the type.
    fn operand(&self, expr: &Expr, other: &Expr, least: Precedence) -> String {
        match expr {
            Expr::Const(value) if !matches!(other, Expr::Const(_)) => value.to_string(),
            _ => self.expr(expr, least),
        }
    }

    fn lookup(&self, var: Var, position: &Expr, body: &Expr) -> String {
        let shown = self.unbracketed(position);
        match (position, body) {
            (Expr::Read(_), Expr::Read(read)) if self.is_whole_subscript(var, read) => self.read(
                read,
                |index| {
                    if index.uses(var) { shown.clone() } else { self.index(index) }
                },
            ),
            _ => format!("lookup[{}]({shown}, {})", self.binders([var]), self.unbracketed(body)),
        }
    }

    /// Whether `var` is the whole subscript of one axis with the same extent, and has no other use,
    /// so that the lookup can be printed as `X[I[i]]`.
    fn is_whole_subscript(&self, var: Var, read: &Read) -> bool {
        let axes = read.subscripts.iter().zip(&self.func.tensor(read.tensor).shape);
        let uses = axes.filter(|(subscript, _)| subscript.uses(var));
        read.fill.is_none() && uses.eq([(&var.into(), &self.stage.axes[var.0].extent)])
    }
}
