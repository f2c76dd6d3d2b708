//! Replaces a task's 4-bit tensors by the words or bytes that hold their elements, so that
//! schedules and back ends address only whole bytes.
//!
//! ```text
//! W: u4[16, 64]    .. W[j, k] ..    =>    W: i32[16, 8]    .. nibble(W[j, k / 8], k % 8) ..
//! ```
//!
//! No byte moves, so the task takes the same buffers as before.

use crate::{
    Axis, BinaryOp, DType, Expr, Index, Interval, Layout, Piece, Read, Role, Shape, Size, Stage,
    Task, TensorId, Var,
};

/// How a 4-bit tensor's elements are grouped into units of memory.
#[derive(Clone)]
struct Units {
    dtype: DType,
    shape: Vec<Size>,
    /// The axis along which a unit's elements follow each other. With none, the tensor's rows do
    /// not fill whole bytes, and it is seen as one long row.
    axis: Option<usize>,
    /// The elements in a unit: 8 in an `i32`, or 2 in a `u8`.
    count: i64,
}

impl Task {
    pub fn pack_nibbles(&mut self) {
        let mut units = vec![None; self.func.tensors.len()];
        for (id, tensor) in self.func.tensors.iter_mut().enumerate() {
            let is_port =
                tensor.role != Role::Computed || self.func.outputs.contains(&TensorId(id));
            if tensor.dtype.bits() == 4 && is_port {
                let packed = Units::of(tensor.dtype, &tensor.shape, &self.layouts[id]);
                (tensor.dtype, tensor.shape) = packed.declaration();
                self.layouts[id] = packed.layout(&self.layouts[id]);
                units[id] = Some(packed);
            }
            tensor.dtype = tensor.dtype.in_bytes();
        }
        if units.iter().all(Option::is_none) {
            return;
        }
        for mut stage in std::mem::take(&mut self.func.stages) {
            if let Some(packed) = &units[stage.output.0] {
                stage = self.writing_units(stage, packed, &units);
            } else {
                read_units(&mut stage, &units);
            }
            self.func.stages.push(stage);
        }
    }

    /// The stage that packs a 4-bit output. Its elements are first computed in bytes, by a new
    /// stage, unless they are only copied.
    fn writing_units(
        &mut self,
        mut stage: Stage,
        packed: &Units,
        units: &[Option<Units>],
    ) -> Stage {
        let (output, rank) = (stage.output, packed.shape.len());
        let axes = Axis::of_shape(&self.func.tensor(output).shape);
        let point = |rank: usize| Vec::from_iter((0..rank).map(|axis| Index::from(Var(axis))));
        if let Expr::Read(Read { tensor, subscripts, fill: None }) = &stage.body
            && *subscripts == point(rank)
            && units[tensor.0].as_ref().is_some_and(|source| {
                (&source.shape, source.axis, source.count)
                    == (&packed.shape, packed.axis, packed.count)
            })
        {
            return Stage { output, body: Expr::read(*tensor, point(axes.len())), axes };
        }
        read_units(&mut stage, units);
        let name = format!("{}_bytes", self.func.tensor(output).name);
        let bytes =
            self.func.declare(&name, packed.dtype.in_bytes(), &packed.shape, Role::Computed);
        self.layouts.push(Layout::row_major(rank));
        self.func.stages.push(Stage { output: bytes, ..stage });

        let ranges = Vec::from_iter(axes.iter().map(|axis| Interval::below(axis.extent)));
        let member = |number: i64| {
            let mut subscripts = point(rank);
            let position = Index::from(Var(packed.axis.unwrap_or(0))) * packed.count + number;
            for (axis, subscript) in subscripts.iter_mut().enumerate() {
                let row = position.div_floor(packed.shape[axis + 1..].elements(), &ranges);
                *subscript = match packed.axis {
                    Some(along) if along != axis => continue,
                    Some(_) => position.clone(),
                    None if axis == 0 => row,
                    None => row.mod_floor(packed.shape[axis], &ranges),
                };
            }
            let mut read = Read { tensor: bytes, subscripts, fill: None };
            if !read.stays_inside(&packed.shape, &ranges) {
                read.fill = Some(crate::Scalar::I32(0));
            }
            let low = Expr::Cast(DType::U4, Expr::Read(read).into());
            low * Expr::number(DType::I32, f64::from(1 << (4 * number)))
        };
        let members = (1..if rank == 0 { 1 } else { packed.count }).map(member);
        Stage { output, axes: axes.clone(), body: members.fold(member(0), |sum, next| sum + next) }
    }
}

