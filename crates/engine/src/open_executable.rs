//! A loaded plan with open sizes, which gives an [`Executable`] for each call's.

use std::sync::{Arc, Mutex};

use tunesmith_compile::open_plan::{BoundPlan, OpenPlan, OpenPort};
use tunesmith_compile::{Compiled, Error, Result, TensorSpec, lock};
use tunesmith_ir::ValueId;
use tunesmith_onnx::Array;

use crate::constants;
use crate::executable::{Executable, owners_of_calls};
use crate::runner::Runner;
use crate::state::{self, BoundAppend};
use crate::weight_cache::WeightCache;

/// How much of an [`Executable`] is wanted.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    /// Only what a call needs.
    Runnable,
    /// Also the description of its nodes, which takes far longer to make.
    Described,
}

pub struct OpenExecutable {
    plan: OpenPlan,
    /// The compiled model, without its weights.
    compiled: Compiled,
    /// The name of each node.
    names: Vec<Arc<str>>,
    /// The latest executable, since shapes often repeat.
    latest: Mutex<Option<Bound>>,
}

/// An executable, after the values of the symbols and the detail that it was made for.
type Bound = (Vec<i64>, Detail, Arc<Executable>);

impl OpenExecutable {
    /// Packs the weights, for all of the nodes that any call may run.
    pub fn load(mut compiled: Compiled, runner: &Runner, weights: &WeightCache) -> Result<Self> {
        compiled.build()?;
        let mut graph = std::mem::take(&mut compiled.graph);
        let constants = constants::place(&mut graph, &compiled, &*runner.pool()?, weights)?;
        let plan = OpenPlan::new(&graph, &compiled, constants);
        let names = graph.nodes.iter().map(|node| node.name.as_str().into()).collect();
        compiled.graph = graph;
        Ok(Self { plan, compiled, names, latest: Mutex::default() })
    }

    /// The executable for a call's symbols and inputs, unless they are too large for the plan.
    pub fn for_call<'t, 'a: 't>(
        &self,
        symbols: &[i64],
        input: impl Fn(usize) -> &'t Array<'a>,
        detail: Detail,
    ) -> Result<Option<Arc<Executable>>> {
        let appends = &self.compiled.appends;
        // A described executable is timed on buffers of its own, which have no slack.
        if detail == Detail::Runnable
            && let Some(roomy) = state::with_slack(appends, symbols, input)
            && let Some(executable) = self.at(&roomy, detail)?
        {
            return Ok(Some(executable));
        }
        self.at(&state::without_slack(appends, symbols), detail)
    }

    /// The executable for these values of the symbols, which the slacks of any appends follow.
    pub fn at(&self, symbols: &[i64], detail: Detail) -> Result<Option<Arc<Executable>>> {
        if let Some((latest, its_detail, executable)) = &*lock(&self.latest)
            && latest == symbols
            && *its_detail >= detail
        {
            return Ok(Some(Arc::clone(executable)));
        }
        let Some(BoundPlan { plan, nodes, values }) = self.plan.bind(symbols)? else {
            return Ok(None);
        };
        // On a GPU, the latest plan still holds the weights that this one needs.
        plan.prepare().map_err(Error::failed)?;
        let mut executable = if detail == Detail::Described {
            let call = self.compiled.in_call(symbols, &nodes);
            Executable::described(plan, &call.graph, &call)
        } else {
            let graph = &self.compiled.graph;
            let specs = |ids: &[ValueId], ports: &[OpenPort]| {
                let spec = |(&id, port): (&ValueId, &OpenPort)| TensorSpec {
                    name: graph.value(id).name.clone(),
                    dtype: port.dtype,
                    shape: port.shape.iter().map(|slot| values[slot.0]).collect(),
                };
                ids.iter().zip(ports).map(spec).collect()
            };
            let running = nodes.iter().map(|&node| (node, Arc::clone(&self.names[node])));
            Executable::runnable(
                plan,
                specs(&graph.inputs, &self.plan.inputs),
                specs(&graph.outputs, &self.plan.outputs),
                owners_of_calls(running, &self.compiled),
                self.compiled.target,
            )
        };
        let bound = |append| BoundAppend::new(append, symbols);
        executable.appends = self.compiled.appends.iter().map(bound).collect();
        let executable = Arc::new(executable);
        *lock(&self.latest) = Some((symbols.to_vec(), detail, Arc::clone(&executable)));
        Ok(Some(executable))
    }

    /// The notices about the records that a call with these symbols does and does not use.
    pub fn notices(&self, symbols: &[i64]) -> Vec<String> {
        let symbols = state::without_slack(&self.compiled.appends, symbols);
        let bound = self.plan.bind(&symbols).ok().flatten();
        bound.map_or(Vec::new(), |bound| self.compiled.notices_for(&bound.nodes))
    }
}
