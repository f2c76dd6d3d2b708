//! Operators that slide a window over the axes after batch and channel.

use tunesmith_ir::DType::F32;
use tunesmith_ir::{BinaryOp, Expr, Index, Interval, ReduceOp, Scalar, Var};

use crate::axes::{Axes, Operand, read};
use crate::call::{Call, Outcome};
use crate::error::{Result, refuse, require};

/// Keeps the product of any two window parameters from overflowing.
const MAX_PARAMETER: i64 = i32::MAX as i64;

/// How the window moves along one spatial axis.
#[derive(Clone, Copy)]
struct Slide {
    input: i64,
    kernel: i64,
    stride: i64,
    dilation: i64,
    /// The padding on each side. Under `ceil_mode` the last window may reach beyond it.
    before: i64,
    after: i64,
    output: i64,
}

impl Slide {
    /// The input position under a tap of the window.
    fn position(&self, output: Var, tap: Var) -> Index {
        Index::from(output) * self.stride + Index::from(tap) * self.dilation - self.before
    }
}

/// The attributes that every operator with a window has.
pub struct Window {
    pub strides: Vec<i64>,
    pub dilations: Vec<i64>,
    /// Those before each axis, then those after.
    pub pads: Vec<i64>,
    pub auto_pad: AutoPad,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AutoPad {
    NotSet,
    Valid,
    SameUpper,
    SameLower,
}

impl Window {
    pub fn read(call: &mut Call, x: Operand, kernel: &[i64]) -> Result<Self> {
        let rank = kernel.len();
        require!(
            rank > 0 && x.rank() == rank + 2,
            "X has shape {:?}, but a window of {kernel:?} needs a batch, channels and {rank} more axes",
            x.shape
        );
        require!(in_range(kernel, 1), "kernel_shape {kernel:?} is out of range");
        let strides = parameters(call, "strides", rank, 1)?;
        let dilations = parameters(call, "dilations", rank, 1)?;
        let pads = parameters(call, "pads", 2 * rank, 0)?;
        let auto_pad = match call.text("auto_pad")?.unwrap_or_default().as_str() {
            "" | "NOTSET" => AutoPad::NotSet,
            "VALID" => AutoPad::Valid,
            "SAME_UPPER" => AutoPad::SameUpper,
            "SAME_LOWER" => AutoPad::SameLower,
            other => refuse!("attribute `auto_pad` has the unknown value `{other}`"),
        };
        require!(
            auto_pad == AutoPad::NotSet || pads.iter().all(|&pad| pad == 0),
            "attributes `pads` and `auto_pad` cannot both be given"
        );
        Ok(Self { strides, dilations, pads, auto_pad })
    }
}

fn in_range(values: &[i64], least: i64) -> bool {
    values.iter().all(|value| (least..=MAX_PARAMETER).contains(value))
}

/// An attribute of `count` numbers, each of which is `least` by default.
pub fn parameters(call: &mut Call, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let values = call.ints(name)?.map_or_else(|| vec![least; count], <[i64]>::to_vec);
    require!(
        values.len() == count && in_range(&values, least),
        "attribute `{name}` is {values:?}, \
         but must be {count} numbers from {least} to {MAX_PARAMETER}"
    );
    Ok(values)
}

/// The two channel axes of a convolution's weights, and its kernel.
pub fn filter_shape<'a>(call: &mut Call, w: Operand<'a>) -> Result<([i64; 2], &'a [i64])> {
    let &[first, second, ref kernel @ ..] = w.shape else {
        refuse!("W has shape {:?}, with no channels", w.shape)
    };
    if let Some(stated) = call.ints("kernel_shape")? {
        require!(stated == kernel, "attribute `kernel_shape` is {stated:?}, but W has {kernel:?}");
    }
    Ok(([first, second], kernel))
}

/// The last stage of a convolution: `sum`, plus the bias if there is one.
pub fn biased(call: &mut Call, axes: Axes, sum: Expr) -> Result<Outcome> {
    if !call.has_input(2) {
        return call.result(axes, sum);
    }
    let (bias, filters) = (call.typed(2, "B", F32)?, axes.all[1].extent);
    require!(bias.shape == [filters], "B has shape {:?}, not [{filters}]", bias.shape);
    call.result(axes, sum + bias.at([Var(1)]))
}

fn slides(call: &mut Call, x: Operand, kernel: &[i64], ceil_mode: bool) -> Result<Vec<Slide>> {
    let Window { strides, dilations, pads, auto_pad } = Window::read(call, x, kernel)?;
    let rank = kernel.len();
    let slide = |axis: usize| {
        let (input, kernel) = (x.shape[axis + 2], kernel[axis]);
        let (stride, dilation) = (strides[axis], dilations[axis]);
        let span = (kernel - 1) * dilation + 1;
        let same = ((input - 1) / stride * stride + span - input).max(0);
        let (before, after) = match auto_pad {
            AutoPad::NotSet | AutoPad::Valid => (pads[axis], pads[axis + rank]),
            AutoPad::SameUpper => (same / 2, same - same / 2),
            AutoPad::SameLower => (same - same / 2, same / 2),
        };
        let room = before + input + after - span;
        let mut output = room.div_euclid(stride) + 1;
        if ceil_mode && auto_pad == AutoPad::NotSet {
            output = (room + stride - 1).div_euclid(stride) + 1;
            // The last window does not count if it starts after the input.
            output -= i64::from((output - 1) * stride >= before + input);
        }
        require!(
            output > 0,
            "a window that spans {span} does not fit axis {} of X, whose shape is {:?}",
            axis + 2,
            x.shape
        );
        Ok(Slide { input, kernel, stride, dilation, before, after, output })
    };
    (0..rank).map(slide).collect()
}

