//! One graph for a whole range of lengths, from the graphs for its first, next and last length.
//!
//! Tensors keep the shapes that they have at the last length. How many steps the length has grown
//! is one more input, and whatever lies past the length is masked before it can reach a result.
//!
//! ```text
//! first   Y[] = sum[j < 33](X[j])
//! next    Y[] = sum[j < 34](X[j])     =>    Y[] = sum[j < 64](select(j < 33 + Step[], X[j], 0))
//! last    Y[] = sum[j < 64](X[j])
//! ```

use std::sync::Arc;

use tunesmith_ir::{
    BinaryOp, DType, Expr, Func, Graph, Index, Interval, Node, Read, Role, Scalar, Stage, Tensor,
    TensorId, ValueId, Var,
};

/// A number that changes by the same amount at each step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    pub first: i64,
    pub slope: i64,
}

impl Line {
    pub fn at(self, step: i64) -> i64 {
        self.first + self.slope * step
    }

    /// `None` unless the third number is in line, and a changing one stays well within 32 bits.
    fn through([first, next, last]: [i64; 3], steps: i64) -> Option<Self> {
        let line = Self { first, slope: next.checked_sub(first)? };
        let is_small = [first, next, last].iter().all(|number| number.unsigned_abs() < 1 << 30);
        ((line.slope == 0 || is_small) && line.at(steps) == last).then_some(line)
    }
}

pub struct Bounded {
    /// Its last input is the step, an `i32` from 0 for the first length to `steps` for the last.
    pub graph: Graph,
    /// The true extents of each output.
    pub outputs: Vec<Vec<Line>>,
}

/// `None` if the graphs differ in more than extents, offsets and integers that are all in line.
pub fn bound(graphs: [&Graph; 3], steps: i64) -> Option<Bounded> {
    let mut graph = graphs[2].clone();
    let is_alike = |other: &Graph| {
        let ends = |node: &'_ Node| (node.inputs.clone(), node.outputs.clone());
        (&other.inputs, &other.outputs, other.values.len())
            == (&graph.inputs, &graph.outputs, graph.values.len())
            && other.nodes.iter().map(ends).eq(graph.nodes.iter().map(ends))
    };
    (is_alike(graphs[0]) && is_alike(graphs[1])).then_some(())?;
    let step = graph.add_value("step", DType::I32, &[]);
    graph.inputs.push(step);

    let mut is_needed = vec![false; graph.values.len()];
    graph.outputs.iter().for_each(|output| is_needed[output.0] = true);
    let mut nodes = Vec::new();
    for (at, mut node) in std::mem::take(&mut graph.nodes).into_iter().enumerate().rev() {
        if node.outputs.iter().any(|output| is_needed[output.0]) {
            node.inputs.iter().for_each(|input| is_needed[input.0] = true);
            let funcs = graphs.map(|graph| &graph.nodes[at].func);
            if funcs.iter().any(|&func| *func != node.func) {
                node.func = bound_func(funcs, steps)?;
                node.inputs.push(step);
            }
            nodes.push(node);
        }
    }
    for id in (0..step.0).map(ValueId).filter(|id| is_needed[id.0]) {
        match graphs.map(|graph| graph.value(id).data.as_ref()) {
            [None, None, None] => {}
            [Some(a), Some(b), Some(c)]
                if [b, c].iter().all(|own| Arc::ptr_eq(a, own) || a == *own) => {}
            [Some(first), Some(next), Some(last)] if first.in_line_with(next, steps)? == **last => {
                nodes.push(growing_weight(&mut graph, id, [first, next], step));
            }
            _ => return None,
        }
    }
    graph.nodes = nodes.into_iter().rev().collect();
    let extents = |&id: &ValueId| lines(graphs.map(|graph| &graph.value(id).shape[..]), steps);
    Some(Bounded { outputs: graph.outputs.iter().map(extents).collect::<Option<_>>()?, graph })
}

/// For extents, which may only grow.
fn lines(lists: [&[i64]; 3], steps: i64) -> Option<Vec<Line>> {
    lists.iter().all(|list| list.len() == lists[0].len()).then_some(())?;
    let line =
        |at: usize| Line::through(lists.map(|list| list[at]), steps).filter(|line| line.slope >= 0);
    (0..lists[0].len()).map(line).collect()
}

