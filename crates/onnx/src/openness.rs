//! Labels that say which sizes of a live tensor may differ between calls.
//!
//! A label is only an expectation. A wrong one costs a compilation, and never changes a result.

use std::sync::Arc;

use crate::inputs::{Dim, Signature};
use crate::tensors::MAX_RANK;

/// The typical value of a size about which nothing more is known.
pub const TYPICAL_LENGTH: i64 = 128;
/// The typical height or width of an image.
const TYPICAL_SIDE: i64 = 224;

/// The label of an open size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Label {
    /// Sizes of one class are expected to be equal.
    pub class: Option<i64>,
    pub typical: i64,
}

impl Label {
    /// The label of a size that is related to no other.
    pub const UNRELATED: Self = Self { class: None, typical: TYPICAL_LENGTH };
}

/// Which dimensions of a tensor are open, and which of its elements if it holds sizes. By default
/// none is. It is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Openness(Option<Arc<Labels>>);

#[derive(Debug, PartialEq)]
struct Labels {
    axes: Vec<Option<Label>>,
    elements: Vec<Option<Label>>,
}

impl Openness {
    pub(crate) fn new(axes: Vec<Option<Label>>, elements: Vec<Option<Label>>) -> Self {
        let is_open = axes.iter().chain(&elements).any(Option::is_some);
        Self(is_open.then(|| Labels { axes, elements }.into()))
    }

    /// The axes that are flagged are open, and are related to no other size.
    pub fn of_axes(flags: impl IntoIterator<Item = bool>) -> Self {
        let axes = flags.into_iter().map(|is_open| is_open.then_some(Label::UNRELATED));
        Self::new(axes.collect(), Vec::new())
    }

    /// The openness of each of a model's inputs, or of its members if it is a list. All axes are
    /// open if the rank is not declared.
    pub fn of_inputs(inputs: &[Signature]) -> Vec<Self> {
        let (mut names, mut all) = (Vec::<(&str, i64)>::new(), Vec::new());
        for input in inputs {
            let Some(dims) = &input.dims else {
                let label = |axis| Some(Label { class: None, typical: typical_of(&[], axis) });
                all.push((0..MAX_RANK).map(label).collect());
                continue;
            };
            let mut axes = Vec::new();
            for (axis, dim) in dims.iter().enumerate() {
                let typical = typical_of(dims, axis);
                let class = match dim {
                    Dim::Named(name) if !input.is_list => {
                        let known = names.iter().position(|(other, _)| other == name);
                        names.extend(known.is_none().then_some((&**name, typical)));
                        let class = known.unwrap_or(names.len() - 1);
                        names[class].1 = names[class].1.max(typical);
                        Some(class as i64)
                    }
                    _ => None,
                };
                axes.push((!matches!(dim, Dim::Fixed(_))).then_some(Label { class, typical }));
            }
            all.push(axes);
        }
        for label in all.iter_mut().flatten().flatten() {
            label.typical = label.class.map_or(label.typical, |class| names[class as usize].1);
        }
        all.into_iter().map(|axes| Self::new(axes, Vec::new())).collect()
    }

    pub fn is_open(&self, axis: usize) -> bool {
        self.axis(axis).is_some()
    }

    /// The same dimensions, but with one of them open or fixed.
    pub fn with_axis(&self, axis: usize, is_open: bool) -> Self {
        self.edited(axis, |axes| axes[axis] = is_open.then_some(Label::UNRELATED))
    }

    /// The same dimensions with a new one at `axis`, as in a stack of such tensors.
    pub fn with_new_axis(&self, axis: usize, is_open: bool) -> Self {
        self.edited(axis, |axes| axes.insert(axis, is_open.then_some(Label::UNRELATED)))
    }

    /// The same dimensions without one of them, as in a slice of the tensor.
    pub fn without_axis(&self, axis: usize) -> Self {
        self.edited(axis, |axes| _ = axes.remove(axis))
    }

    fn edited(&self, axis: usize, edit: impl FnOnce(&mut Vec<Option<Label>>)) -> Self {
        let mut axes = self.0.as_ref().map_or(Vec::new(), |labels| labels.axes.clone());
        axes.resize(axes.len().max(axis + 1), None);
        edit(&mut axes);
        Self::new(axes, Vec::new())
    }

    pub(crate) fn axis(&self, axis: usize) -> Option<Label> {
        *self.0.as_ref()?.axes.get(axis)?
    }

    /// The labels of the elements. The list is empty unless the tensor holds sizes.
    pub(crate) fn elements(&self) -> &[Option<Label>] {
        self.0.as_ref().map_or(&[], |labels| &labels.elements)
    }

    /// Appends the labels to a key.
    pub(crate) fn extend_key(&self, key: &mut Vec<i64>) {
        if let Some(labels) = &self.0 {
            let places = labels.axes.iter().zip(1..).chain(labels.elements.iter().zip(i64::MIN..));
            for (label, place) in places.filter_map(|(label, place)| Some(((*label)?, place))) {
                key.extend([place, label.class.unwrap_or(-1), label.typical]);
            }
        }
        key.push(0);
    }
}

/// The typical value of an input's dimension. The first axis is taken for a batch, and two or more
/// open axes at the end of a long shape for the sides of an image.
fn typical_of(dims: &[Dim], axis: usize) -> i64 {
    let trailing = dims.iter().rev().take_while(|dim| !matches!(dim, Dim::Fixed(_))).count();
    match axis {
        0 => 1,
        _ if dims.len() >= 4 && trailing >= 2 && axis >= dims.len() - trailing => TYPICAL_SIDE,
        _ => TYPICAL_LENGTH,
    }
}
