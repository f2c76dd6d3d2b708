//! Categories and labels, which are integers or strings.

use std::cmp::Ordering;

use tunesmith_ir::{Data, Number, Tensor};

use crate::builder::int;
use crate::element::Element;
use crate::error::{Result, refuse, require};
use crate::expand::{Expansion, Wire};
use crate::{Keys, tensors};

/// The elements of an attribute, of any type.
struct Column {
    element: Element,
    numbers: Vec<Number>,
}

fn order(a: &Number, b: &Number) -> Ordering {
    match (a, b) {
        (Number::I64(a), Number::I64(b)) => a.cmp(b),
        _ => (a.as_f64() + 0.0).total_cmp(&(b.as_f64() + 0.0)),
    }
}

impl Expansion<'_> {
    fn key_column(&mut self, keys: &Keys) -> Column {
        let (element, numbers) = self.numbers(keys);
        Column { element, numbers: numbers.into_iter().map(Number::I64).collect() }
    }

    /// The attribute that is named after `prefix` and its type, as `keys_floats` is.
    fn column(&mut self, prefix: &str) -> Result<Option<Column>> {
        let name = |suffix| format!("{prefix}_{suffix}");
        if let Some(proto) = self.tensor_proto(&name("tensor"))? {
            let element = Element::from_code(proto.data_type.into())?;
            let tensor = match element {
                Element::String => self.bodies.strings.load(proto)?,
                _ => tensors::load(proto, None)?,
            };
            let count = tensors::count(tensor.shape())? as usize;
            return Ok(Some(Column {
                element,
                numbers: (0..count).map(|at| tensor.get(at).into()).collect(),
            }));
        }
        if prefix == "default" {
            return Ok(None);
        }
        if let Some(floats) = self.floats(&name("floats"))? {
            let numbers = floats.iter().map(|&float| Number::Float(float.into())).collect();
            return Ok(Some(Column { element: Element::Float, numbers }));
        }
        let keys = self.keys(&name("int64s"), &name("strings"))?;
        Ok(Some(self.key_column(&keys)))
    }

    /// The value for a key that is not found, from the attribute for this type.
    fn default_of(&mut self, element: Element) -> Result<Number> {
        let (float, integer) = (self.float_or("default_float", -0.0)?, self.int("default_int64")?);
        let string = self.text("default_string")?.unwrap_or("_Unused".into());
        Ok(match self.column("default")?.and_then(|column| column.numbers.first().copied()) {
            Some(given) => given,
            None if element == Element::String => {
                Number::I64(self.bodies.strings.number(&string).into())
            }
            None if element.carrier().is_float() => Number::Float(float),
            None => Number::I64(integer.unwrap_or(-1)),
        })
    }

    pub(super) fn vector_of(&mut self, element: Element, numbers: Vec<Number>) -> Wire {
        let shape = vec![numbers.len() as i64];
        let tensor = Tensor::new(shape, Data::collect(element.carrier(), numbers.into_iter()));
        self.weight_of(element, tensor.expect("the shape is the length"))
    }

    /// For each element, the value of the first key that equals it, by binary search.
    fn mapped(
        &mut self,
        input: Wire,
        keys: Column,
        values: Column,
        default: Number,
    ) -> Result<Wire> {
        require!(
            keys.numbers.len() == values.numbers.len(),
            "its keys and values differ in number"
        );
        let all = keys.numbers.into_iter().zip(values.numbers);
        let (of_nan, mut pairs): (Vec<_>, Vec<_>) = all.partition(|(key, _)| key.as_f64().is_nan());
        pairs.sort_by(|(a, _), (b, _)| order(a, b));
        pairs.dedup_by(|(a, _), (b, _)| order(a, b).is_eq());
        if pairs.is_empty() {
            pairs.push((Number::I64(0), default));
        }
        let (sorted, found): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        let (sorted, found) =
            (self.vector_of(keys.element, sorted), self.vector_of(values.element, found));
        let position = self.op("tunesmith.Search", &[input, sorted]);
        let [key, value] = [sorted, found].map(|table| self.op("Gather", &[table, position]));
        let mut result = (self.op("Equal", &[input, key]), value, default);
        let mut chosen = self.or_else(values.element, result);
        if let Some(&(_, value)) = of_nan.first() {
            result = (self.op("Equal", &[input, input]), chosen, value);
            chosen = self.or_else(values.element, result);
        }
        Ok(chosen)
    }

    /// A value where a condition holds, and a number elsewhere.
    fn or_else(&mut self, element: Element, (holds, value, other): (Wire, Wire, Number)) -> Wire {
        let other = self.vector_of(element, vec![other]);
        let other = self.op("Squeeze", &[other]);
        self.op("Where", &[holds, value, other])
    }
}

pub fn encode_labels(x: &mut Expansion) -> Result<Vec<Wire>> {
    let (Some(keys), Some(values)) = (x.column("keys")?, x.column("values")?) else {
        refuse!("it needs keys and values")
    };
    let (input, default) = (x.input(0), x.default_of(values.element)?);
    Ok(vec![x.mapped(input, keys, values, default)?])
}

pub fn map_categories(x: &mut Expansion) -> Result<Vec<Wire>> {
    let integers = Keys::Integers(x.ints("cats_int64s")?.unwrap_or_default().into());
    let strings = Keys::Strings(x.texts("cats_strings")?.unwrap_or_default());
    let mut sides = [x.key_column(&integers), x.key_column(&strings)];
    if x.int("default_int64")?.is_some() {
        sides.reverse();
    }
    let [keys, values] = sides;
    let (input, default) = (x.input(0), x.default_of(values.element)?);
    Ok(vec![x.mapped(input, keys, values, default)?])
}

pub fn one_hot(x: &mut Expansion) -> Result<Vec<Wire>> {
    let (input, categories) = (x.input(0), x.keys("cats_int64s", "cats_strings")?);
    let (keys, count) = (x.key_column(&categories), categories.count() as i64);
    let input = x.cast(input, keys.element);
    let all = Vec::from_iter((0..count).map(Number::I64));
    let positions = Column { element: Element::Int32, numbers: all.clone() };
    let mut position = x.mapped(input, keys, positions, Number::I64(count))?;
    let all = x.vector_of(Element::Int32, all);
    if !x.flag("zeros", true)? {
        // An unknown category is an error, and so is a lookup past the end.
        position = x.op("Gather", &[all, position]);
    }
    let position = x.along("Unsqueeze", position, &[-1], &[]);
    let is_hot = x.op("Equal", &[position, all]);
    Ok(vec![x.cast(is_hot, Element::Float)])
}

pub fn zip_map(x: &mut Expansion) -> Result<Vec<Wire>> {
    let (input, keys) = (x.input(0), x.keys("classlabels_int64s", "classlabels_strings")?);
    let scores = x.cast(input, Element::Float);
    let rows = x.op_with("Flatten", &[scores], &[int("axis", -1)]);
    // The reshape refuses rows of another length.
    let rows = x.along("Reshape", rows, &[0, keys.count() as i64], &[]);
    x.bodies[rows.expect("a node gave it")].keys = Some(keys.into());
    Ok(vec![rows])
}
