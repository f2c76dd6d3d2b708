//! Support vector machines, as LIBSVM lays them out.

use tunesmith_ir::Data;

use crate::builder::int;
use crate::element::Element;
use crate::error::{Result, require};
use crate::expand::{Expansion, Wire};

/// The most classes, whose pairs each have a classifier.
const MAX_CLASSES: usize = 1 << 10;

#[derive(Clone, Copy)]
enum Kernel {
    Linear,
    Polynomial,
    Radial,
    Sigmoid,
}

/// The kernel of each sample with each of the `count` rows of the attribute `name`.
fn kernels(x: &mut Expansion, name: &str, count: usize) -> Result<Wire> {
    use Kernel::*;
    let all = [("LINEAR", Linear), ("POLY", Polynomial), ("RBF", Radial), ("SIGMOID", Sigmoid)];
    let kernel = x.choice("kernel_type", &all)?;
    let parameters = x.floats("kernel_params")?.unwrap_or_default();
    let [gamma, offset, degree] =
        [0, 1, 2].map(|at| f64::from(*parameters.get(at).unwrap_or(&0.0)));
    let (samples, vectors) = (x.samples(), x.float_matrix(name, count)?);
    // A model without support vectors is linear, whatever kernel it names.
    let kernel = if name == "coefficients" { Linear } else { kernel };
    if let Radial = kernel {
        let samples = x.along("Unsqueeze", samples, &[1], &[]);
        let differences = x.op("Sub", &[samples, vectors]);
        let distances = x.along("ReduceSumSquare", differences, &[2], &[int("keepdims", 0)]);
        let exponents = x.with_number("Mul", distances, -gamma);
        return Ok(x.op("Exp", &[exponents]));
    }
    let products = x.op_with("Gemm", &[samples, vectors], &[int("transB", 1)]);
    if let Linear = kernel {
        return Ok(products);
    }
    let scaled = x.with_number("Mul", products, gamma);
    let shifted = x.with_number("Add", scaled, offset);
    Ok(if let Sigmoid = kernel {
        x.op("Tanh", &[shifted])
    } else {
        x.with_number("Pow", shifted, degree)
    })
}

/// The scores of a model that has only weights, for `count` outputs.
fn linear_scores(x: &mut Expansion, count: usize) -> Result<Wire> {
    x.floats("support_vectors")?;
    let rho = x.floats("rho")?.and_then(<[_]>::first).copied().unwrap_or(0.0);
    let products = kernels(x, "coefficients", count)?;
    Ok(x.with_number("Add", products, rho.into()))
}

pub fn regressor(x: &mut Expansion) -> Result<Vec<Wire>> {
    let (count, transform) = (x.int("n_supports")?.unwrap_or(0), x.post_transform()?);
    let scores = match usize::try_from(count) {
        Ok(count @ 1..) => {
            let kernels = kernels(x, "support_vectors", count)?;
            let inputs = [kernels, x.float_matrix("coefficients", count)?, x.float_vector("rho")?];
            x.op("Gemm", &inputs)
        }
        _ => linear_scores(x, 1)?,
    };
    if !x.flag("one_class", false)? {
        return Ok(vec![x.transformed(scores, transform)]);
    }
    let is_inside = x.with_number("Greater", scores, 0.0);
    let [yes, no] = [1.0, -1.0].map(|sign| x.scalar(Data::F32(vec![sign].into())));
    Ok(vec![x.op("Where", &[is_inside, yes, no])])
}

