//! The form of the graph that the passes rewrite. All its stages refer to one table of tensors, so
//! a stage can move from one node to another without being renumbered.

use std::collections::{HashMap, HashSet};
use std::iter::repeat;
use std::sync::Arc;

use tunesmith_ir::region::Region;
use tunesmith_ir::{
    Axis, DType, Expr, Func, Graph, Index, Node, Numerics, Read, Role, Scalar, Stage, Tensor,
    TensorDecl, TensorId, ValueId, Var,
};

use crate::expr::{substitute, variables};
use crate::ordered::is_ordered;
use crate::{Optimized, constant_values};

/// A fusion group: the stages that will become one node.
pub struct Group {
    pub name: String,
    /// The name of the node's function, which says what it does.
    pub operator: String,
    pub stages: Vec<Stage>,
}

/// A graph as a list of groups of stages, in the order in which they run.
pub struct StageGraph {
    /// All tensors, named after the graph's values. One that is computed at load counts as a
    /// constant.
    pub tensors: Vec<TensorDecl>,
    pub groups: Vec<Group>,
    /// The graph's outputs, and then the tensors that its regions and its ordered groups read.
    pub outputs: Vec<TensorId>,
    /// The loosest numerics that any stage may have.
    pub numerics: Numerics,
    /// The outputs that a region or a later segment reads, and whose rounding it may magnify.
    pub segment_outputs: Vec<TensorId>,
    inputs: Vec<TensorId>,
    /// How many of `outputs` the graph returns.
    returned: usize,
    /// The recurrences and scatters. To the passes, what they compute is like an input.
    ordered: Vec<Group>,
    regions: Vec<Region>,
    weights: HashMap<TensorId, Arc<Tensor>>,
}

impl StageGraph {
    pub fn new(graph: Graph) -> Self {
        let ids = |values: &[ValueId]| values.iter().map(|value| TensorId(value.0)).collect();
        let region_reads = Vec::from_iter(graph.region_reads());
        let mut this = Self {
            tensors: Vec::new(),
            groups: Vec::new(),
            outputs: ids(&[&graph.outputs[..], &region_reads].concat()),
            numerics: graph.nodes.iter().map(|node| node.func.numerics).min().unwrap_or_default(),
            segment_outputs: ids(&[graph.segment_outputs, region_reads].concat()),
            inputs: ids(&graph.inputs),
            returned: graph.outputs.len(),
            ordered: Vec::new(),
            regions: graph.regions,
            weights: HashMap::new(),
        };
        for value in graph.values {
            let role = if value.data.is_some() { Role::Constant } else { Role::Input };
            let (name, dtype, shape) = (value.name, value.dtype, value.shape);
            let id = this.declare(TensorDecl { name, dtype, shape, role });
            this.weights.extend(value.data.map(|data| (id, data)));
        }
        graph.nodes.into_iter().for_each(|node| this.add_node(node));
        this
    }

    fn add_node(&mut self, Node { name, mut func, inputs, outputs }: Node) {
        // An argument may have become constant, if an earlier node computes it from constants.
        for (argument, value) in func.arguments().zip(&inputs).collect::<Vec<_>>() {
            let constant = self.is_constant(TensorId(value.0));
            func.tensors[argument.0].role = if constant { Role::Constant } else { Role::Input };
        }
        let (is_ordered, arguments) =
            (is_ordered(&func), Vec::from_iter(inputs.iter().map(|it| TensorId(it.0))));
        if !is_ordered {
            func.fuse_stages();
        }
        let interface =
            func.arguments().zip(inputs).chain(func.outputs.iter().copied().zip(outputs));
        let mut global: HashMap<_, _> =
            interface.map(|(id, value)| (id, TensorId(value.0))).collect();
        for stage in &mut func.stages {
            global.entry(stage.output).or_insert_with(|| {
                let local = &func.tensors[stage.output.0];
                self.declare(TensorDecl { name: format!("{name}.{}", local.name), ..local.clone() })
            });
            stage.renumber(|id| global[&id]);
            let constant = self.runs_at_load(&stage.body, &stage.axes);
            let constant = constant && !self.outputs.contains(&stage.output);
            self.tensors[stage.output.0].role = match (is_ordered, constant) {
                (true, _) => Role::Input,
                (_, true) => Role::Constant,
                _ => Role::Computed,
            };
        }
        let group = Group { name, operator: func.name, stages: func.stages };
        if is_ordered {
            self.outputs.extend(&arguments);
            self.segment_outputs.extend(arguments);
            self.ordered.push(group);
        } else {
            self.groups.push(group);
        }
    }

