//! Linear models.

use super::scores::Transform;
use crate::builder::int;
use crate::error::{Result, require};
use crate::expand::{Expansion, Wire};

fn scores(x: &mut Expansion, count: usize) -> Result<Wire> {
    let inputs =
        [x.samples(), x.float_matrix("coefficients", count)?, x.float_vector("intercepts")?];
    Ok(x.op_with("Gemm", &inputs, &[int("transB", 1)]))
}

pub fn regressor(x: &mut Expansion) -> Result<Vec<Wire>> {
    let (targets, transform) = (x.int("targets")?.unwrap_or(1), x.post_transform()?);
    require!(targets > 0, "attribute `targets` is {targets}");
    let scores = scores(x, targets as usize)?;
    Ok(vec![x.transformed(scores, transform)])
}

pub fn classifier(x: &mut Expansion) -> Result<Vec<Wire>> {
    // The transform alone says how the classes were fitted.
    x.int("multi_class")?;
    let (classes, transform) =
        (x.keys("classlabels_ints", "classlabels_strings")?, x.post_transform()?);
    let count = x.floats("intercepts")?.map_or(classes.count(), <[_]>::len);
    let scores = scores(x, count)?;
    if (count, classes.count()) == (1, 2) {
        let both = match transform {
            Transform::Probit => x.transformed(scores, transform),
            _ => {
                let other = x.complement(scores);
                x.side_by_side(&[other, scores])
            }
        };
        return Ok(vec![x.binary_label(&classes, scores, 0.0), both]);
    }
    require!(count == classes.count(), "it has {count} intercepts for {} classes", classes.count());
    Ok(vec![x.best_label(&classes, scores), x.transformed(scores, transform)])
}
