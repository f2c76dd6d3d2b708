//! An operator as a function: a sequence of stages that each define a tensor element by element.

use serde::{Deserialize, Serialize};

use crate::{DType, Expr, Interval, Numerics, Role, Shape, Size, TensorDecl, TensorId, Var, sizes};

/// An index that runs over `0..extent`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Axis {
    pub name: String,
    pub extent: Size,
}

impl Axis {
    pub fn new(name: impl Into<String>, extent: impl Into<Size>) -> Self {
        Self { name: name.into(), extent: extent.into() }
    }

    /// An axis for each extent, named `a0`, `a1` and so on.
    pub fn of_shape(shape: &[Size]) -> Vec<Self> {
        shape.iter().enumerate().map(|(at, &extent)| Self::new(format!("a{at}"), extent)).collect()
    }
}

/// The definition of one tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stage {
    pub output: TensorId,
    /// The axis of each variable in the body. The output's axes come first, in order. The rest are
    /// each bound by exactly one reduction or lookup. Names are distinct.
    pub axes: Vec<Axis>,
    pub body: Expr,
}

impl Stage {
    pub(crate) fn name_of(&self, var: Var) -> &str {
        &self.axes[var.0].name
    }

    /// The range of each variable, by position.
    pub fn ranges(&self) -> Vec<Interval> {
        self.axes.iter().map(|axis| Interval::below(axis.extent)).collect()
    }

    /// Whether any subscript is data-dependent: see [`Expr::Lookup`].
    pub fn has_lookup(&self) -> bool {
        self.body.any(&|node| matches!(node, Expr::Lookup(..)))
    }

    /// Whether an axis or an index has an open size. Such a stage cannot be computed at load, even
    /// if it reads only constants.
    pub fn is_open(&self) -> bool {
        self.axes.iter().any(|axis| axis.extent.is_open()) || self.body.is_open()
    }

    /// Replaces the id of each tensor that the stage defines or reads.
    pub fn renumber(&mut self, new_id: impl Fn(TensorId) -> TensorId) {
        self.output = new_id(self.output);
        self.body.rewrite(&mut |expr| {
            if let Expr::Read(read) = expr {
                read.tensor = new_id(read.tensor);
            }
        });
    }

