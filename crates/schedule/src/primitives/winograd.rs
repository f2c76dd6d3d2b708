//! Winograd's minimal filtering, for a sum of products over a 3×3 window that slides by one.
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

use std::sync::Arc;

use tunesmith_ir::{
    Axis, BinaryOp, DType, Expr, Func, Index, Interval, Layout, Read, ReduceOp, Role, Scalar, Size,
    Stage, Task, TensorId, Var,
};

use crate::scheduled_func::Refusal;

/// The interpolation points, besides infinity. More points would lose too much accuracy.
const POINTS: [f64; 5] = [0.0, 1.0, -1.0, 2.0, -2.0];
pub const TAPS: i64 = 3;
pub const TILE_SIZES: std::ops::RangeInclusive<i64> = 2..=4;

/// The role of each of a stage's axes in a 3×3 convolution.
#[derive(Clone)]
pub struct SlidingWindow {
    data: Read,
    weights: Read,
    /// The output axes that slide, and the reduction axes that move with them.
    pub slides: [Var; 2],
    taps: [Var; 2],
    /// The axes over output channels and input channels. The second is a reduction axis.
    pub filter: Var,
    channel: Var,
    /// The other output axes.
    pub batch: Vec<Var>,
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
        let is_plain = is_constant(weights)
            && weights.fill.is_none()
            && data.fill.is_none_or(|fill| fill == Scalar::F32(0.0))
            && func.tensor(data.tensor).dtype == DType::F32
            && (vars.len(), stage.axes.len()) == (3, rank + 3);

        let uses = |read: &Read, var| read.subscripts.iter().filter(|at| at.uses(var)).count();
        let sliding = data.subscripts.iter().zip(&func.tensor(data.tensor).shape);
        let sliding = sliding.filter_map(|(at, &size)| {
            let slide = (0..rank).map(Var).find(|&var| at.uses(var))?;
            let tap = *vars.iter().find(|&&var| at.uses(var))?;
            let slides = at.without_constant() == Index::from(slide) + tap
                && stage.axes[tap.0].extent == TAPS
                && [uses(data, slide), uses(data, tap), uses(weights, slide)] == [1, 1, 0];
            // The last tile may overhang, and must not meet elements there that no output reads.
            let reaches_the_end = (size - 1).is_at_most(at.span(&stage.ranges())[1]);
            (slides && reaches_the_end).then_some((slide, tap))
        });
        let [(h, r), (w, s)] = sliding.collect::<Vec<_>>()[..] else { return None };
        let others = (0..rank).map(Var).filter(|var| ![h, w].contains(var));
        let (filters, batch): (Vec<_>, _) = others.partition(|&var| uses(weights, var) > 0);
        let [filter] = filters[..] else { return None };
        let channel = *vars.iter().find(|var| ![r, s].contains(var))?;
        (is_plain && uses(data, filter) == 0).then(|| Self {
            data: data.clone(),
            weights: weights.clone(),
            slides: [h, w],
            taps: [r, s],
            filter,
            channel,
            batch,
        })
    }
}

/// The tables for one dimension, by the Cook-Toom construction.
struct TransformTables {
    outputs: i64,
    /// The number of inputs that a tile reads, which is also its number of multiplications.
    size: i64,
    output: Arc<[Scalar]>,
    input: Arc<[Scalar]>,
    filter: Arc<[Scalar]>,
}

