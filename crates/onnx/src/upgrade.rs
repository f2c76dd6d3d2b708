//! Rewrites the attributes of a node from before opset 7 into the form that later opsets use.
//!
//! What depends on shapes, like the `axis` at which an operand broadcasts, is left to the
//! operator's definition.

use crate::builder::{float, int};
use crate::element::Element;
use crate::error::Result;
use crate::proto::{AttributeProto, AttributeType, NodeProto};

/// Attributes that change no result, and are dropped. Shapes that need `broadcast` would only be an
/// error without it.
const HINTS: [&str; 3] = ["consumed_inputs", "output_sequence", "broadcast"];

pub fn upgrade(node: &mut NodeProto, opset: i64) -> Result<()> {
    node.attribute.iter_mut().for_each(infer_type);
    if opset >= 7 {
        return Ok(());
    }
    node.attribute.retain(|attribute| !HINTS.contains(&&*attribute.name));
    let attributes = &mut node.attribute;
    match &*node.op_type {
        "Cast" => {
            for to in attributes
                .iter_mut()
                .filter(|attribute| attribute.r#type() == AttributeType::String)
            {
                *to = int(&to.name, Element::from_name(&String::from_utf8_lossy(&to.s))? as i64);
            }
        }
        "Concat" if opset < 4 => set_default(attributes, int("axis", 1)),
        // Files for inference often lack `is_test`, and every runtime passes the input through.
        "Dropout" => _ = take(attributes, "is_test"),
        "Pad" => {
            let old = take(attributes, "paddings");
            attributes.extend(old.map(|old| AttributeProto { name: "pads".into(), ..old }));
        }
        "Selu" if opset < 6 => {
            for (name, value) in [("alpha", 1.6732), ("gamma", 1.0507)] {
                set_default(attributes, float(name, value));
            }
        }
        "Upsample" => {
            let sides = ["height_scale", "width_scale"].map(|name| take(attributes, name));
            if let [Some(height), Some(width)] = sides {
                let floats = vec![1.0, 1.0, height.f(), width.f()];
                let blank = AttributeProto::new("scales", AttributeType::Floats);
                attributes.push(AttributeProto { floats, ..blank });
            }
        }
        _ => {}
    }
    Ok(())
}

/// Sets a missing type from the field that is in use. The first version of the format had no types.
fn infer_type(attribute: &mut AttributeProto) {
    let fields = [
        (attribute.f.is_some(), AttributeType::Float),
        (attribute.i.is_some(), AttributeType::Int),
        (!attribute.s.is_empty(), AttributeType::String),
        (attribute.t.is_some(), AttributeType::Tensor),
        (!attribute.floats.is_empty(), AttributeType::Floats),
        (!attribute.strings.is_empty(), AttributeType::Strings),
    ];
    if attribute.r#type == AttributeType::Undefined as i32 {
        let used = fields.into_iter().find(|&(is_used, _)| is_used);
        attribute.set_type(used.map_or(AttributeType::Ints, |(_, kind)| kind));
    }
}

fn take(attributes: &mut Vec<AttributeProto>, name: &str) -> Option<AttributeProto> {
    attributes.iter().position(|attribute| attribute.name == name).map(|at| attributes.remove(at))
}

fn set_default(attributes: &mut Vec<AttributeProto>, default: AttributeProto) {
    if attributes.iter().all(|attribute| attribute.name != default.name) {
        attributes.push(default);
    }
}
