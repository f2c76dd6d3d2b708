//! A schedule as data, and its text form.

use std::fmt;
use std::str::FromStr;

use tunesmith_ir::outline::LoopKind;
use tunesmith_ir::{DType, Isa, Layout, Numerics, Task};

use crate::Error;
use crate::gpu_stage::dot_terms;

/// Steps that are applied in order to a task's expression. An empty schedule gives plain loops.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Schedule {
    pub steps: Vec<Step>,
}

/// A primitive, applied to the stage that defines a tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub stage: String,
    pub primitive: Primitive,
}

/// A transformation of one stage. It refers to loops and tensors by name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Primitive {
    /// Replaces loop `i` by `i.0`, `i.1` and so on. The numbers are the extents of all but `i.0`.
    Split(String, Vec<i64>),
    /// Like `Split`, but `i.0` runs a multiple of the first number of times, and `i.1` as few times
    /// as will then do. Its extent in the list is the most that it may have.
    SplitEvenly(String, i64, Vec<i64>),
    /// Replaces loops `i` and `j` by one, `i*j`.
    Fuse(Vec<String>),
    /// Puts the named loops in this order. The other loops keep their positions.
    Reorder(Vec<String>),
    /// Makes a loop over outputs run from its end.
    Reverse(String),
    /// Sets how the named loops run: in parallel, unrolled, vectorized and so on.
    Mark(LoopKind, Vec<String>),
    /// Makes the stage read a copy of tensor `X`, named `X.packed`.
    Pack(String),
    /// Sets a tensor's layout. An argument or output `X` gets a conversion named `X.converted`.
    Layout(Layout),
    /// Stores an intermediate tensor in another type, which must hold its values.
    Storage(DType),
    /// Computes the stage inside a consumer, at the named loop or else before its outermost one.
    /// Only the region that is read there is computed.
    ComputeAt(String, Option<String>),
    /// During each iteration of the loop, fetches the part of the tensor that the next one reads.
    /// The loop is the stage's own, or that of a stage that it is computed inside.
    Prefetch(String, Option<String>, String),
    /// Stores the stage's vectors past the caches, on a processor that can.
    Stream,
    /// Substitutes the stage's expression into its readers.
    Inline,
    /// Winograd's algorithm, with output tiles of this height and width.
    Winograd([i64; 2]),
    /// The same for integers, where it is exact.
    IntegerWinograd([i64; 2]),
    /// Cuts this reduction axis into parts of the given length, which a new stage reduces first.
    SplitReduction(String, i64),
    /// Like `SplitReduction`, together with the reductions that need this one's result. Each part
    /// carries a value for all of them, so their terms take one pass.
    Online(Merge, String, i64),
    /// Makes the reduction read a copy of the tensor that has an element for each term.
    Im2col(String),
    /// Multiplies these two factors of the term in a stage of their own.
    Factor([String; 2]),
    /// Skips the terms that a test on a remainder makes zero.
    Phases,
    /// Skips the terms that a comparison of indices rules out.
    Triangle,
    /// Lets each term of the reduction update the one output that it counts for.
    Scatter,
    /// Computes a recurrence along two axes one diagonal at a time.
    Wavefront,
    /// Cuts this axis of a recurrence into bands of the first length, each of which takes the second
    /// number of steps in a round, and is a round behind the band that it reads.
    Stagger(String, [i64; 2]),
    /// Keeps only the steps of a recurrence that are still to be read.
    Fold,
    /// Strassen's algorithm, with this number of levels.
    Strassen(i64),
    /// In each iteration of the loop, a GPU's block fetches what it reads of these tensors into
    /// shared memory.
    Share(String, Vec<String>),
    /// Gives each shared tile this number of buffers, so that fetches overlap with computation.
    Pipeline(i64),
}

/// How the values that the parts of a reduction carry are merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Merge {
    /// A maximum, with sums that are weighted by exponentials relative to it.
    Softmax,
    /// A mean, with the squared distances from it.
    Variance,
    /// An extreme, with where it lies.
    Position,
}

impl Merge {
    pub const ALL: [Self; 3] = [Self::Softmax, Self::Variance, Self::Position];

    fn word(self) -> &'static str {
        match self {
            Self::Softmax => "softmax",
            Self::Variance => "variance",
            Self::Position => "position",
        }
    }

    pub(crate) fn example(self) -> &'static str {
        match self {
            Self::Softmax => "`sum[j](exp(X[j] - M[]) * V[j])`, where M is the maximum of X",
            Self::Variance => "`sum[j]((X[j] - M[]) * (X[j] - M[]))`, where M is the mean of X",
            Self::Position => "`min[j](select(X[j] == M[], i32(j), 2147483647))`",
        }
    }

    pub(crate) fn numerics(self) -> Numerics {
        if self == Self::Position { Numerics::Exact } else { Numerics::Guarded }
    }
}

