//! Winograd's minimal filtering, for a sum of products over a small window that slides by one or two.
//!
//! ```text
//! Y[k, h, w] = f(sum[c, r, s](X[c, h + r, w + s] * W[k, c, r, s]))
//! ```
//!
//! becomes, with tiles `t` of `m × n` outputs and small tables `A`, `B` and `G`:
//!
//! ```text
//! Y.weights[a, b, k, c]  = sum[r, s](G[a, r] * G[b, s] * W[k, c, r, s])           at load
//! Y.rows[t, a, j, c]     = sum[i](B[a, i] * X[c, top(t) + i, left(t) + j])
//! Y.tiles[t, a, b, c]    = sum[j](B[b, j] * Y.rows[t, a, j, c])
//! Y.products[t, a, b, k] = sum[c](Y.tiles[t, a, b, c] * Y.weights[a, b, k, c])
//! Y.columns[t, i, b, k]  = sum[a](A[i, a] * Y.products[t, a, b, k])
//! Y[k, h, w]             = f(sum[b](A[w % n, b] * Y.columns[tile(h, w), h % m, b, k]))
//! ```
//!
//! A window of one dimension has tiles of height 1.
//!
//! On integers the tables are whole, the transformed operands have 16 bits, and the last sum is a
//! multiple of the true one. Sums may wrap on the way, and the result is still exact.

use std::sync::Arc;

use tunesmith_ir::{
    Axis, BinaryOp, DType, Expr, Func, Index, Interval, Layout, Read, ReduceOp, Role, Scalar, Size,
    Stage, Task, TensorId, Var,
};

use super::winograd_tables::{Slide, TransformTables};
use crate::Primitive;
use crate::cpu_stage::MAX_UNROLLED;
use crate::scheduled_func::Refusal;

const TILE_SIZES: std::ops::RangeInclusive<i64> = 2..=4;
const MAX_STRIDE: i64 = 2;
/// More interpolation points would lose too much accuracy. The losses of two dimensions multiply,
/// and integers cannot have the last two points, which are fractions.
const MAX_POINTS: i64 = 6;
const MAX_POINTS_IN_ONE_DIMENSION: i64 = 8;

/// One dimension of a window: the output axis that slides, and the reduction axis that moves with it.
#[derive(Clone, Copy)]
struct Dimension {
    output: Var,
    tap: Var,
    slide: Slide,
}

/// The role of each of a stage's axes in a convolution.
#[derive(Clone)]
pub struct SlidingWindow {
    data: Read,
    weights: Read,
    /// A window of one dimension has only the second.
    dimensions: [Option<Dimension>; 2],
    /// The axes over output channels and input channels. The second is a reduction axis.
    filter: Var,
    channel: Var,
    /// The other output axes.
    batch: Vec<Var>,
    /// For a window of integers, the largest magnitudes of the data and of the weights, and the
    /// number of terms.
    magnitudes: Option<[i64; 3]>,
}

