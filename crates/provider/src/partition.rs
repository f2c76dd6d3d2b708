//! Runs a group of claimed nodes.
//!
//! Some refusals come only with a call's shapes, when it is too late to give the nodes back. The
//! group then goes to a session of ONNX Runtime's own, so the model runs all the same.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use prost::Message;
use tunesmith_compile::{DType, Error, Model, Options, Result, Tensor, TensorView, lock};
use tunesmith_engine::Session;
use tunesmith_onnx::proto::ModelProto;
use tunesmith_onnx::{self as onnx, Element};

use crate::ort::{self, Graph, KernelContext, Logger, Node};
use crate::translate;

pub struct Partition {
    /// The names of the fused node's inputs and outputs.
    inputs: Vec<String>,
    outputs: Vec<(String, Element)>,
    /// `None` if the nodes were refused before any call.
    session: Option<Session>,
    /// The model for `fallback`, unless no call can need it. It shares its weights with `session`.
    proto: Mutex<Option<ModelProto>>,
    fallback: OnceLock<ort::Session>,
    threads: usize,
    logger: Logger,
    /// How many of the session's notices have been logged.
    logged: AtomicUsize,
}

impl Partition {
    pub fn new(graph: Graph, fused: Node, options: &Options, logger: Logger) -> Result<Self> {
        let [inputs, outputs] = [fused.inputs()?, fused.outputs()?]
            .map(|values| Vec::from_iter(values.into_iter().flatten()));
        let proto = translate::model(graph, &graph.nodes()?, &inputs, &outputs)?;
        let output = |value: &ort::ValueInfo| {
            let code = value.tensor_type()?.map_or(0, |tensor| tensor.elem_type);
            Ok((value.name()?, Element::from_code(code.into())?))
        };
        let mut partition = Self {
            inputs: inputs.iter().map(|value| value.name()).collect::<Result<_>>()?,
            outputs: outputs.iter().map(output).collect::<Result<_>>()?,
            session: None,
            proto: Mutex::new(None),
            fallback: OnceLock::new(),
            threads: options.threads.unwrap_or(0),
            logger,
            logged: AtomicUsize::new(0),
        };
        let session = onnx::Model::from_proto(&proto)
            .map_err(Error::from)
            .and_then(|model| Session::new(Model::from_imported(model), options));
        match session {
            Ok(session) => {
                partition.proto = (!session.is_one_plan()).then_some(proto).into();
                partition.session = Some(session);
            }
            Err(refusal) => {
                // Bad options would be refused with any model, and the user must hear of them.
                Session::new(Model::from_einsum("i->i", &[&[1]])?, options)?;
                _ = partition.fallback.set(partition.own_session(proto)?);
                partition.warn(&refusal);
            }
        }
        partition.log_notices();
        Ok(partition)
    }

    pub fn run(&self, mut context: KernelContext) -> Result<()> {
        let refusal = match (self.fallback.get(), &self.session) {
            (None, Some(session)) => match self.call(session, &context) {
                Ok(results) => return self.write(&results, &mut context),
                Err(error) => error,
            },
            (fallback, _) => {
                return self.run_on(fallback.expect("one of the two is set"), &mut context);
            }
        };
        let Some(proto) = lock(&self.proto).clone().filter(|_| refusal.is_refusal()) else {
            return Err(refusal);
        };
        // If ONNX Runtime refuses the call too, its inputs are at fault, and the next may be good.
        let fallback = self.own_session(proto).map_err(|_| refusal.clone())?;
        self.run_on(&fallback, &mut context)?;
        if self.fallback.set(fallback).is_ok() {
            self.warn(&refusal);
        }
        Ok(())
    }

    fn call(&self, session: &Session, context: &KernelContext) -> Result<Vec<Tensor>> {
        let stored = (0..self.inputs.len()).map(|at| context.input(at)?.tensor());
        let stored = stored.collect::<Result<Vec<_>>>()?;
        let widened = stored.iter().map(|it| it.element.widen(&it.shape, it.bytes));
        let widened = widened.collect::<Result<Vec<_>, _>>()?;
        let views = stored.iter().zip(&widened).map(|(stored, widened)| {
            let bytes = widened.as_ref().map_or(stored.bytes, |tensor| tensor.bytes());
            TensorView::new(DType::of(stored.element.carrier()), &stored.shape, bytes)
        });
        let results = session.call(&views.collect::<Result<Vec<_>>>()?, &mut || false);
        self.log_notices();
        results
    }

    fn write(&self, results: &[Tensor], context: &mut KernelContext) -> Result<()> {
        for (position, (result, (name, element))) in results.iter().zip(&self.outputs).enumerate() {
            if result.dtype().ir() != element.carrier() {
                return Err(Error::failed(format!("`{name}` is not of type {}", element.name())));
            }
            context.write_output(position, result.shape(), &element.narrow(&result.0))?;
        }
        Ok(())
    }

    fn own_session(&self, mut proto: ModelProto) -> Result<ort::Session> {
        // Between two nodes, ONNX Runtime does not hold a tensor to the shape that it inferred.
        let graph = proto.graph.get_or_insert_default();
        for value in graph.input.iter_mut().chain(&mut graph.output) {
            value
                .r#type
                .iter_mut()
                .flat_map(|it| &mut it.tensor_type)
                .for_each(|it| it.shape = None);
        }
        ort::Session::new(&proto.encode_to_vec(), self.threads)
    }

    fn run_on(&self, session: &ort::Session, context: &mut KernelContext) -> Result<()> {
        let inputs = self.inputs.iter().enumerate();
        let inputs = inputs.map(|(at, name)| Ok((name.as_str(), context.input(at)?)));
        let names = Vec::from_iter(self.outputs.iter().map(|(name, _)| name.as_str()));
        let results = session.run(&inputs.collect::<Result<Vec<_>>>()?, &names)?;
        results.iter().enumerate().try_for_each(|(position, result)| {
            let result = result.borrow().tensor()?;
            context.write_output(position, &result.shape, result.bytes)
        })
    }

    fn warn(&self, refusal: &Error) {
        self.logger.warn(&format!("a part of the model goes back to ONNX Runtime: {refusal}"));
    }

    fn log_notices(&self) {
        let notices = self.session.iter().flat_map(Session::notices).collect::<Vec<_>>();
        let logged = self.logged.fetch_max(notices.len(), Ordering::Relaxed);
        notices.iter().skip(logged).for_each(|notice| self.logger.info(notice));
    }
}
