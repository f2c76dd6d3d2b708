//! Reads a node's attributes, and remembers which were asked for.

use crate::axes::axis_position;
use crate::element::Element;
use crate::error::{Result, refuse, require};
use crate::proto::{AttributeProto, AttributeType, NodeProto, TensorProto};

pub struct Attributes<'a> {
    node: &'a NodeProto,
    asked: Vec<&'a str>,
}

impl<'a> Attributes<'a> {
    pub fn of(node: &'a NodeProto) -> Self {
        Self { node, asked: Vec::new() }
    }

    /// The attributes that nothing has asked for. They all count as asked for from now on.
    pub fn rest(&mut self) -> Vec<&'a AttributeProto> {
        let mut rest = Vec::from_iter(&self.node.attribute);
        rest.retain(|attribute| !self.asked.contains(&&*attribute.name));
        self.asked.extend(rest.iter().map(|attribute| &*attribute.name));
        rest
    }

    /// Refuses any attribute that nothing has asked for, since it could change the result.
    pub fn refuse_rest(&mut self, opset: i64) -> Result<()> {
        let Some(AttributeProto { name, .. }) = self.rest().first() else { return Ok(()) };
        refuse!("attribute `{name}` is not supported at opset {opset}")
    }

    fn attribute(&mut self, name: &str, kind: AttributeType) -> Result<Option<&'a AttributeProto>> {
        let mut named = self.node.attribute.iter().filter(|attribute| attribute.name == name);
        let Some(attribute) = named.next() else { return Ok(None) };
        require!(named.next().is_none(), "attribute `{name}` is given twice");
        require!(attribute.r#type() == kind, "attribute `{name}` must have type {kind:?}");
        self.asked.push(&attribute.name);
        Ok(Some(attribute))
    }

    pub fn int(&mut self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, AttributeType::Int)?.map(AttributeProto::i))
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    pub fn ints(&mut self, name: &str) -> Result<Option<&'a [i64]>> {
        Ok(self.attribute(name, AttributeType::Ints)?.map(|attribute| &attribute.ints[..]))
    }

    pub fn float(&mut self, name: &str) -> Result<Option<f32>> {
        Ok(self.attribute(name, AttributeType::Float)?.map(AttributeProto::f))
    }

    pub fn floats(&mut self, name: &str) -> Result<Option<&'a [f32]>> {
        Ok(self.attribute(name, AttributeType::Floats)?.map(|attribute| &attribute.floats[..]))
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        let attribute = self.attribute(name, AttributeType::String)?;
        Ok(attribute.map(|attribute| String::from_utf8_lossy(&attribute.s).into()))
    }

    pub fn texts(&mut self, name: &str) -> Result<Option<Vec<String>>> {
        let attribute = self.attribute(name, AttributeType::Strings)?;
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into();
        Ok(attribute.map(|attribute| attribute.strings.iter().map(text).collect()))
    }

    pub fn tensor_proto(&mut self, name: &str) -> Result<Option<&'a TensorProto>> {
        Ok(self.attribute(name, AttributeType::Tensor)?.and_then(|attribute| attribute.t.as_ref()))
    }

    /// The values of an optional attribute of integers. An empty list counts as omitted.
    pub fn list(&mut self, name: &str) -> Result<Option<&'a [i64]>> {
        Ok(self.ints(name)?.filter(|values| !values.is_empty()))
    }

    /// A float attribute or its default. The default is an `f32`, like any attribute, whatever the
    /// type of the operands.
    pub fn float_or(&mut self, name: &str, default: f32) -> Result<f64> {
        Ok(self.float(name)?.unwrap_or(default).into())
    }

    pub fn required_int(&mut self, name: &str) -> Result<i64> {
        let Some(value) = self.int(name)? else { refuse!("attribute `{name}` is missing") };
        Ok(value)
    }

    /// The attribute `axis`, as a position below `rank`.
    pub fn axis(&mut self, default: i64, rank: usize) -> Result<usize> {
        axis_position(self.int("axis")?.unwrap_or(default), rank)
    }

    /// Looks a text attribute up in `choices`. The first choice is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text(name)?;
        match choices.iter().find(|(key, _)| text.as_ref().is_none_or(|text| text == key)) {
            Some(&(_, value)) => Ok(value),
            None => {
                refuse!("attribute `{name}` has the unknown value `{}`", text.unwrap_or_default())
            }
        }
    }

    /// The element type that an attribute names, unless it is missing or 0.
    pub fn element(&mut self, name: &str) -> Result<Option<Element>> {
        self.int(name)?.filter(|&code| code != 0).map(Element::from_code).transpose()
    }
}