/// Makes `id`, a weight such as a shape, the output of a node that computes it from the step.
fn growing_weight(graph: &mut Graph, id: ValueId, ends: [&Arc<Tensor>; 2], step: ValueId) -> Node {
    graph.values[id.0].data = None;
    let (name, dtype) = (graph.value(id).name.clone(), ends[0].dtype());
    let mut func = Func::copy(dtype, ends[0].shape());
    let next = func.declare("Next", dtype, ends[0].shape(), Role::Constant);
    let steps = Expr::read(func.declare("Step", DType::I32, &[], Role::Input), Vec::new());
    let (first, point) =
        (func.stages[0].body.clone(), (0..ends[0].shape().len()).map(|at| Var(at).into()));
    let slope = Expr::read(next, point.collect()) - first.clone();
    func.stages[0].body = first + slope * Expr::Cast(dtype, steps.into());
    let [first, next] = ends.map(|end| graph.add_weight(&name, Arc::clone(end)));
    Node { name, func, inputs: vec![first, next, step], outputs: vec![id] }
}

/// The last function, with the step as one more argument.
fn bound_func(funcs: [&Func; 3], steps: i64) -> Option<Func> {
    let mut func = funcs[2].clone();
    let outline = |func: &Func| {
        let stages: Vec<_> = func.stages.iter().map(|stage| stage.output).collect();
        (
            Vec::from_iter(func.tensors.iter().map(|tensor| tensor.dtype)),
            stages,
            func.outputs.clone(),
        )
    };
    funcs.iter().all(|own| outline(own) == outline(&func)).then_some(())?;
    let shapes =
        (0..func.tensors.len()).map(|at| lines(funcs.map(|own| &own.tensors[at].shape[..]), steps));
    let shapes: Vec<_> = shapes.collect::<Option<_>>()?;
    let step = func.declare("Step", DType::I32, &[], Role::Input);
    for (at, stage) in func.stages.iter_mut().enumerate() {
        let stages = funcs.map(|own| &own.stages[at]);
        let [a, b, c] = stages.map(|own| Vec::from_iter(own.axes.iter().map(|axis| axis.extent)));
        let (extents, rank) = (lines([&a, &b, &c], steps)?, shapes[stage.output.0].len());
        let looping = (0..rank).map(Var).collect();
        let mut binder =
            Binder { func: funcs[2], stage, shapes: &shapes, extents, looping, step, steps };
        stage.body = binder.expr(stages.map(|own| &own.body))?;
    }
    func.verify().ok().map(|()| func)
}

struct Binder<'a> {
    func: &'a Func,
    stage: &'a mut Stage,
    /// The true extents of each tensor, and of each of the stage's axes.
    shapes: &'a [Vec<Line>],
    extents: Vec<Line>,
    /// The axes that run around the current expression.
    looping: Vec<Var>,
    step: TensorId,
    steps: i64,
}

fn integer(value: i64) -> Expr {
    Expr::Const(Scalar::from_int(DType::I32, value))
}

fn choose(conditions: impl IntoIterator<Item = Expr>, yes: Expr, no: Scalar) -> Expr {
    match conditions.into_iter().reduce(|a, b| Expr::binary(BinaryOp::And, a, b)) {
        Some(all) => Expr::Select(all.into(), yes.into(), Expr::Const(no).into()),
        None => yes,
    }
}