fn read_units(stage: &mut Stage, units: &[Option<Units>]) {
    let ranges = stage.ranges();
    stage.body.rewrite(&mut |node| {
        if let Expr::Read(read) = node
            && let Some(Some(packed)) = units.get(read.tensor.0)
        {
            *node = packed.element(read, &ranges);
        }
    });
}

impl Units {
    fn of(dtype: DType, shape: &[Size], layout: &Layout) -> Self {
        let found =
            layout.0.last().filter(|piece| piece.step == 1).and_then(|&Piece { axis, .. }| {
                let block = layout.steps(axis).into_iter().rfind(|&step| step > 1);
                let run = block.or(shape[axis].fixed())?;
                Some((axis, [8, 2].into_iter().find(|count| run % count == 0)?))
            });
        let (axis, count) = found.unzip();
        Self { dtype, shape: shape.to_vec(), axis, count: count.unwrap_or(2) }
    }

    fn declaration(&self) -> (DType, Vec<Size>) {
        let mut shape =
            if self.axis.is_some() { self.shape.clone() } else { vec![self.shape.elements()] };
        let extent = &mut shape[self.axis.unwrap_or(0)];
        *extent = extent.div_ceil(self.count);
        (if self.count == 8 { DType::I32 } else { DType::U8 }, shape)
    }

    fn layout(&self, old: &Layout) -> Layout {
        let Some(axis) = self.axis else { return Layout::row_major(1) };
        let mut pieces = old.0.clone();
        if old.steps(axis).contains(&self.count) {
            pieces.pop();
        }
        for piece in pieces.iter_mut().filter(|piece| piece.axis == axis) {
            piece.step = (piece.step / self.count).max(1);
        }
        Layout(pieces)
    }

    /// The expression for one of the old tensor's elements.
    fn element(&self, read: &Read, ranges: &[Interval]) -> Expr {
        let mut subscripts = match self.axis {
            Some(_) => read.subscripts.clone(),
            None => {
                let digits = read.subscripts.iter().zip(&self.shape);
                vec![digits.fold(Index::default(), |sum, (at, &extent)| sum * extent + at.clone())]
            }
        };
        let along = &mut subscripts[self.axis.unwrap_or(0)];
        let position =
            Expr::Cast(DType::I32, Expr::Index(along.mod_floor(self.count, ranges)).into());
        *along = along.div_floor(self.count, ranges);
        let mut unit = Read { tensor: read.tensor, subscripts, fill: None };
        if !unit.stays_inside(&self.declaration().1, ranges) {
            unit.fill = Some(crate::Scalar::I32(0));
        }
        let mut value = Expr::binary(BinaryOp::Nibble, Expr::Read(unit), position);
        if self.dtype == DType::I4 {
            value = Expr::Cast(DType::I4, value.into());
        }
        let tests = read
            .subscripts
            .iter()
            .zip(&self.shape)
            .filter(|(at, size)| !at.is_below(**size, ranges));
        let tests = tests.flat_map(|(at, &extent)| {
            let at = || Expr::Index(at.clone());
            [
                Expr::binary(BinaryOp::Le, Expr::size(0), at()),
                Expr::binary(BinaryOp::Lt, at(), Expr::size(extent)),
            ]
        });
        match (tests.reduce(|a, b| Expr::binary(BinaryOp::And, a, b)), read.fill) {
            (Some(inside), Some(fill)) => {
                Expr::Select(inside.into(), value.into(), Expr::Const(fill).into())
            }
            _ => value,
        }
    }
}