    fn declare(&mut self, tensor: TensorDecl) -> TensorId {
        self.tensors.push(tensor);
        TensorId(self.tensors.len() - 1)
    }

    pub fn tensor(&self, id: TensorId) -> &TensorDecl {
        &self.tensors[id.0]
    }

    pub fn is_constant(&self, id: TensorId) -> bool {
        self.tensor(id).role == Role::Constant
    }

    /// The data of a stored weight. `None` for any other tensor, even one computed at load.
    pub fn stored(&self, id: TensorId) -> Option<&Tensor> {
        self.weights.get(&id).map(|tensor| &**tensor)
    }

    /// The value of `expr` if it is a float literal, or reads a stored float with one element.
    pub fn number(&self, expr: &Expr) -> Option<f64> {
        match expr {
            Expr::Const(value) => value.as_float(),
            Expr::Read(Read { tensor, fill: None, .. }) if self.tensor(*tensor).elements() == 1 => {
                self.stored(*tensor)?.get(0).as_float()
            }
            _ => None,
        }
    }

    /// The value of `expr` if it is a literal, or reads a stored tensor whose elements are all equal.
    pub fn uniform(&self, expr: &Expr) -> Option<Scalar> {
        match expr {
            Expr::Const(value) => Some(*value),
            Expr::Read(Read { tensor, fill: None, .. }) => {
                let (stored, count) =
                    (self.stored(*tensor)?, self.tensor(*tensor).elements().typical());
                (1..count as usize).all(|at| stored.get(at) == stored.get(0)).then(|| stored.get(0))
            }
            _ => None,
        }
    }

    fn reads_only_constants(&self, expr: &Expr) -> bool {
        expr.reads().iter().all(|read| self.is_constant(read.tensor))
    }

    /// Whether a stage with this body and these axes can be computed at load, when no open size has
    /// a value yet.
    fn runs_at_load(&self, body: &Expr, axes: &[Axis]) -> bool {
        self.reads_only_constants(body)
            && !body.is_open()
            && !axes.iter().any(|axis| axis.extent.is_open())
    }

    /// Whether [`tabulate`](Self::tabulate) would make a constant of this part of a stage.
    pub fn is_known_at_load(&self, expr: &Expr, axes: &[Axis]) -> bool {
        self.runs_at_load(expr, &[])
            && !variables(expr).iter().any(|var| axes[var.0].extent.is_open())
    }

    /// For each tensor, whether no input's elements affect it. These are the constants, and what
    /// would be constant if the open sizes were fixed.
    pub fn input_independent(&self) -> Vec<bool> {
        let mut independent = Vec::from_iter(self.tensors.iter().map(|t| t.role == Role::Constant));
        let mut is_open = vec![false; self.tensors.len()];
        let stages = self.groups.iter().flat_map(|group| &group.stages);
        for stage in stages.filter(|stage| !self.is_constant(stage.output)) {
            let reads = stage.body.reads();
            if reads.iter().all(|read| independent[read.tensor.0])
                && (stage.is_open() || reads.iter().any(|read| is_open[read.tensor.0]))
            {
                (independent[stage.output.0], is_open[stage.output.0]) = (true, true);
            }
        }
        independent
    }

    /// Appends a group that computes a new tensor, with an element for each point of `axes`.
    pub fn define(&mut self, name: String, axes: Vec<Axis>, body: Expr) -> TensorId {
        let dtype = body.dtype(&self.tensors);
        self.define_as(name, axes.len(), axes, body, dtype)
    }

    /// The read of a tensor's element in a stage that has the same axes.
    pub fn whole_read(&self, tensor: TensorId) -> Expr {
        Expr::read(tensor, (0..self.tensor(tensor).shape.len()).map(|at| Var(at).into()).collect())
    }

    /// Defines `SOURCE.PART`, which has the shape of `source`.
    pub fn define_like(
        &mut self,
        source: TensorId,
        part: &str,
        body: Expr,
        dtype: DType,
    ) -> TensorId {
        let TensorDecl { name, shape, .. } = self.tensor(source);
        let axes = Axis::of_shape(shape);
        self.define_as(format!("{name}.{part}"), axes.len(), axes, body, dtype)
    }

