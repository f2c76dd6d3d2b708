//! Parses an einsum equation and checks it against its operands' shapes, by NumPy's rules.

use std::fmt;

use crate::{Axis, Size, sizes};

/// An error says what is wrong with the equation.
type Result<T> = std::result::Result<T, String>;

type Equal<'a> = dyn Fn(Size, Size) -> bool + 'a;

/// An equation that fits the shapes of its operands.
pub struct Einsum {
    /// The equation's indices, in order of first appearance. The other fields hold positions in
    /// this list.
    pub indices: Vec<Axis>,
    /// The index of each axis of each operand, or `None` for an axis of size 1 that is broadcast.
    pub operands: Vec<Vec<Option<usize>>>,
    /// The index of each axis of the output.
    pub output: Vec<usize>,
}

/// The name of an axis in the equation. Labels sort in the order of an implicit output's axes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum AxisLabel {
    /// One of the axes that `...` stands for, counted back from their end: -1 is the last.
    Batch(isize),
    Letter(char),
}

impl fmt::Display for AxisLabel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Batch(position) => write!(f, "axis {position} of `...`"),
            Self::Letter(letter) => write!(f, "`{letter}`"),
        }
    }
}

/// The subscripts of one operand, or of the output.
struct Subscripts {
    letters: Vec<char>,
    /// How many letters come before `...`, if it is there.
    ellipsis: Option<usize>,
}

impl Subscripts {
    fn parse(text: &str) -> Result<Self> {
        let (before, after) = text.split_once("...").map_or((text, None), |(a, b)| (a, Some(b)));
        let letters: Vec<char> = before.chars().chain(after.unwrap_or_default().chars()).collect();
        match letters.iter().find(|letter| !letter.is_ascii_alphabetic()) {
            Some('.') => Err("dots must come as one `...`".into()),
            Some(other) => Err(format!("{other:?} is not a letter from a to z")),
            None => Ok(Self { letters, ellipsis: after.map(|_| before.len()) }),
        }
    }

    /// Returns the label of each axis, given that `...` stands for `batch` axes.
    fn labels(&self, batch: usize) -> Vec<AxisLabel> {
        let mut labels: Vec<_> =
            self.letters.iter().map(|&letter| AxisLabel::Letter(letter)).collect();
        if let Some(at) = self.ellipsis {
            labels.splice(at..at, (-(batch as isize)..0).map(AxisLabel::Batch));
        }
        labels
    }
}

impl Einsum {
    pub fn parse(equation: &str, shapes: &[&[i64]]) -> Result<Self> {
        let shapes: Vec<_> = shapes.iter().map(|shape| sizes(shape)).collect();
        Self::parse_open(equation, &Vec::from_iter(shapes.iter().map(Vec::as_slice)), &|a, b| {
            a == b
        })
    }

    /// Like [`Self::parse`], for shapes that may be open. `equal` decides whether two sizes are
    /// equal.
    pub fn parse_open(equation: &str, shapes: &[&[Size]], equal: &Equal) -> Result<Self> {
        let equation: String = equation.split_whitespace().collect();
        let (left, right) =
            equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
        let (terms, given) = (left.split(',').count(), shapes.len());
        if terms != given {
            let why = format!("the numbers of operands ({terms}) and of shapes ({given}) differ");
            return Err(why);
        }
        let (mut operands, mut extents) = (Vec::new(), Vec::new());
        for (number, (text, shape)) in left.split(',').zip(shapes).enumerate() {
            let labels = operand_labels(text, shape, &mut extents, equal);
            operands.push(labels.map_err(|error| format!("operand {number}: {error}"))?);
        }
        let output =
            output_labels(right, &operands).map_err(|error| format!("the output: {error}"))?;

        let find = |label| extents.iter().position(|&(known, _)| known == label);
        let subscripts = |(labels, shape): (&Vec<AxisLabel>, &&[Size])| {
            let fills = |size: Size, extent| size == extent || size != 1 && equal(size, extent);
            let subscript = |(&label, &size)| find(label).filter(|&at| fills(size, extents[at].1));
            labels.iter().zip(*shape).map(subscript).collect()
        };
        let index = |&(label, extent): &(AxisLabel, Size)| match label {
            AxisLabel::Batch(position) => Axis::new(format!("batch{}", -position), extent),
            AxisLabel::Letter(letter) => Axis::new(letter, extent),
        };
        Ok(Self {
            indices: extents.iter().map(index).collect(),
            operands: operands.iter().zip(shapes).map(subscripts).collect(),
            output: output.into_iter().filter_map(find).collect(),
        })
    }
}

/// Returns an operand's labels and merges their sizes into `extents`. A size of 1 broadcasts.
fn operand_labels(
    text: &str,
    shape: &[Size],
    extents: &mut Vec<(AxisLabel, Size)>,
    equal: &Equal,
) -> Result<Vec<AxisLabel>> {
    let subscripts = Subscripts::parse(text)?;
    let labels = subscripts.labels(shape.len().saturating_sub(subscripts.letters.len()));
    if labels.len() != shape.len() {
        return Err(format!("`{text}` does not fit the shape {shape:?}"));
    }
    for (axis, (&label, &size)) in labels.iter().zip(shape).enumerate() {
        let first = labels.iter().position(|&other| other == label).unwrap_or(axis);
        if !equal(shape[first], size) {
            let why = format!("the diagonal {label} has sides of {} and {size}", shape[first]);
            return Err(why);
        }
        match extents.iter_mut().find(|(other, _)| *other == label) {
            None => extents.push((label, size)),
            Some((_, extent)) if *extent == 1 => *extent = size,
            Some((_, extent)) if size == 1 || equal(*extent, size) || equal(size, 1.into()) => {}
            Some((_, extent)) if equal(*extent, 1.into()) => *extent = size,
            Some((_, extent)) => {
                let why =
                    format!("{label} has the size {size}, but {extent} in an earlier operand");
                return Err(why);
            }
        }
    }
    Ok(labels)
}

/// Returns the output's labels: those in `text`, which follows `->`. Without `->` they are the axes
/// of `...` and then the letters that appear only once.
fn output_labels(text: Option<&str>, operands: &[Vec<AxisLabel>]) -> Result<Vec<AxisLabel>> {
    let all = operands.concat();
    let count =
        |labels: &[AxisLabel], label| labels.iter().filter(|&&other| other == label).count();
    let mut batch: Vec<_> =
        all.iter().filter(|label| matches!(label, AxisLabel::Batch(_))).collect();
    batch.sort_unstable();
    batch.dedup();
    let Some(text) = text else {
        let unrepeated = all.iter().filter(|&&label| count(&all, label) == 1);
        let mut labels: Vec<_> = unrepeated.chain(batch).copied().collect();
        labels.sort_unstable();
        labels.dedup();
        return Ok(labels);
    };
    let subscripts = Subscripts::parse(text)?;
    if subscripts.ellipsis.is_none() && !batch.is_empty() {
        return Err("it needs `...`, which stands for some of the operands' axes".into());
    }
    let labels = subscripts.labels(batch.len());
    for &label in &labels {
        if !all.contains(&label) {
            return Err(format!("{label} is in no operand"));
        }
        if count(&labels, label) > 1 {
            return Err(format!("{label} appears twice"));
        }
    }
    Ok(labels)
}