impl SlidingWindow {
    pub fn find(func: &Func, tensor: TensorId) -> Option<Self> {
        let stage = &func.stages[func.stage_of(tensor)?];
        let (ReduceOp::Sum, vars, Expr::Binary(BinaryOp::Mul, a, b)) = stage.body.reduction()?
        else {
            return None;
        };
        let (Expr::Read(a), Expr::Read(b)) = (&**a, &**b) else { return None };
        let is_constant = |read: &Read| func.tensor(read.tensor).role == Role::Constant;
        let (data, weights) = if is_constant(b) { (a, b) } else { (b, a) };
        let rank = func.tensor(tensor).shape.len();
        let dtype = func.tensor(data.tensor).dtype.wide();
        let magnitude = |read: &Read| {
            let range = Expr::Read(read.clone()).range(&func.tensors);
            range.hi.max(-range.lo)
        };
        let terms: Size = vars.iter().map(|var| stage.axes[var.0].extent).product();
        let magnitudes =
            (dtype == DType::I32).then(|| [magnitude(data), magnitude(weights), terms.most()]);
        let is_plain = is_constant(weights)
            && weights.fill.is_none()
            && (dtype == DType::I32
                || dtype == DType::F32 && data.fill.is_none_or(|fill| fill == Scalar::F32(0.0)))
            && stage.axes.len() == rank + vars.len();

        let uses = |read: &Read, var| read.subscripts.iter().filter(|at| at.uses(var)).count();
        let sliding = data.subscripts.iter().zip(&func.tensor(data.tensor).shape);
        let sliding = sliding.filter_map(|(at, &size)| {
            let output = (0..rank).map(Var).find(|&var| at.uses(var))?;
            let tap = *vars.iter().find(|&&var| at.uses(var))?;
            let (taps, stride) = (stage.axes[tap.0].extent.fixed()?, at.coefficient(output));
            let slides = at.without_constant() == Index::from(output) * stride + tap
                && (1..=MAX_STRIDE.min(taps - 1)).contains(&stride)
                && [uses(data, output), uses(data, tap), uses(weights, output)] == [1, 1, 0];
            // The last tile may overhang, and must not meet elements there that no output reads.
            let reaches_the_end = (size - 1).is_at_most(at.span(&stage.ranges())[1]);
            let slide = Slide { taps, stride };
            (slides && reaches_the_end).then_some(Dimension { output, tap, slide })
        });
        let sliding = Vec::from_iter(sliding);
        let dimensions = match sliding[..] {
            [only] => [None, Some(only)],
            [down, across] => [Some(down), Some(across)],
            _ => return None,
        };
        let others = (0..rank).map(Var).filter(|&var| sliding.iter().all(|it| it.output != var));
        let (filters, batch): (Vec<_>, _) = others.partition(|&var| uses(weights, var) > 0);
        let [filter] = filters[..] else { return None };
        let summed = vars.iter().copied().filter(|&var| sliding.iter().all(|it| it.tap != var));
        let is_long = |var: &Var| stage.axes[var.0].extent != 1;
        let channel = summed.clone().find(is_long).or(summed.clone().next())?;
        let has_one_channel = summed.filter(is_long).count() <= 1;
        (is_plain && has_one_channel && uses(data, filter) == 0).then(|| Self {
            data: data.clone(),
            weights: weights.clone(),
            dimensions,
            filter,
            channel,
            batch,
            magnitudes,
        })
    }

    pub fn is_integer(&self) -> bool {
        self.magnitudes.is_some()
    }

    pub fn primitive(&self, tile: [i64; 2]) -> Primitive {
        if self.is_integer() { Primitive::IntegerWinograd(tile) } else { Primitive::Winograd(tile) }
    }

    fn slides(&self) -> [Slide; 2] {
        self.dimensions.map(|each| each.map_or(Slide::NONE, |each| each.slide))
    }

    fn tables(&self, tile: [i64; 2]) -> [TransformTables; 2] {
        let dtype = if self.is_integer() { DType::I32 } else { DType::F32 };
        [0, 1].map(|at| TransformTables::new(tile[at], self.slides()[at], dtype))
    }

    /// The tiles that it may use, smallest first. On integers, those that could overflow are left out.
    pub fn tiles(&self) -> Vec<[i64; 2]> {
        let has_two = self.dimensions[0].is_some();
        let most =
            if has_two || self.is_integer() { MAX_POINTS } else { MAX_POINTS_IN_ONE_DIMENSION };
        let heights = if has_two { TILE_SIZES } else { 1..=1 };
        let all = heights.flat_map(|height| TILE_SIZES.map(move |width| [height, width]));
        let all = all.filter(|&tile| {
            let sides = self.slides().into_iter().zip(tile);
            // The weights' transform is written out whole.
            let terms = sides.clone().map(|(slide, outputs)| slide.size(outputs) * slide.taps);
            sides.clone().all(|(slide, outputs)| slide.points(outputs) <= most)
                && terms.product::<i64>() <= MAX_UNROLLED
        });
        let Some([data, weights, terms]) = self.magnitudes else { return all.collect() };
        let fits = |&tile: &[i64; 2]| {
            let [down, across] = self.tables(tile);
            let grown = |side: usize, value: i64| value * down.gains()[side] * across.gains()[side];
            // An odd factor can be divided out of a sum that has wrapped, but a factor of two cannot.
            let room = i64::from(i32::MAX) >> (down.multiple * across.multiple).trailing_zeros();
            grown(0, data).max(grown(1, weights)) <= i16::MAX.into()
                && (data * weights).saturating_mul(terms) <= room
        };
        all.filter(fits).collect()
    }
}