    /// Like [`Self::define`], for a tensor of this type that has the first `rank` of the axes.
    pub fn define_as(
        &mut self,
        name: String,
        rank: usize,
        axes: Vec<Axis>,
        body: Expr,
        dtype: DType,
    ) -> TensorId {
        let shape = axes[..rank].iter().map(|axis| axis.extent).collect();
        let role = if self.runs_at_load(&body, &axes) { Role::Constant } else { Role::Computed };
        let output = self.declare(TensorDecl { name, dtype, shape, role });
        self.add_group(Stage { output, axes, body });
        output
    }

    /// Appends a group that holds only `stage`.
    pub fn add_group(&mut self, stage: Stage) {
        let name = self.tensor(stage.output).name.clone();
        let operator = if self.is_constant(stage.output) { "constant" } else { "table" };
        self.groups.push(Group { name, operator: operator.into(), stages: vec![stage] });
    }

    /// Moves a pointwise expression over `axes` into a new tensor, and returns a read of that
    /// tensor. A literal, or a read that already has this form, is returned unchanged.
    pub fn tabulate(&mut self, name: String, mut expr: Expr, axes: &[Axis]) -> Expr {
        let vars = variables(&expr);
        let subscripts: Vec<Index> = vars.iter().map(|&var| var.into()).collect();
        match &expr {
            Expr::Const(_) => return expr,
            Expr::Read(read) if read.subscripts == subscripts => return expr,
            _ => {}
        }
        let axes: Vec<Axis> = vars.iter().map(|var| axes[var.0].clone()).collect();
        substitute(&mut expr, &axes, |var| Var(vars.partition_point(|&v| v < var)).into());
        Expr::read(self.define(name, axes, expr), subscripts)
    }

