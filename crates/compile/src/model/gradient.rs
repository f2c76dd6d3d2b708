//! What a trainer needs to know of a formula: its gradient, and the shapes of its outputs.

use std::collections::BTreeMap;

use tunesmith_ir::Shape;
use tunesmith_ir::language::Definition;

use super::sizes::bind_dims;
use super::{Model, ModelKind, formula_error};
use crate::{Error, Result, stack};

impl Model {
    fn definition(&self) -> Result<(&Definition, &str)> {
        match &*self.kind {
            ModelKind::Formula { definition, text } => Ok((definition, text)),
            _ => Err(Error::refused(format!("{}: only a formula has a gradient", self.name))),
        }
    }

    /// The text of the formula for this one's vector-Jacobian product. It takes the same arguments
    /// and `dY` for each float output `Y`, and gives `dX` for each `X` in `wrt`.
    ///
    /// ```
    /// # use tunesmith_compile as tunesmith;
    /// let model = tunesmith::Model::from_formula("def f(X: f32[N]) -> Y { Y[i] = sin(X[i]) }")?;
    /// assert!(model.gradient(&["X"])?.contains("dX[i < N] = dY[i] * cos(X[i])"));
    /// # Ok::<(), tunesmith::Error>(())
    /// ```
    pub fn gradient(&self, wrt: &[&str]) -> Result<String> {
        let (definition, text) = self.definition()?;
        stack::deep(|| definition.gradient(wrt)).map_err(|it| formula_error(&it, &self.name, text))
    }

    /// The names of a formula's arguments in order, and of its dimensions.
    #[doc(hidden)]
    pub fn formula_names(&self) -> Result<[Vec<&str>; 2]> {
        let (definition, _) = self.definition()?;
        let arguments = definition.parameters().iter().map(|parameter| parameter.name.as_str());
        Ok([arguments.collect(), definition.dims().into_iter().collect()])
    }

    /// The type and the shape of each of a formula's outputs, given the shapes of its arguments
    /// and the sizes of its other dimensions.
    #[doc(hidden)]
    pub fn formula_outputs(
        &self,
        shapes: &[Vec<i64>],
        dims: &BTreeMap<String, i64>,
    ) -> Result<Vec<(&'static str, Vec<i64>)>> {
        let (definition, text) = self.definition()?;
        let names = definition.parameters().iter().map(|parameter| parameter.name.clone());
        let shapes = names.zip(shapes.iter().cloned()).collect();
        let dims = bind_dims(definition, dims, &shapes)?;
        stack::deep(|| {
            let func = definition.instantiate(&dims);
            let func = func.map_err(|error| formula_error(&error, &self.name, text))?;
            let outputs = func.outputs.iter().map(|&id| func.tensor(id));
            Ok(outputs.map(|tensor| (tensor.dtype.name(), tensor.shape.typical())).collect())
        })
    }
}