/// Divides a multiple of an integer, which may have wrapped, by `factor`.
fn divided(multiple: Expr, factor: i64) -> Expr {
    let (twos, odd) = (1 << factor.trailing_zeros(), (factor >> factor.trailing_zeros()) as i32);
    // Each step of Newton's method doubles the inverse's correct bits, of which `odd` has three.
    let step = |inverse: i32, _| inverse.wrapping_mul(2i32.wrapping_sub(odd.wrapping_mul(inverse)));
    let inverse = Expr::Const(Scalar::I32((0..4).fold(odd, step)));
    let even = if odd == 1 { multiple } else { multiple * inverse };
    Expr::binary(BinaryOp::Quotient, even, Expr::Const(Scalar::I32(twos)))
}

fn entry(
    table: &Arc<[Scalar]>,
    columns: impl Into<Size>,
    row: impl Into<Index>,
    column: Var,
) -> Expr {
    Expr::Table(table.clone(), row.into() * columns + column)
}

fn read<const N: usize>(tensor: TensorId, subscripts: [Var; N]) -> Expr {
    Expr::read(tensor, subscripts.map(Index::from).to_vec())
}

/// Rewrites the stage, and returns the direct sum that it replaces, without the epilogue.
pub fn rewrite(
    task: &mut Task,
    output: TensorId,
    tile: [i64; 2],
    is_integer: bool,
) -> Result<Stage, Refusal> {
    let window = SlidingWindow::find(&task.func, output)
        .ok_or("the stage is not a window of constant weights that slides by one or two")?;
    if window.is_integer() != is_integer {
        return Err("`winograd` is for floats, and `integer_winograd` is for integers".into());
    }
    let tiles = window.tiles();
    if !tiles.contains(&tile) {
        let listed =
            Vec::from_iter(tiles.iter().map(|[height, width]| format!("{height} {width}")));
        let listed = if listed.is_empty() { "none".into() } else { listed.join(", ") };
        let limit = match is_integer {
            true => "that keep its operands within 16 bits and its sums whole",
            false => "that are accurate enough",
        };
        return Err(format!("this window's tiles {limit} are: {listed}"));
    }
    let dtype = if is_integer { DType::I32 } else { DType::F32 };
    let func = &mut task.func;
    let position = func.stage_of(output).expect("the stage is computed");
    let (mut stage, name) = (func.stages[position].clone(), func.tensor(output).name.clone());
    let (op, vars, term) = stage.body.reduction().expect("a window is a sum");
    let body = Expr::Reduce(op, vars.to_vec(), term.clone().into());
    let direct = Stage { body, ..stage.clone() };
    let extent = |var: Var| stage.axes[var.0].extent;
    let [down, across] = window.tables(tile);
    let taps = |vars: [Var; 2]| {
        window.dimensions.into_iter().zip(vars).filter_map(|(each, var)| Some((each?.tap, var)))
    };

    // Tiles are numbered in mixed radix. Each digit has an output axis, the outputs that a tile
    // covers along that axis, and the number of tiles along it.
    let batch = window.batch.iter().map(|&var| (var, 1));
    let sliding = window.dimensions.into_iter().zip(tile);
    let digits = batch.chain(sliding.filter_map(|(each, size)| Some((each?.output, size))));
    let digits: Vec<_> = digits.map(|(v, step)| (v, step, extent(v).div_ceil(step))).collect();
    let tiles = ("t", digits.iter().map(|&(.., count)| count).product::<Size>());
    let (a, b) = (("a", Size::from(down.size)), ("b", Size::from(across.size)));
    let (k, c) = (("k", extent(window.filter)), ("c", extent(window.channel)));

    let mut define = |part: &str, axes: &[(&str, Size)], term: Expr| {
        let reduced = (4..axes.len()).map(Var).collect();
        let axes = axes.iter().map(|&(name, extent)| Axis { name: name.into(), extent }).collect();
        task.layouts.push(Layout::row_major(4));
        let (name, sum) =
            (format!("{name}.{part}"), Expr::Reduce(ReduceOp::Sum, reduced, term.into()));
        let is_narrow = is_integer && matches!(part, "weights" | "tiles");
        let body = if is_narrow { Expr::Cast(DType::I16, sum.into()) } else { sum };
        func.define_narrow(&name, 4, axes, body)
    };
    let substituted = |read: &Read, axes: &[(&str, Size)], values: &[(Var, Index)]| {
        let ranges: Vec<_> = axes.iter().map(|&(_, extent)| Interval::below(extent)).collect();
        let value = |var| {
            values.iter().find(|(old, _)| *old == var).map_or(0.into(), |(_, new)| new.clone())
        };
        let subscripts = read.subscripts.iter().map(|at| at.substitute(&value, &ranges)).collect();
        Read { subscripts, ..read.clone() }
    };
    let v = [0, 1, 2, 3, 4, 5].map(Var);

    let axes = [a, b, k, c, ("r", down.taps.into()), ("s", across.taps.into())];
    let roles = taps([v[4], v[5]]).chain([(window.filter, v[2]), (window.channel, v[3])]);
    let values = Vec::from_iter(roles.map(|(role, var)| (role, var.into())));
    let factor =
        entry(&down.filter, down.taps, v[0], v[4]) * entry(&across.filter, across.taps, v[1], v[5]);
    let weight = Expr::Read(substituted(&window.weights, &axes, &values));
    let weights = define("weights", &axes, factor * weight);

    let axes = [tiles, a, ("j", b.1), c, ("i", a.1)];
    let roles = taps([v[4], v[2]]).chain([(window.channel, v[3])]);
    let mut values = Vec::from_iter(roles.map(|(role, var)| (role, var.into())));
    let range = [Interval::below(tiles.1)];
    for (at, &(var, step, count)) in digits.iter().enumerate() {
        let inside: Size = digits[at + 1..].iter().map(|&(.., count)| count).product();
        let digit = Index::from(v[0]).div_floor(inside, &range).mod_floor(count, &range);
        values.push((var, digit * step));
    }
    // The last tiles may overhang even where the window itself does not.
    let fill = window.data.fill.or(Some(Scalar::from_int(dtype, 0)));
    let data = Read { fill, ..substituted(&window.data, &axes, &values) };
    let rows = define("rows", &axes, entry(&down.input, a.1, v[1], v[4]) * Expr::Read(data));

    let term = entry(&across.input, b.1, v[2], v[4]) * read(rows, [v[0], v[1], v[4], v[3]]);
    let inputs = define("tiles", &[tiles, a, b, c, ("j", b.1)], term);

    let term = read(inputs, [v[0], v[1], v[2], v[4]]) * read(weights, [v[1], v[2], v[3], v[4]]);
    let products = define("products", &[tiles, a, b, k, c], term);

    let term = entry(&down.output, a.1, v[1], v[4]) * read(products, [v[0], v[4], v[2], v[3]]);
    let columns = define("columns", &[tiles, ("i", down.outputs.into()), b, k, a], term);

    stage.axes.truncate(func.tensor(output).shape.len());
    let (column, ranges) = (stage.add_axis("b", b.1), stage.ranges());
    let number = digits.iter().fold(Index::default(), |number, &(var, step, count)| {
        number * count + Index::from(var).div_floor(step, &ranges)
    });
    let [i, j] = [0, 1].map(|at| {
        let position = window.dimensions[at].map_or(0.into(), |each| Index::from(each.output));
        position.mod_floor(tile[at], &ranges)
    });
    let subscripts = vec![number, i, column.into(), window.filter.into()];
    let term = entry(&across.output, b.1, j, column) * Expr::read(columns, subscripts);
    let sum = Expr::Reduce(ReduceOp::Sum, vec![column], term.into());
    let multiple = down.multiple * across.multiple;
    stage.body.replace_reduction(if is_integer { divided(sum, multiple) } else { sum });
    func.stages[position] = stage;
    func.stages[position..].rotate_right(5);
    Ok(direct)
}