const MARKS: [(&str, LoopKind); 9] = [
    ("parallel", LoopKind::Parallel),
    ("unroll", LoopKind::Unrolled),
    ("interleave", LoopKind::Interleaved),
    ("vectorize", LoopKind::Vector),
    ("dot", LoopKind::Dot),
    ("matrix", LoopKind::Matrix),
    ("block", LoopKind::Block),
    ("thread", LoopKind::Thread),
    ("virtual", LoopKind::Virtual),
];

impl Schedule {
    /// Whether the schedule adds up the same terms as the expression, in any order.
    pub fn is_exact(&self) -> bool {
        self.steps.iter().all(|step| step.primitive.numerics() == Numerics::Exact)
    }

    /// Whether the task's numerics allow all of the schedule's algorithms.
    pub fn is_allowed(&self, task: &Task, isa: Isa) -> bool {
        self.steps.iter().all(|step| match step.primitive {
            Primitive::Mark(LoopKind::Dot, _) if let Isa::Gpu(gpu) = isa => {
                let mut stages = task.func.stages.iter();
                stages.any(|stage| dot_terms(&task.func, &stage.body, gpu).is_some())
            }
            ref primitive => primitive.numerics() <= task.func.numerics,
        })
    }
}

impl Primitive {
    /// The strictest numerics that allow this primitive.
    fn numerics(&self) -> Numerics {
        match self {
            Self::Winograd(_) | Self::Factor(_) => Numerics::Guarded,
            Self::Online(merge, ..) => merge.numerics(),
            Self::Strassen(_) => Numerics::Loose,
            _ => Numerics::Exact,
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: ", self.stage)?;
        match &self.primitive {
            Primitive::Split(name, extents) => {
                write!(f, "split {name}")?;
                extents.iter().try_for_each(|extent| write!(f, " {extent}"))
            }
            Primitive::SplitEvenly(name, multiple, extents) => {
                write!(f, "split_evenly {name} {multiple}")?;
                extents.iter().try_for_each(|extent| write!(f, " {extent}"))
            }
            Primitive::Fuse(names) => write!(f, "fuse {}", names.join(" ")),
            Primitive::Reorder(names) => write!(f, "reorder {}", names.join(" ")),
            Primitive::Mark(kind, names) => {
                let word = MARKS
                    .iter()
                    .find(|(_, marked)| marked == kind)
                    .map_or("serial", |(word, _)| word);
                write!(f, "{word} {}", names.join(" "))
            }
            Primitive::Pack(tensor) => write!(f, "pack {tensor}"),
            Primitive::Layout(layout) => write!(f, "layout {layout}"),
            Primitive::Storage(dtype) => write!(f, "storage {dtype}"),
            Primitive::ComputeAt(consumer, None) => write!(f, "compute_at {consumer}"),
            Primitive::ComputeAt(consumer, Some(name)) => write!(f, "compute_at {consumer} {name}"),
            Primitive::Prefetch(tensor, None, name) => write!(f, "prefetch {tensor} {name}"),
            Primitive::Prefetch(tensor, Some(consumer), name) => {
                write!(f, "prefetch {tensor} {consumer} {name}")
            }
            Primitive::Share(name, tensors) => write!(f, "share {name} {}", tensors.join(" ")),
            Primitive::Pipeline(buffers) => write!(f, "pipeline {buffers}"),
            Primitive::Stream => write!(f, "stream"),
            Primitive::Inline => write!(f, "inline"),
            Primitive::SplitReduction(name, terms) => write!(f, "split_reduction {name} {terms}"),
            Primitive::Online(merge, name, terms) => {
                write!(f, "online {} {name} {terms}", merge.word())
            }
            Primitive::Im2col(tensor) => write!(f, "im2col {tensor}"),
            Primitive::Factor([first, second]) => write!(f, "factor {first} {second}"),
            Primitive::Phases => write!(f, "phases"),
            Primitive::Reverse(name) => write!(f, "reverse {name}"),
            Primitive::Triangle => write!(f, "triangle"),
            Primitive::Scatter => write!(f, "scatter"),
            Primitive::Wavefront => write!(f, "wavefront"),
            Primitive::Stagger(name, [width, steps]) => write!(f, "stagger {name} {width} {steps}"),
            Primitive::Fold => write!(f, "fold"),
            Primitive::Strassen(levels) => write!(f, "strassen {levels}"),
            Primitive::IntegerWinograd([height, width]) => {
                write!(f, "integer_winograd {height} {width}")
            }
            Primitive::Winograd([height, width]) => write!(f, "winograd {height} {width}"),
        }
    }
}

impl FromStr for Schedule {
    type Err = Error;

    /// Parses one step from each line. `#` starts a comment.
    fn from_str(text: &str) -> Result<Self, Error> {
        let mut steps = Vec::new();
        for (line, text) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let text = text.split('#').next().unwrap_or_default().trim();
            if !text.is_empty() {
                steps.push(parse_step(text).map_err(|why| Error::Syntax { line, why })?);
            }
        }
        Ok(Self { steps })
    }
}