impl Binder<'_> {
    /// An index plus a multiple of the step, in 32 bits so that it fits a vector's lanes.
    fn shifted(&self, index: Index, slope: i64) -> Option<Expr> {
        Interval { lo: -1 << 30, hi: 1 << 30 }
            .covers(index.bounds(&self.stage.ranges()))
            .then_some(())?;
        let start =
            index.as_constant().map_or(Expr::Cast(DType::I32, Expr::Index(index).into()), integer);
        let step = Expr::read(self.step, Vec::new());
        Some(match slope {
            0 => start,
            1 => start + step,
            _ => start + step * integer(slope),
        })
    }

    fn line(&self, line: Line) -> Option<Expr> {
        self.shifted(line.first.into(), line.slope)
    }

    /// An index at the first length, and what each step adds to it.
    fn index(&self, indices: [&Index; 3]) -> Option<(Index, i64)> {
        indices.iter().all(|own| own.terms() == indices[0].terms()).then_some(())?;
        Some((indices[0].clone(), Line::through(indices.map(Index::constant), self.steps)?.slope))
    }

    /// The tests that these axes are within their true extents.
    fn inside(&self, vars: &[Var]) -> Option<Vec<Expr>> {
        let growing = vars.iter().filter(|var| self.extents[var.0].slope > 0);
        let test = |&var: &Var| {
            Some(Expr::binary(
                BinaryOp::Lt,
                self.shifted(var.into(), 0)?,
                self.line(self.extents[var.0])?,
            ))
        };
        growing.map(test).collect()
    }

    /// Indices and whole numbers, as [`Self::index`] gives them.
    fn position(&self, exprs: [&Expr; 3]) -> Option<(Index, i64)> {
        let [a, b, c] = exprs.map(|expr| match *expr {
            Expr::Index(ref index) => Some(index.clone()),
            Expr::Const(Scalar::I64(value)) => Some(value.into()),
            Expr::Const(Scalar::I32(value)) => Some(i64::from(value).into()),
            Expr::Const(value) => {
                value.as_float().filter(|own| own.fract() == 0.0).map(|own| (own as i64).into())
            }
            _ => None,
        });
        self.index([&a?, &b?, &c?])
    }

    fn expr(&mut self, exprs: [&Expr; 3]) -> Option<Expr> {
        let [a, b, c] = exprs.map(|expr| expr.children().collect::<Vec<_>>());
        let child = |at: usize| Some([*a.get(at)?, *b.get(at)?, *c.get(at)?]);
        let bare = exprs.map(|expr| {
            let mut bare = expr.clone();
            bare.children_mut().for_each(|child| *child = Expr::float(0.0));
            bare
        });
        let is_same = bare[0] == bare[1] && bare[0] == bare[2];
        let moves =
            |left, right| matches!((left, right), (Some((_, a)), Some((_, b))) if (a, b) != (0, 0));
        Some(match exprs {
            [Expr::Read(a), Expr::Read(b), Expr::Read(c)] => self.read([a, b, c])?,
            _ if !is_same => {
                let (index, slope) = self.position(exprs)?;
                Expr::Cast(exprs[0].dtype(&self.func.tensors), self.shifted(index, slope)?.into())
            }
            [&Expr::Binary(op, ..), ..]
                if op.is_comparison()
                    && moves(self.position(child(0)?), self.position(child(1)?)) =>
            {
                let (left, right) = (self.position(child(0)?)?, self.position(child(1)?)?);
                Expr::binary(op, self.shifted(left.0, left.1)?, self.shifted(right.0, right.1)?)
            }
            [Expr::Reduce(op, vars, term), ..] => {
                self.looping.extend(vars);
                let (identity, term) =
                    (op.identity(term.dtype(&self.func.tensors)), self.expr(child(0)?)?);
                self.looping.truncate(self.looping.len() - vars.len());
                Expr::Reduce(*op, vars.clone(), choose(self.inside(vars)?, term, identity).into())
            }
            // A lookup must fail past the true extent, and never for a point that does not count.
            [Expr::Lookup(var, index, _), ..] => {
                let (dtype, extent) = (index.dtype(&self.func.tensors), self.extents[var.0]);
                let mut index = self.expr(child(0)?)?;
                if extent.slope > 0 {
                    let end = Expr::Cast(dtype, self.line(extent)?.into());
                    let is_below = Expr::binary(BinaryOp::Lt, index.clone(), end);
                    index = choose([is_below], index, Scalar::from_int(dtype, -1));
                }
                let index = choose(self.inside(&self.looping)?, index, Scalar::from_int(dtype, 0));
                Expr::Lookup(*var, index.into(), self.expr(child(1)?)?.into())
            }
            _ => {
                let [mut expr, ..] = bare;
                for (at, own) in expr.children_mut().enumerate() {
                    *own = self.expr(child(at)?)?;
                }
                expr
            }
        })
    }

    fn read(&mut self, reads: [&Read; 3]) -> Option<Expr> {
        let mut read = reads[2].clone();
        reads.iter().all(|own| (own.tensor, own.fill) == (read.tensor, read.fill)).then_some(())?;
        let (mut conditions, mut moving) = (Vec::new(), None);
        for (axis, &extent) in self.shapes[read.tensor.0].iter().enumerate() {
            let (index, slope) = self.index(reads.map(|own| &own.subscripts[axis]))?;
            if extent == (Line { first: 1, slope: 0 }) && slope != 0 {
                conditions.push(Expr::binary(
                    BinaryOp::Eq,
                    self.shifted(index, slope)?,
                    integer(0),
                ));
                read.subscripts[axis] = 0.into();
                continue;
            }
            if extent.slope > 0 {
                let at = self.shifted(index.clone(), slope)?;
                conditions.push(Expr::binary(BinaryOp::Lt, at, self.line(extent)?));
            }
            if slope != 0 {
                let step =
                    *moving.get_or_insert_with(|| self.stage.add_axis("step", self.steps + 1));
                read.subscripts[axis] = index + Index::from(step) * slope;
            }
        }
        let (fill, dtype) = (read.fill, self.func.tensor(read.tensor).dtype);
        let value = match moving {
            None => Expr::Read(read),
            Some(step) => {
                // Points that do not count may stray.
                read.fill = Some(fill.unwrap_or(Scalar::from_int(dtype, 0)));
                Expr::Lookup(
                    step,
                    Expr::read(self.step, Vec::new()).into(),
                    Expr::Read(read).into(),
                )
            }
        };
        Some(match fill {
            Some(fill) => choose(conditions, value, fill),
            None => value,
        })
    }
}
