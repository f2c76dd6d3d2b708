//! Replaces the symbols in a function's or a graph's sizes, by numbers or by other sizes.
//!
//! ```text
//! Y[i < $0] = sum[k < $0 + 2](X[i, k]) / f32($0 + 2)    $0 = 6    Y[i < 6] = sum[k < 8](X[i, k]) / f32(8)
//! ```

use std::collections::BTreeSet;

use crate::region::Region;
use crate::{Expr, Func, Graph, Interval, Scalar, Size, SizeSymbol, Task, Var};

impl Func {
    /// Replaces every symbol, and simplifies the indices. A read that can no longer leave its
    /// tensor loses its fill, and an axis that becomes 1 is
    /// [respelled](crate::Stage::respell_unit_axis).
    pub fn map_sizes(&mut self, replace: &impl Fn(SizeSymbol) -> Size) {
        if !self.is_open() {
            return;
        }
        let shapes = self.tensors.iter_mut().flat_map(|tensor| &mut tensor.shape);
        shapes.for_each(|size| *size = size.substitute(replace));
        for stage in &mut self.stages {
            let rank = self.tensors[stage.output.0].shape.len();
            let open = Vec::from_iter((0..rank).filter(|&at| stage.axes[at].extent.is_open()));
            stage.axes.iter_mut().for_each(|axis| axis.extent = axis.extent.substitute(replace));
            let ranges = stage.ranges();
            // A converted size becomes one literal, as it is where it was fixed all along.
            stage.body.rewrite(&mut |node| {
                if let Expr::Cast(dtype, operand) = node
                    && !dtype.is_narrow()
                    && let Some(size) = operand.as_size().filter(|size| size.is_open())
                    && let Some(number) = size.substitute(replace).fixed()
                {
                    *node = Expr::Const(Scalar::from_int(*dtype, number));
                }
            });
            stage.body.rewrite(&mut |node| match node {
                Expr::Index(index) => match index.as_size().filter(|size| size.is_open()) {
                    Some(size) => *node = Expr::size(size.substitute(replace)),
                    None => *index = index.map_sizes(replace, &ranges),
                },
                Expr::Table(_, index) => *index = index.map_sizes(replace, &ranges),
                Expr::Read(read) => {
                    read.subscripts.iter_mut().for_each(|at| *at = at.map_sizes(replace, &ranges));
                    let shape = &self.tensors[read.tensor.0].shape;
                    read.fill = read.fill.filter(|_| !read.stays_inside(shape, &ranges));
                }
                _ => {}
            });
            for axis in open {
                if stage.axes[axis].extent == 1 {
                    stage.respell_unit_axis(Var(axis), &self.tensors);
                }
            }
        }
    }

    /// Gives a fill to each read that cannot be proved to stay inside its tensor. The importer's
    /// guards keep such reads inside, but proofs know only each symbol's own range.
    pub fn fill_unproven_reads(&mut self) {
        for stage in &mut self.stages {
            let ranges = stage.ranges();
            stage.body.rewrite(&mut |node| {
                let Expr::Read(read) = node else { return };
                let tensor = &self.tensors[read.tensor.0];
                if read.fill.is_none() && !read.stays_inside(&tensor.shape, &ranges) {
                    read.fill = Some(Scalar::from_int(tensor.dtype, 0));
                }
            });
        }
    }

    /// The symbols that the function's sizes depend on.
    pub fn symbols(&self) -> BTreeSet<SizeSymbol> {
        let mut symbols = BTreeSet::new();
        let mut add = |size: Size| size.for_each_symbol(&mut |symbol| _ = symbols.insert(symbol));
        self.tensors.iter().flat_map(|tensor| &tensor.shape).for_each(|&size| add(size));
        for stage in &self.stages {
            stage.axes.iter().for_each(|axis| add(axis.extent));
            stage.body.visit(&mut |node| {
                let open = node.indices().iter().filter(|index| index.is_open());
                open.for_each(|index| index.for_each_size(&mut add));
            });
        }
        symbols
    }
}

impl crate::Read {
    /// Whether every subscript can be proved to stay within the tensor's shape.
    pub fn stays_inside(&self, shape: &[Size], ranges: &[Interval]) -> bool {
        self.subscripts.iter().zip(shape).all(|(at, &extent)| at.is_below(extent, ranges))
    }
}

impl Task {
    /// The task with fixed sizes that this one is when each symbol has its typical value.
    pub fn at_typical_sizes(&self) -> Self {
        let mut task = self.clone();
        task.func.map_sizes(&|symbol| symbol.typical.into());
        task.embeddings.clear();
        task
    }
}

impl Graph {
    pub fn is_open(&self) -> bool {
        self.inputs.iter().any(|&id| self.value(id).shape.iter().any(|size| size.is_open()))
            || self.nodes.iter().any(|node| node.func.is_open())
            || self.regions.iter().flat_map(Region::nested).any(Region::is_open)
    }

    /// Replaces every symbol, in the values' shapes and the nodes' functions.
    pub fn map_sizes(&mut self, replace: &impl Fn(SizeSymbol) -> Size) {
        let shapes = self.values.iter_mut().flat_map(|value| &mut value.shape);
        shapes.for_each(|size| *size = size.substitute(replace));
        self.nodes.iter_mut().for_each(|node| node.func.map_sizes(replace));
        self.regions.iter_mut().for_each(|region| region.map_sizes(replace));
    }
}