impl TransformTables {
    fn new(outputs: i64) -> Self {
        let size = (outputs + TAPS - 1) as usize;
        let points = &POINTS[..size - 1];
        let others = |j: usize| {
            points.iter().enumerate().filter(move |&(at, _)| at != j).map(|(_, &point)| point)
        };
        // At infinity, only a polynomial's leading coefficient counts.
        let power = |j: usize, exponent: usize, terms: i64| match points.get(j) {
            Some(point) => point.powi(exponent as i32),
            None => f64::from(exponent as i64 == terms - 1),
        };
        let scale = |j: usize| points.get(j).map_or(1.0, |at| others(j).map(|p| at - p).product());
        let vanishing = |j: usize| {
            others(j).fold(
                (0..size).map(|i| f64::from(i == 0)).collect(),
                |poly: Vec<f64>, root| {
                    (0..size)
                        .map(|i| if i == 0 { 0.0 } else { poly[i - 1] } - root * poly[i])
                        .collect()
                },
            )
        };
        let table = |rows: usize, columns: usize, entry: &dyn Fn(usize, usize) -> f64| {
            (0..rows * columns)
                .map(|at| Scalar::F32(entry(at / columns, at % columns) as f32))
                .collect()
        };
        let polynomials: Vec<_> = (0..size).map(vanishing).collect();
        Self {
            outputs,
            size: size as i64,
            output: table(outputs as usize, size, &|i, j| power(j, i, outputs)),
            input: table(size, size, &|j, i| polynomials[j][i]),
            filter: table(size, TAPS as usize, &|j, r| power(j, r, TAPS) / scale(j)),
        }
    }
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
pub fn rewrite(task: &mut Task, output: TensorId, tile: [i64; 2]) -> Result<Stage, Refusal> {
    if !tile.iter().all(|size| TILE_SIZES.contains(size)) {
        return Err("a tile's sides must be 2, 3 or 4".into());
    }
    let window = SlidingWindow::find(&task.func, output)
        .ok_or("the stage is not a 3×3 window of constant weights that slides by one")?;
    let func = &mut task.func;
    let position = func.stage_of(output).expect("the stage is computed");
    let (mut stage, name) = (func.stages[position].clone(), func.tensor(output).name.clone());
    let (op, vars, term) = stage.body.reduction().expect("a window is a sum");
    let body = Expr::Reduce(op, vars.to_vec(), term.clone().into());
    let direct = Stage { body, ..stage.clone() };
    let extent = |var: Var| stage.axes[var.0].extent;
    let [down, across] = tile.map(TransformTables::new);

    // Tiles are numbered in mixed radix. Each digit has an output axis, the outputs that a tile
    // covers along that axis, and the number of tiles along it.
    let batch = window.batch.iter().map(|&var| (var, 1));
    let digits = batch.chain(window.slides.into_iter().zip(tile));
    let digits: Vec<_> = digits.map(|(v, step)| (v, step, extent(v).div_ceil(step))).collect();
    let tiles = ("t", digits.iter().map(|&(.., count)| count).product::<Size>());
    let (a, b) = (("a", Size::from(down.size)), ("b", Size::from(across.size)));
    let (k, c) = (("k", extent(window.filter)), ("c", extent(window.channel)));

    let mut define = |part: &str, axes: &[(&str, Size)], term: Expr| {
        let reduced = (4..axes.len()).map(Var).collect();
        let axes = axes.iter().map(|&(name, extent)| Axis { name: name.into(), extent }).collect();
        task.layouts.push(Layout::row_major(4));
        let body = Expr::Reduce(ReduceOp::Sum, reduced, term.into());
        func.define(&format!("{name}.{part}"), 4, axes, body)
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

    let axes = [a, b, k, c, ("r", TAPS.into()), ("s", TAPS.into())];
    let roles = [window.filter, window.channel, window.taps[0], window.taps[1]];
    let values: Vec<_> = roles.into_iter().zip(v[2..].iter().map(|&var| var.into())).collect();
    let factor = entry(&down.filter, TAPS, v[0], v[4]) * entry(&across.filter, TAPS, v[1], v[5]);
    let weight = Expr::Read(substituted(&window.weights, &axes, &values));
    let weights = define("weights", &axes, factor * weight);

    let axes = [tiles, a, ("j", b.1), c, ("i", a.1)];
    let roles = [(window.taps[1], v[2]), (window.channel, v[3]), (window.taps[0], v[4])];
    let mut values = roles.map(|(role, var)| (role, var.into())).to_vec();
    let range = [Interval::below(tiles.1)];
    for (at, &(var, step, count)) in digits.iter().enumerate() {
        let inside: Size = digits[at + 1..].iter().map(|&(.., count)| count).product();
        let digit = Index::from(v[0]).div_floor(inside, &range).mod_floor(count, &range);
        values.push((var, digit * step));
    }
    // The last tiles may overhang even where the window itself does not.
    let data = Read { fill: Some(Scalar::F32(0.0)), ..substituted(&window.data, &axes, &values) };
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
    let [i, j] = [0, 1].map(|d| Index::from(window.slides[d]).mod_floor(tile[d], &ranges));
    let subscripts = vec![number, i, column.into(), window.filter.into()];
    let term = entry(&across.output, b.1, j, column) * Expr::read(columns, subscripts);
    stage.body.replace_reduction(Expr::Reduce(ReduceOp::Sum, vec![column], term.into()));
    func.stages[position] = stage;
    func.stages[position..].rotate_right(5);
    Ok(direct)
}