fn parse_step(text: &str) -> Result<Step, String> {
    let (stage, rest) = text.split_once(':').ok_or("expected `STAGE: PRIMITIVE ...`")?;
    let words: Vec<&str> = rest.split_whitespace().collect();
    let (&word, operands) = words.split_first().ok_or("expected a primitive after the colon")?;
    let number = |word: &&str| word.parse().map_err(|_| format!("`{word}` is not a whole number"));
    let names = || operands.iter().map(|&name| name.to_owned()).collect();
    let mark = MARKS.iter().find(|(spelling, _)| *spelling == word);
    let primitive = match (word, operands, mark) {
        ("split", [name, extents @ ..], _) if !extents.is_empty() => {
            Primitive::Split((*name).into(), extents.iter().map(number).collect::<Result<_, _>>()?)
        }
        ("split_evenly", [name, multiple, extents @ ..], _) if !extents.is_empty() => {
            let extents = extents.iter().map(number).collect::<Result<_, _>>()?;
            Primitive::SplitEvenly((*name).into(), number(multiple)?, extents)
        }
        ("fuse", [_, _, ..], _) => Primitive::Fuse(names()),
        ("reorder", [_, ..], _) => Primitive::Reorder(names()),
        (_, [_, ..], Some(&(_, kind))) => Primitive::Mark(kind, names()),
        ("pack", &[tensor], _) => Primitive::Pack(tensor.into()),
        ("layout", ..) => Primitive::Layout(operands.join(" ").parse()?),
        ("storage", &[name], _) => {
            let dtype = DType::ALL.into_iter().find(|dtype| dtype.name() == name);
            Primitive::Storage(dtype.ok_or_else(|| usage(word))?)
        }
        ("compute_at", &[consumer], _) => Primitive::ComputeAt(consumer.into(), None),
        ("compute_at", &[consumer, name], _) => {
            Primitive::ComputeAt(consumer.into(), Some(name.into()))
        }
        ("prefetch", &[tensor, name], _) => Primitive::Prefetch(tensor.into(), None, name.into()),
        ("prefetch", &[tensor, consumer, name], _) => {
            Primitive::Prefetch(tensor.into(), Some(consumer.into()), name.into())
        }
        ("share", &[name, _, ..], _) => Primitive::Share(
            name.into(),
            operands[1..].iter().map(|&tensor| tensor.into()).collect(),
        ),
        ("pipeline", [buffers], _) => Primitive::Pipeline(number(buffers)?),
        ("stream", [], _) => Primitive::Stream,
        ("inline", [], _) => Primitive::Inline,
        ("split_reduction", [name, terms], _) => {
            Primitive::SplitReduction((*name).into(), number(terms)?)
        }
        ("online", [merge, name, terms], _) => {
            let merge = Merge::ALL.into_iter().find(|each| each.word() == *merge);
            Primitive::Online(merge.ok_or_else(|| usage(word))?, (*name).into(), number(terms)?)
        }
        ("im2col", &[tensor], _) => Primitive::Im2col(tensor.into()),
        ("factor", &[first, second], _) => Primitive::Factor([first.into(), second.into()]),
        ("phases", [], _) => Primitive::Phases,
        ("reverse", &[name], _) => Primitive::Reverse(name.into()),
        ("triangle", [], _) => Primitive::Triangle,
        ("scatter", [], _) => Primitive::Scatter,
        ("wavefront", [], _) => Primitive::Wavefront,
        ("stagger", [name, width, steps], _) => {
            Primitive::Stagger((*name).into(), [number(width)?, number(steps)?])
        }
        ("fold", [], _) => Primitive::Fold,
        ("strassen", [levels], _) => Primitive::Strassen(number(levels)?),
        ("integer_winograd", [height, width], _) => {
            Primitive::IntegerWinograd([number(height)?, number(width)?])
        }
        ("winograd", [height, width], _) => Primitive::Winograd([number(height)?, number(width)?]),
        _ => return Err(usage(word)),
    };
    Ok(Step { stage: stage.trim().to_owned(), primitive })
}

fn usage(word: &str) -> String {
    let operands = match word {
        "split" => "a loop and the extents of its inner parts",
        "split_evenly" => "a loop, a multiple, and the most that its inner parts may run",
        "fuse" => "two or more loops",
        "reorder" | "parallel" | "unroll" | "interleave" | "vectorize" | "dot" | "block"
        | "thread" | "virtual" => "one or more loops",
        "share" => "a loop and one or more tensors",
        "pipeline" => "a number of buffers",
        "pack" | "im2col" => "a tensor",
        "split_reduction" => "an axis of the reduction and the terms in a part",
        "online" => "`softmax`, `variance` or `position`, an axis, and the terms in a part",
        "storage" => "an element type",
        "factor" => "two tensors",
        "strassen" => "a number of levels",
        "compute_at" => "a stage, and perhaps one of its loops",
        "prefetch" => "a tensor, perhaps an enclosing stage, and a loop",
        "reverse" => "a loop",
        "stagger" => "an axis, the width of a band, and the steps in a round",
        "inline" | "phases" | "stream" | "triangle" | "scatter" | "wavefront" | "fold" => {
            "nothing more"
        }
        "winograd" | "integer_winograd" => "a tile's height and width",
        _ => return format!("there is no primitive `{word}`"),
    };
    format!("`{word}` takes {operands}")
}