    /// Adds an axis named `name`, with a number appended if that name is taken.
    pub fn add_axis(&mut self, name: &str, extent: impl Into<Size>) -> Var {
        let name = unused_name(name, |name| self.axes.iter().any(|axis| axis.name == name));
        self.axes.push(Axis::new(name, extent));
        Var(self.axes.len() - 1)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Func {
    pub name: String,
    /// The arguments and the computed tensors. Their names are distinct identifiers.
    pub tensors: Vec<TensorDecl>,
    /// One stage for each computed tensor. A stage reads only arguments, earlier stages and, in a
    /// [recurrence](crate::Recurrence), itself.
    pub stages: Vec<Stage>,
    /// The computed tensors that the function returns, with no repeats.
    pub outputs: Vec<TensorId>,
    /// The rewrites that the arithmetic allows. This is not printed, so a task has the same key,
    /// and the same tuning records, at every level.
    pub numerics: Numerics,
}

impl Func {
    /// A function that copies its one input.
    pub fn copy(dtype: DType, shape: &[impl Into<Size> + Copy]) -> Self {
        let mut func = Self { name: "Identity".into(), ..Self::default() };
        let source = func.declare("X", dtype, shape, Role::Input);
        func.outputs = vec![func.define_copy("Y", source)];
        func
    }

    /// Appends a stage that copies a tensor.
    pub fn define_copy(&mut self, name: &str, source: TensorId) -> TensorId {
        let axes = Axis::of_shape(&self.tensor(source).shape);
        let body = Expr::read(source, (0..axes.len()).map(|axis| Var(axis).into()).collect());
        self.define_narrow(name, axes.len(), axes, body)
    }

    pub fn tensor(&self, id: TensorId) -> &TensorDecl {
        &self.tensors[id.0]
    }

    pub fn find(&self, name: &str) -> Option<TensorId> {
        self.tensors.iter().position(|tensor| tensor.name == name).map(TensorId)
    }

    /// The inputs and constants, in the order that a caller passes them.
    pub fn arguments(&self) -> impl Iterator<Item = TensorId> {
        (0..self.tensors.len()).map(TensorId).filter(|&id| self.tensor(id).role != Role::Computed)
    }

    /// The position of the stage that defines `tensor`.
    pub fn stage_of(&self, tensor: TensorId) -> Option<usize> {
        self.stages.iter().position(|stage| stage.output == tensor)
    }

    /// Whether any subscript is data-dependent: see [`Expr::Lookup`].
    pub fn has_lookup(&self) -> bool {
        self.stages.iter().any(Stage::has_lookup)
    }

    /// Whether any shape, axis or index has an open size.
    pub fn is_open(&self) -> bool {
        self.tensors.iter().any(|t| t.shape.is_open()) || self.stages.iter().any(Stage::is_open)
    }

    /// Extracts some stages as a function whose output is the last. Also returns the id in `self` of
    /// each of its arguments.
    pub fn stages_alone(&self, stages: &[Stage]) -> (Self, Vec<TensorId>) {
        let mut func = Self { name: self.name.clone(), numerics: self.numerics, ..Self::default() };
        let (computed, mut ids) = (Vec::from_iter(stages.iter().map(|it| it.output)), Vec::new());
        for id in stages.iter().flat_map(|stage| stage.body.reads()).map(|read| read.tensor) {
            ids.extend((!computed.contains(&id) && !ids.contains(&id)).then_some(id));
        }
        let arguments = ids.clone();
        ids.extend(&computed);
        for id in &ids {
            let TensorDecl { name, dtype, shape, role } = self.tensor(*id);
            let role = match role {
                _ if computed.contains(id) => Role::Computed,
                Role::Constant => Role::Constant,
                _ => Role::Input,
            };
            func.declare(name, *dtype, shape, role);
        }
        let local = |id| TensorId(ids.iter().position(|&other| other == id).expect("it is listed"));
        for mut stage in stages.iter().cloned() {
            stage.renumber(local);
            func.outputs = vec![stage.output];
            func.stages.push(stage);
        }
        (func, arguments)
    }

    /// Declares a tensor named `name`, with a number appended if that name is taken.
    pub fn declare(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[impl Into<Size> + Copy],
        role: Role,
    ) -> TensorId {
        let name = unused_name(name, |name| self.find(name).is_some());
        self.tensors.push(TensorDecl { name, dtype, shape: sizes(shape), role });
        TensorId(self.tensors.len() - 1)
    }

    /// Appends a stage. The first `rank` of `axes` are those of the new tensor.
    pub fn define(&mut self, name: &str, rank: usize, axes: Vec<Axis>, body: Expr) -> TensorId {
        let shape: Vec<Size> = axes[..rank].iter().map(|axis| axis.extent).collect();
        let output = self.declare(name, body.dtype(&self.tensors), &shape, Role::Computed);
        self.stages.push(Stage { output, axes, body });
        output
    }

    /// Like [`Self::define`], but the tensor has the expression's [storage](Expr::storage) type.
    pub fn define_narrow(
        &mut self,
        name: &str,
        rank: usize,
        axes: Vec<Axis>,
        body: Expr,
    ) -> TensorId {
        let storage = body.storage(&self.tensors);
        let output = self.define(name, rank, axes, body);
        self.tensors[output.0].dtype = storage;
        output
    }
}

fn unused_name(wanted: &str, taken: impl Fn(&str) -> bool) -> String {
    let mut name = wanted.to_owned();
    let mut number = 1;
    while taken(&name) {
        number += 1;
        name = format!("{wanted}{number}");
    }
    name
}
