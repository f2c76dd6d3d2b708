//! Writes the formula of a definition's gradient, in terms of the same named dimensions.

use std::collections::BTreeMap;

use super::least::MAX_LEAST;
use super::{Definition, Error};
use crate::gradient::gradient;
use crate::{Size, SizeSymbol};

impl Definition {
    /// The text of the vector-Jacobian product with respect to these arguments.
    pub fn gradient(&self, wrt: &[&str]) -> Result<String, Error> {
        let large = self.dims().into_iter().map(|name| (name.to_owned(), MAX_LEAST));
        // Without bounds that will do, instantiating says what is wrong.
        let least = self.least_dims(&BTreeMap::new()).unwrap_or_else(|| large.collect());
        let symbol =
            |number, least| Size::from(SizeSymbol { least, ..SizeSymbol::new(number, least) });
        let sizes = (0..).zip(&least).map(|(at, (name, &least))| (name.clone(), symbol(at, least)));
        let func = self.instantiate_open(&sizes.collect())?;
        let mut func = gradient(&func, wrt).map_err(|why| Error::new(&self.name.span, why))?;

        // A parameter's extent is a number or a name, so an output's computed one gets a name.
        let mut names = Vec::from_iter(least.into_keys());
        for id in Vec::from_iter(func.arguments()) {
            let tensor = &mut func.tensors[id.0];
            for (axis, size) in tensor.shape.iter_mut().enumerate() {
                if size.is_open() && size.as_symbol().is_none() {
                    *size = symbol(names.len(), 1);
                    names.push(format!("{}_{axis}", tensor.name));
                }
            }
        }
        // An index must not hide a dimension that its statement now needs.
        for stage in &mut func.stages {
            for at in 0..stage.axes.len() {
                let is_taken = |name: &String, axes: &[crate::Axis]| {
                    names.contains(name) || axes.iter().filter(|it| it.name == *name).count() > 1
                };
                while is_taken(&stage.axes[at].name, &stage.axes) {
                    stage.axes[at].name.push('_');
                }
            }
        }
        let numbered = names.iter().enumerate().rev();
        Ok(numbered
            .fold(func.to_string(), |text, (at, name)| text.replace(&format!("${at}"), name)))
    }
}