pub fn classifier(x: &mut Expansion) -> Result<Vec<Wire>> {
    let (classes, transform) =
        (x.keys("classlabels_ints", "classlabels_strings")?, x.post_transform()?);
    let (count, sizes) = (classes.count(), x.ints("vectors_per_class")?.unwrap_or_default());
    let [slopes, offsets] = [x.float_vector("prob_a")?, x.float_vector("prob_b")?];
    if sizes.iter().all(|&size| size == 0) {
        let scores = linear_scores(x, count)?;
        return Ok(vec![x.best_label(&classes, scores), x.transformed(scores, transform)]);
    }
    require!(
        (2..=MAX_CLASSES).contains(&count),
        "it has {count} classes; the limit is {MAX_CLASSES}"
    );
    let pairs = Vec::from_iter((0..count).flat_map(|i| (i + 1..count).map(move |j| [i, j])));
    let decisions = decisions(x, sizes, &pairs, count)?;

    // Each pair gives a vote to its first class if its decision is positive, and else to its second.
    let is_positive = x.with_number("Greater", decisions, 0.0);
    let sign =
        |&[i, j]: &[usize; 2]| (0..count).map(move |at| f32::from(at == i) - f32::from(at == j));
    let signs = Data::F32(Vec::from_iter(pairs.iter().flat_map(sign)).into());
    let as_second = Data::F32(Vec::from_iter((0..count).map(|class| class as f32)).into());
    let inputs = [
        x.cast(is_positive, Element::Float),
        x.table("classlabels", &[pairs.len(), count], signs)?,
        x.table("classlabels", &[count], as_second)?,
    ];
    let votes = x.op("Gemm", &inputs);
    let scores = if slopes.is_some() {
        let scaled = x.op("Mul", &[decisions, slopes]);
        let shifted = x.op("Add", &[scaled, offsets]);
        let negated = x.op("Neg", &[shifted]);
        let wins = x.op("Sigmoid", &[negated]);
        x.op_with("tunesmith.Couple", &[wins], &[int("classes", count as i64)])
    } else if count == 2 {
        let other = x.op("Neg", &[decisions]);
        x.side_by_side(&[other, decisions])
    } else {
        decisions
    };
    Ok(vec![x.best_label(&classes, votes), x.transformed(scores, transform)])
}

/// The decision of each pair of classes. A class's support vectors have a row of coefficients for
/// each other class.
fn decisions(
    x: &mut Expansion,
    sizes: &[i64],
    pairs: &[[usize; 2]],
    classes: usize,
) -> Result<Wire> {
    let coefficients = x.floats("coefficients")?.unwrap_or_default();
    let total = coefficients.len() / (classes - 1);
    let is_size = |size: &i64| (0..=total as i64).contains(size);
    let fits = sizes.len() == classes
        && sizes.iter().all(is_size)
        && sizes.iter().sum::<i64>() == total as i64;
    require!(fits, "its coefficients do not suit {classes} classes with {sizes:?} vectors");
    let kernels = kernels(x, "support_vectors", total)?;
    let (mut start, mut parts) = (0, Vec::new());
    for &size in sizes {
        let own = start..start + size as usize;
        let rows = coefficients.chunks_exact(total).flat_map(|row| &row[own.clone()]);
        let weights = Data::F32(Vec::from_iter(rows.copied()).into());
        let weights = x.table("coefficients", &[classes - 1, own.len()], weights)?;
        let [first, end, axis] =
            [own.start, own.end, 1].map(|it| x.key_vector(Element::Int64, &[it as i64]));
        let part = x.op("Slice", &[kernels, first, end, axis]);
        parts.push(x.op_with("Gemm", &[part, weights], &[int("transB", 1)]));
        start = own.end;
    }
    let all = x.side_by_side(&parts);
    let column =
        |own: usize, other: usize| (own * (classes - 1) + other - usize::from(other > own)) as i64;
    let [of_first, of_second] = [0, 1].map(|side| {
        let columns = Vec::from_iter(pairs.iter().map(|pair| column(pair[side], pair[1 - side])));
        x.along("Gather", all, &columns, &[int("axis", 1)])
    });
    let (sum, rho) = (x.op("Add", &[of_first, of_second]), x.float_vector("rho")?);
    Ok(x.op("Add", &[sum, rho]))
}
