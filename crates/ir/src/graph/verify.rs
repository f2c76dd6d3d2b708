//! Checks the invariants of a [`Graph`].

use std::collections::HashSet;

use super::region::{Branch, Carried, Region, RegionKind, Trips};
use super::{Graph, Node, Value, ValueId};
use crate::verify::{Check, at, require};
use crate::{Shape, TensorId, VerifyError};

impl Graph {
    /// Checks each node's function, that values match the tensors they stand for, and that each is
    /// defined once, before it is read. Values that nothing uses are allowed.
    pub fn verify(&self) -> Result<(), VerifyError> {
        for value in &self.values {
            check_value(value).map_err(at(&value.name))?;
        }
        let mut defined: Vec<bool> = self.values.iter().map(|value| value.data.is_some()).collect();
        self.define(&self.inputs, &mut defined).map_err(at("inputs"))?;
        let of_regions = Vec::from_iter(self.region_definitions());
        self.define(&of_regions, &mut defined).map_err(at("regions"))?;
        for node in &self.nodes {
            self.check_node(node, &mut defined).map_err(at(&node.name))?;
        }
        for region in self.regions.iter().flat_map(Region::nested) {
            self.check_region(region, &defined).map_err(at(&region.name))?;
        }
        self.check_boundary(&defined).map_err(at("graph"))
    }

    fn checked_value(&self, id: ValueId) -> Check<&Value> {
        self.values.get(id.0).ok_or_else(|| format!("there is no value {}", id.0))
    }

    fn define(&self, ids: &[ValueId], defined: &mut [bool]) -> Check {
        for &id in ids {
            let name = &self.checked_value(id)?.name;
            require!(!defined[id.0], "`{name}` is defined twice");
            defined[id.0] = true;
        }
        Ok(())
    }

    fn check_node(&self, node: &Node, defined: &mut [bool]) -> Check {
        node.func.verify().map_err(|error| error.to_string())?;
        let arguments: Vec<TensorId> = node.func.arguments().collect();
        for (values, tensors) in [(&node.inputs, &arguments), (&node.outputs, &node.func.outputs)] {
            let (given, wanted) = (values.len(), tensors.len());
            require!(given == wanted, "{given} values stand for {wanted} tensors");
            for (&value, &tensor) in values.iter().zip(tensors) {
                let Value { name, dtype, shape, .. } = self.checked_value(value)?;
                let tensor = node.func.tensor(tensor);
                let fits = (dtype, shape) == (&tensor.dtype, &tensor.shape);
                require!(fits, "`{name}` is {dtype}{shape:?}, unlike `{}`", tensor.name);
            }
        }
        for &id in &node.inputs {
            require!(defined[id.0], "`{}` is read before it is defined", self.value(id).name);
        }
        self.define(&node.outputs, defined)
    }

    fn check_region(&self, region: &Region, defined: &[bool]) -> Check {
        for (_, id) in region.ports() {
            let Value { name, layout, data, .. } = self.checked_value(id)?;
            require!(defined[id.0] && data.is_none(), "nothing computes `{name}`");
            require!(layout.is_row_major(), "`{name}` is not row-major");
        }
        let mut pairs = Vec::from_iter(region.captures.iter().map(|it| (it.outer, it.inner)));
        match &region.kind {
            RegionKind::Loop(this) => {
                for &Carried { initial, current, next, last } in &this.carried {
                    pairs.extend([initial, next, last].map(|other| (current, other)));
                }
                for slices in this.scanned.iter().chain(&this.stacked) {
                    let (Trips::Size(trips), None) = (this.trips, this.condition) else {
                        return Err("it has slices, but data decides its trips".into());
                    };
                    let (whole, slice) = (self.value(slices.whole), self.value(slices.slice));
                    let fits = whole.shape.elements() == slice.shape.elements() * trips;
                    require!(fits && whole.dtype == slice.dtype, "{slice} is no slice of {whole}");
                }
            }
            RegionKind::Branch(Branch { arms, results, .. }) => {
                for arm in arms {
                    require!(arm.results.len() == results.len(), "an arm has other results");
                    pairs.extend(results.iter().copied().zip(arm.results.iter().copied()));
                }
            }
        }
        for (a, b) in pairs.into_iter().map(|(a, b)| (self.value(a), self.value(b))) {
            require!((a.dtype, &a.shape) == (b.dtype, &b.shape), "{a} is unlike {b}");
        }
        Ok(())
    }

    fn check_boundary(&self, defined: &[bool]) -> Check {
        let mut seen = HashSet::new();
        for &id in self.inputs.iter().chain(&self.outputs) {
            let Value { name, layout, data, .. } = self.checked_value(id)?;
            require!(defined[id.0] && data.is_none(), "no node computes the output `{name}`");
            require!(seen.insert(id), "`{name}` is listed twice among the inputs and outputs");
            require!(layout.is_row_major(), "`{name}` is not row-major");
        }
        Ok(())
    }
}

fn check_value(value: &Value) -> Check {
    value.layout.check(value.shape.len())?;
    if let Some(data) = &value.data {
        let (dtype, shape) = (data.dtype(), data.shape());
        require!(dtype == value.dtype && value.shape == shape, "its data is {dtype}{shape:?}");
        require!(value.layout.is_row_major(), "a weight must be row-major");
    }
    Ok(())
}
