//! Einsum equations, by NumPy's rules, as formulas.
//!
//! ```text
//! bij,bjk->bik    =>    Y[b, i, k] = sum[j](X0[b, i, j] * X1[b, j, k])
//! ```

use std::fmt;

use crate::formula::{Formula, Index, Value, sum};
use crate::{DType, Error, Model, Result};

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
            Some('.') => Err(Error::refused("dots must come as one `...`")),
            Some(other) => Err(Error::refused(format!("{other:?} is not a letter from a to z"))),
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

pub(crate) fn model(equation: &str, shapes: &[&[i64]]) -> Result<Model> {
    let equation: String = equation.split_whitespace().collect();
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
    let (terms, given) = (left.split(',').count(), shapes.len());
    if terms != given {
        let why = format!("the numbers of operands ({terms}) and of shapes ({given}) differ");
        return Err(Error::refused(why));
    }
    let (mut operands, mut extents) = (Vec::new(), Vec::new());
    for (number, (text, shape)) in left.split(',').zip(shapes).enumerate() {
        let labels = operand(text, shape, &mut extents);
        operands.push(labels.map_err(|error| error.within(format!("operand {number}")))?);
    }
    let output = output(right, &operands).map_err(|error| error.within("the output"))?;

    let mut formula = Formula::new("einsum");
    let indices = extents.iter().map(|&(label, extent)| {
        let name = match label {
            Label::Batch(position) => format!("batch{}", -position),
            Label::Letter(letter) => letter.into(),
        };
        (label, extent, formula.index_below(&name, extent))
    });
    let indices: Vec<(Label, i64, Index)> = indices.collect();
    let find = |label| indices.iter().find(|own| own.0 == label).expect("an operand has the label");
    let reads = operands.iter().zip(shapes).enumerate().map(|(number, (labels, &shape))| {
        let subscripts = labels.iter().zip(shape).map(|(&label, &size)| {
            let &(_, extent, index) = find(label);
            if size == extent { Value::from(index) } else { Value::from(0) }
        });
        formula.input(&format!("X{number}"), DType::F32, shape).at(subscripts.collect::<Vec<_>>())
    });
    let product = reads.reduce(|a, b| a * b).expect("even an empty equation has one operand");
    let summed = indices.iter().filter(|own| !output.contains(&own.0)).map(|own| own.2);
    let summed: Vec<_> = summed.collect();
    let body = if summed.is_empty() { product } else { sum(summed, product) };
    let result = formula.define("Y", output.into_iter().map(|label| find(label).2), body);
    formula.build([result])
}

/// An operand's labels. Their sizes join `extents`, where a size of 1 broadcasts.
fn operand(text: &str, shape: &[i64], extents: &mut Vec<(Label, i64)>) -> Result<Vec<Label>> {
    let term = Term::parse(text)?;
    let labels = term.labels(shape.len().saturating_sub(term.letters.len()));
    if labels.len() != shape.len() {
        return Err(Error::refused(format!("`{text}` does not fit the shape {shape:?}")));
    }
    if shape.iter().any(|&size| size < 1) {
        return Err(Error::refused(format!("the shape {shape:?} has no elements")));
    }
    for (axis, (&label, &size)) in labels.iter().zip(shape).enumerate() {
        let first = labels.iter().position(|&own| own == label).unwrap_or(axis);
        if shape[first] != size {
            let why = format!("the diagonal {label} has sides of {} and {size}", shape[first]);
            return Err(Error::refused(why));
        }
        match extents.iter_mut().find(|(own, _)| *own == label) {
            None => extents.push((label, size)),
            Some((_, extent)) if *extent == size || size.min(*extent) == 1 => {
                *extent = size.max(*extent);
            }
            Some((_, extent)) => {
                let why =
                    format!("{label} has the size {size}, but {extent} in an earlier operand");
                return Err(Error::refused(why));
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
        return Err(Error::refused("it needs `...`, which stands for some of the operands' axes"));
    }
    let labels = term.labels(batch.len());
    for &label in &labels {
        if !all.contains(&label) {
            return Err(Error::refused(format!("{label} is in no operand")));
        }
        if count(&labels, label) > 1 {
            return Err(Error::refused(format!("{label} appears twice")));
        }
    }
    Ok(labels)
}