/// The output's axes: `leading`, and then one for each slide.
fn output_axes(leading: &[i64], slides: &[Slide]) -> Axes {
    let spatial = slides.iter().map(|slide| slide.output);
    Axes::new(&leading.iter().copied().chain(spatial).collect::<Vec<_>>())
}

/// Adds an axis for the window's taps along each slide. Also gives the positions under them.
fn bind_taps(axes: &mut Axes, slides: &[Slide]) -> (Vec<Var>, Vec<Index>) {
    let outputs = (axes.rank - slides.len()..).map(Var);
    let tap = |(slide, output): (&Slide, Var)| {
        let tap = axes.bind(slide.kernel);
        (tap, slide.position(output, tap))
    };
    slides.iter().zip(outputs).map(tap).unzip()
}

pub fn conv(call: &mut Call) -> Result<Outcome> {
    let (x, w) = (call.typed(0, "X", F32)?, call.typed(1, "W", F32)?);
    let ([filters, depth], kernel) = filter_shape(call, w)?;
    let slides = slides(call, x, kernel, false)?;
    let groups = call.int("group")?.unwrap_or(1);
    require!(
        depth.checked_mul(groups) == Some(x.shape[1]) && filters % groups == 0,
        "X of shape {:?} and W of shape {:?} do not agree with `group` = {groups}",
        x.shape,
        w.shape
    );

    let mut axes = output_axes(&[x.shape[0], filters], &slides);
    let (n, k, c) = (Var(0), Var(1), axes.bind(depth));
    let (taps, positions) = bind_taps(&mut axes, &slides);
    let channel = Index::from(k).div_floor(filters / groups, &axes.ranges()) * depth + c;
    let pixel = x.at_or([vec![n.into(), channel], positions].concat(), Scalar::F32(0.0), &axes);
    let reduced = [vec![c], taps].concat();
    let term = pixel * w.at([&[k], &reduced[..]].concat());
    biased(call, axes, Expr::Reduce(ReduceOp::Sum, reduced, term.into()))
}

/// The reduction over each window, to which padding adds nothing.
fn pool(call: &mut Call, op: ReduceOp) -> Result<(Vec<Slide>, Axes, Expr)> {
    let x = call.typed(0, "X", F32)?;
    let Some(kernel) = call.ints("kernel_shape")? else {
        refuse!("attribute `kernel_shape` is missing")
    };
    let ceil_mode = call.flag("ceil_mode", false)?;
    let slides = slides(call, x, kernel, ceil_mode)?;
    let mut axes = output_axes(&x.shape[..2], &slides);
    let (taps, positions) = bind_taps(&mut axes, &slides);
    let term = x.at_or([&axes.point()[..2], &positions].concat(), op.identity(F32), &axes);
    Ok((slides, axes, Expr::Reduce(op, taps, term.into())))
}

pub fn max_pool(call: &mut Call) -> Result<Outcome> {
    call.int("storage_order")?; // It orders only the second output, which is refused if used.
    let (_, axes, body) = pool(call, ReduceOp::Max)?;
    call.result(axes, body)
}

pub fn average_pool(call: &mut Call) -> Result<Outcome> {
    let padding_counts = call.flag("count_include_pad", false)?;
    let (slides, axes, sum) = pool(call, ReduceOp::Sum)?;

    let mut window = output_axes(&[], &slides);
    let (taps, positions) = bind_taps(&mut window, &slides);
    let at_most = |a: Index, b: Index| Expr::binary(BinaryOp::Le, Expr::Index(a), Expr::Index(b));
    let mut conditions = Vec::new();
    for (slide, position) in slides.iter().zip(positions) {
        let mut counted = Interval::below(slide.input);
        if padding_counts {
            counted = Interval { lo: -slide.before, hi: counted.hi + slide.after };
        }
        if !counted.covers(position.bounds(&window.ranges())) {
            conditions.push(at_most(counted.lo.into(), position.clone()));
            conditions.push(at_most(position, counted.hi.into()));
        }
    }
    let count = match conditions.into_iter().reduce(|a, b| Expr::binary(BinaryOp::And, a, b)) {
        None => Expr::float(slides.iter().map(|slide| slide.kernel as f32).product()),
        Some(counted) => {
            let one =
                Expr::Select(counted.into(), Expr::float(1.0).into(), Expr::float(0.0).into());
            let counts =
                call.stage("Count", window, Expr::Reduce(ReduceOp::Sum, taps, one.into()))?;
            read(counts, axes.point().split_off(2))
        }
    };
    call.result(axes, sum / count)
}
