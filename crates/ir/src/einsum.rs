//! Einsum equations, by NumPy's rules.

use std::fmt;

use crate::Axis;

/// An error says what is wrong with the equation.
type Result<T> = std::result::Result<T, String>;

/// An equation that fits the shapes of its operands.
pub struct Einsum {
    /// In the order in which they first appear. The other fields hold positions in this list.
    pub indices: Vec<Axis>,
    /// For each axis of each operand; `None` for one of size 1 that is broadcast.
    pub operands: Vec<Vec<Option<usize>>>,
    pub output: Vec<usize>,
}

/// What names an axis. The order is that of an implicit output.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of the axes that `...` stands for, counted back from their end: -1 is the last.
    Batch(isize),
    Letter(char),
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Batch(position) => write!(f, "axis {position} of `...`"),
            Self::Letter(letter) => write!(f, "`{letter}`"),
        }
    }
}

/// The subscripts of one operand, or of the output.
struct Term {
    letters: Vec<char>,
    /// How many letters come before `...`, if it is there.
    ellipsis: Option<usize>,
}

impl Term {
    fn parse(text: &str) -> Result<Self> {
        let (before, after) = text.split_once("...").map_or((text, None), |(a, b)| (a, Some(b)));
        let letters: Vec<char> = before.chars().chain(after.unwrap_or_default().chars()).collect();
        match letters.iter().find(|letter| !letter.is_ascii_alphabetic()) {
            Some('.') => Err("dots must come as one `...`".into()),
            Some(other) => Err(format!("{other:?} is not a letter from a to z")),
            None => Ok(Self { letters, ellipsis: after.map(|_| before.len()) }),
        }
    }

    /// Its labels, if `...` stands for `batch` axes.
    fn labels(&self, batch: usize) -> Vec<Label> {
        let mut labels: Vec<_> = self.letters.iter().map(|&letter| Label::Letter(letter)).collect();
        if let Some(at) = self.ellipsis {
            labels.splice(at..at, (-(batch as isize)..0).map(Label::Batch));
        }
        labels
    }
}

impl Einsum {
    pub fn parse(equation: &str, shapes: &[&[i64]]) -> Result<Self> {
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
            let labels = operand(text, shape, &mut extents);
            operands.push(labels.map_err(|error| format!("operand {number}: {error}"))?);
        }
        let output = output(right, &operands).map_err(|error| format!("the output: {error}"))?;

        let find = |label| extents.iter().position(|own| own.0 == label);
        let subscripts = |(labels, shape): (&Vec<Label>, &&[i64])| {
            let subscript = |(&label, &size)| find(label).filter(|&at| extents[at].1 == size);
            labels.iter().zip(*shape).map(subscript).collect()
        };
        let index = |&(label, extent): &(Label, i64)| match label {
            Label::Batch(position) => Axis { name: format!("batch{}", -position), extent },
            Label::Letter(letter) => Axis { name: letter.into(), extent },
        };
        Ok(Self {
            indices: extents.iter().map(index).collect(),
            operands: operands.iter().zip(shapes).map(subscripts).collect(),
            output: output.into_iter().filter_map(find).collect(),
        })
    }
}

/// An operand's labels. Their sizes join `extents`, where a size of 1 broadcasts.
fn operand(text: &str, shape: &[i64], extents: &mut Vec<(Label, i64)>) -> Result<Vec<Label>> {
    let term = Term::parse(text)?;
    let labels = term.labels(shape.len().saturating_sub(term.letters.len()));
    if labels.len() != shape.len() {
        return Err(format!("`{text}` does not fit the shape {shape:?}"));
    }
    for (axis, (&label, &size)) in labels.iter().zip(shape).enumerate() {
        let first = labels.iter().position(|&own| own == label).unwrap_or(axis);
        if shape[first] != size {
            let why = format!("the diagonal {label} has sides of {} and {size}", shape[first]);
            return Err(why);
        }
        match extents.iter_mut().find(|(own, _)| *own == label) {
            None => extents.push((label, size)),
            Some((_, extent @ 1)) => *extent = size,
            Some((_, extent)) if *extent == size || size == 1 => {}
            Some((_, extent)) => {
                let why =
                    format!("{label} has the size {size}, but {extent} in an earlier operand");
                return Err(why);
            }
        }
    }
    Ok(labels)
}

/// The labels after `->`; without one, those of `...` and then the letters that appear once.
fn output(text: Option<&str>, operands: &[Vec<Label>]) -> Result<Vec<Label>> {
    let all = operands.concat();
    let count = |labels: &[Label], label| labels.iter().filter(|&&own| own == label).count();
    let mut batch: Vec<_> = all.iter().filter(|label| matches!(label, Label::Batch(_))).collect();
    batch.sort_unstable();
    batch.dedup();
    let Some(text) = text else {
        let lone = all.iter().filter(|&&label| count(&all, label) == 1);
        let mut labels: Vec<_> = lone.chain(batch).copied().collect();
        labels.sort_unstable();
        labels.dedup();
        return Ok(labels);
    };
    let term = Term::parse(text)?;
    if term.ellipsis.is_none() && !batch.is_empty() {
        return Err("it needs `...`, which stands for some of the operands' axes".into());
    }
    let labels = term.labels(batch.len());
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