    /// How many reads each tensor has. Being an output of the graph counts as one.
    pub fn read_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.tensors.len()];
        let stages = self.groups.iter().flat_map(|group| &group.stages);
        stages.flat_map(|stage| stage.body.reads()).for_each(|read| counts[read.tensor.0] += 1);
        self.outputs.iter().for_each(|output| counts[output.0] += 1);
        counts
    }

    /// Converts back to a graph with row-major values, no unused weights, and operands in canonical
    /// order. `numerics` gives the level of each tensor's stage; a node takes the strictest of its
    /// stages.
    pub fn into_graph(mut self, numerics: &[Numerics]) -> Optimized {
        let mut numerics = numerics.to_vec();
        self.restore_ordered(&mut numerics);
        let (mut graph, mut values) = (Graph::default(), HashMap::new());
        let mut values_of = |graph: &mut Graph, ids: &[TensorId]| -> Vec<ValueId> {
            let mut add = |id: TensorId| match (self.tensor(id), self.weights.get(&id)) {
                (tensor, Some(data)) => graph.add_weight(&tensor.name, data.clone()),
                (tensor, None) => graph.add_value(&tensor.name, tensor.dtype, &tensor.shape),
            };
            ids.iter().map(|&id| *values.entry(id).or_insert_with(|| add(id))).collect()
        };
        graph.inputs = values_of(&mut graph, &self.inputs);
        let (counts, mut names) = (self.read_counts(), Vec::new());
        for group in &self.groups {
            let mut stages = group.stages.clone();
            stages.iter_mut().for_each(|stage| stage.order(&self.tensors));
            let (mut func, ids) = self.function(stages);
            let mut reads_elsewhere: Vec<usize> = ids.iter().map(|id| counts[id.0]).collect();
            for read in func.stages.iter().flat_map(|stage| stage.body.reads()) {
                reads_elsewhere[read.tensor.0] -= 1;
            }
            func.name = group.operator.clone();
            let levels = group.stages.iter().map(|stage| numerics[stage.output.0]);
            func.numerics = levels.min().unwrap_or_default();
            func.outputs = func.stages.iter().map(|stage| stage.output).collect();
            func.outputs.retain(|output| reads_elsewhere[output.0] > 0);
            let inputs = values_of(&mut graph, &ids[..func.arguments().count()]);
            let outputs: Vec<TensorId> = func.outputs.iter().map(|output| ids[output.0]).collect();
            let outputs = values_of(&mut graph, &outputs);
            names.push(ids.iter().map(|&id| self.tensor(id).name.clone()).collect());
            graph.nodes.push(Node { name: group.name.clone(), func, inputs, outputs });
        }
        let mut regions = self.regions.clone();
        for region in &mut regions {
            region.renumber(|id| values_of(&mut graph, &[TensorId(id.0)])[0]);
        }
        graph.regions = regions;
        graph.outputs = values_of(&mut graph, &self.outputs[..self.returned]);
        declare_constant_arguments(&mut graph);
        Optimized { graph, names }
    }

    /// Puts the ordered groups among the others, each group after those that it reads.
    fn restore_ordered(&mut self, numerics: &mut [Numerics]) {
        if self.ordered.is_empty() {
            return;
        }
        let outputs = |group: &Group| Vec::from_iter(group.stages.iter().map(|stage| stage.output));
        for output in self.ordered.iter().flat_map(outputs) {
            numerics[output.0] = self.numerics.min(Numerics::Direct);
        }
        let all = Vec::from_iter(self.groups.drain(..).chain(self.ordered.drain(..)));
        let producers =
            all.iter().enumerate().flat_map(|(at, it)| outputs(it).into_iter().zip(repeat(at)));
        let producers: HashMap<TensorId, usize> = producers.collect();
        let mut waiting = Vec::from_iter(all.into_iter().map(Some));
        let mut pending = Vec::from_iter((0..waiting.len()).rev());
        while let Some(at) = pending.pop() {
            let stages = waiting[at].iter().flat_map(|group| &group.stages);
            let mut needed =
                stages.flat_map(|it| it.body.reads()).filter_map(|it| producers.get(&it.tensor));
            let first = needed.find(|&&other| other != at && waiting[other].is_some()).copied();
            drop(needed);
            match first {
                Some(other) => pending.extend([at, other]),
                None => self.groups.extend(waiting[at].take()),
            }
        }
    }

    /// `reader` with the definition of `producer` in place of each read of it, if that is legal.
    pub fn inline(&self, producer: &Stage, reader: &Stage) -> Option<Stage> {
        let (mut func, mut ids) = self.function(vec![producer.clone(), reader.clone()]);
        let inlined = func.stages[0].output;
        func.inline(inlined).ok()?;
        ids.remove(inlined.0);
        let mut stage = func.stages.pop()?;
        stage.renumber(|id| ids[id.0]);
        Some(stage)
    }

    /// Builds a function of `stages` with no outputs yet, and returns it with the id that each of
    /// its tensors has in this graph. Arguments come first, in the order of their first reads, so
    /// that equal layers get equal functions however they were fused.
    pub fn function(&self, mut stages: Vec<Stage>) -> (Func, Vec<TensorId>) {
        let computed: Vec<TensorId> = stages.iter().map(|stage| stage.output).collect();
        let mut seen: HashSet<TensorId> = computed.iter().copied().collect();
        let reads = stages.iter().flat_map(|stage| stage.body.reads());
        let mut ids: Vec<_> = reads.map(|read| read.tensor).filter(|&id| seen.insert(id)).collect();
        let arguments = ids.len();
        ids.extend(computed);

        let local: HashMap<_, _> = ids.iter().zip((0..).map(TensorId)).collect();
        stages.iter_mut().for_each(|stage| stage.renumber(|id| local[&id]));
        let declare = |(position, &id)| TensorDecl {
            name: format!("V{position}"),
            role: if position < arguments { Role::Input } else { Role::Computed },
            ..self.tensor(id).clone()
        };
        let tensors = ids.iter().enumerate().map(declare).collect();
        (Func { tensors, stages, ..Func::default() }, ids)
    }
}

/// Marks the constant arguments of all but the load nodes, and names tensors by their roles.
fn declare_constant_arguments(graph: &mut Graph) {
    let constant = constant_values(graph);
    for Node { func, inputs, outputs, .. } in &mut graph.nodes {
        for (tensor, input) in func.tensors.iter_mut().zip(inputs) {
            if constant[input.0] && !constant[outputs[0].0] {
                tensor.role = Role::Constant;
            }
        }
        let operator = func.name.clone();
        func.canonicalize();
        func.name = operator;
    }
}
