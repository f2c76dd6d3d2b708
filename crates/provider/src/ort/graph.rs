//! Reads ONNX Runtime's graphs.

use std::ptr;

use ort_sys::{ONNXType, OrtGraph, OrtNode, OrtOpAttr, OrtOpAttrType, OrtValueInfo};
use tunesmith_compile::{Error, Result};
use tunesmith_onnx::proto::{AttributeProto, AttributeType, Dimension, OperatorSetIdProto};
use tunesmith_onnx::proto::{TensorShapeProto, TensorType};

use super::text;
use super::values::{OwnedValue, Value, element_code};

#[derive(Clone, Copy)]
pub struct Graph<'a>(pub &'a OrtGraph);

#[derive(Clone, Copy)]
pub struct Node<'a>(pub &'a OrtNode);

/// A name in a graph, with its type.
#[derive(Clone, Copy)]
pub struct ValueInfo<'a>(&'a OrtValueInfo);

/// # Safety
/// Each pointer must be null, for an operand that is left out, or be valid for `'a`.
unsafe fn operands<'a>(list: Vec<*const OrtValueInfo>) -> Vec<Option<ValueInfo<'a>>> {
    // SAFETY: the caller has vouched for them.
    list.into_iter().map(|info| unsafe { info.as_ref() }.map(ValueInfo)).collect()
}

impl<'a> Graph<'a> {
    /// The nodes, with producers before their consumers.
    pub fn nodes(self) -> Result<Vec<Node<'a>>> {
        // SAFETY: the graph owns them.
        unsafe {
            let nodes = list!(Graph_GetNumNodes, Graph_GetNodes, self.0)?;
            Ok(nodes.into_iter().map(|node| Node(&*node)).collect())
        }
    }

    pub fn inputs(self) -> Result<Vec<Option<ValueInfo<'a>>>> {
        // SAFETY: the graph owns them.
        unsafe { Ok(operands(list!(Graph_GetNumInputs, Graph_GetInputs, self.0)?)) }
    }

    pub fn outputs(self) -> Result<Vec<Option<ValueInfo<'a>>>> {
        // SAFETY: the graph owns them.
        unsafe { Ok(operands(list!(Graph_GetNumOutputs, Graph_GetOutputs, self.0)?)) }
    }

    /// The node whose attribute this graph is.
    pub fn parent(self) -> Result<Option<Node<'a>>> {
        // SAFETY: it outlives its subgraph.
        unsafe { Ok(get!(Graph_GetParentNode(self.0))?.as_ref().map(Node)) }
    }

    pub fn ir_version(self) -> Result<i64> {
        // SAFETY: the result is a number.
        unsafe { get!(Graph_GetOnnxIRVersion(self.0)) }
    }

    pub fn opsets(self) -> Result<Vec<OperatorSetIdProto>> {
        // SAFETY: both lists have the length that was asked for, and the graph owns the names.
        unsafe {
            let count = get!(Graph_GetNumOperatorSets(self.0))?;
            let (mut names, mut versions) = (vec![ptr::null(); count], vec![0; count]);
            call!(Graph_GetOperatorSets(self.0, names.as_mut_ptr(), versions.as_mut_ptr(), count))?;
            let opset = |(name, version)| OperatorSetIdProto { domain: text(name), version };
            Ok(names.into_iter().zip(versions).map(opset).collect())
        }
    }
}

impl<'a> Node<'a> {
    pub fn name(self) -> Result<String> {
        // SAFETY: the node owns the string.
        unsafe { Ok(text(get!(Node_GetName(self.0))?)) }
    }

    /// The operator's domain and name.
    pub fn operator(self) -> Result<(String, String)> {
        // SAFETY: the node owns both strings.
        unsafe {
            Ok((text(get!(Node_GetDomain(self.0))?), text(get!(Node_GetOperatorType(self.0))?)))
        }
    }

    /// Whether a provider has claimed it already.
    pub fn is_assigned(self) -> Result<bool> {
        // SAFETY: the node owns the string.
        unsafe { Ok(!text(get!(Node_GetEpName(self.0))?).is_empty()) }
    }

    pub fn inputs(self) -> Result<Vec<Option<ValueInfo<'a>>>> {
        // SAFETY: the node's graph owns them.
        unsafe { Ok(operands(list!(Node_GetNumInputs, Node_GetInputs, self.0)?)) }
    }

    pub fn outputs(self) -> Result<Vec<Option<ValueInfo<'a>>>> {
        // SAFETY: the node's graph owns them.
        unsafe { Ok(operands(list!(Node_GetNumOutputs, Node_GetOutputs, self.0)?)) }
    }

    /// Its inputs, and the names from outside that its subgraphs use.
    pub fn reads(self) -> Result<Vec<ValueInfo<'a>>> {
        // SAFETY: the node's graph owns them.
        let implicit =
            unsafe { operands(list!(Node_GetNumImplicitInputs, Node_GetImplicitInputs, self.0)?) };
        Ok(self.inputs()?.into_iter().chain(implicit).flatten().collect())
    }

    /// Each subgraph, with the name of its attribute.
    pub fn subgraphs(self) -> Result<Vec<(String, Graph<'a>)>> {
        // SAFETY: both lists have the length that was asked for, and the node owns their items.
        unsafe {
            let count = get!(Node_GetNumSubgraphs(self.0))?;
            let (mut graphs, mut names) = (vec![ptr::null(); count], vec![ptr::null(); count]);
            if count > 0 {
                call!(Node_GetSubgraphs(self.0, graphs.as_mut_ptr(), count, names.as_mut_ptr()))?;
            }
            let named = names.into_iter().zip(graphs);
            Ok(named.map(|(name, graph)| (text(name), Graph(&*graph))).collect())
        }
    }

    /// The attributes that are not subgraphs.
    pub fn attributes(self) -> Result<Vec<AttributeProto>> {
        // SAFETY: the node owns them.
        unsafe {
            let all = list!(Node_GetNumAttributes, Node_GetAttributes, self.0)?;
            all.into_iter().filter_map(|attribute| read(&*attribute).transpose()).collect()
        }
    }
}

fn read(attribute: &OrtOpAttr) -> Result<Option<AttributeProto>> {
    use OrtOpAttrType::*;
    // SAFETY: the attribute owns its name.
    let name = unsafe { text(get!(OpAttr_GetName(attribute))?) };
    // SAFETY: the result is a number.
    let kind = unsafe { get!(OpAttr_GetType(attribute))? };
    let mut proto = AttributeProto { name, ..Default::default() };
    let kind = match kind {
        ORT_OP_ATTR_INT => {
            proto.i = items(attribute, kind)?.pop();
            AttributeType::Int
        }
        ORT_OP_ATTR_INTS => {
            proto.ints = items(attribute, kind)?;
            AttributeType::Ints
        }
        ORT_OP_ATTR_FLOAT => {
            proto.f = items(attribute, kind)?.pop();
            AttributeType::Float
        }
        ORT_OP_ATTR_FLOATS => {
            proto.floats = items(attribute, kind)?;
            AttributeType::Floats
        }
        ORT_OP_ATTR_STRING => {
            proto.s = items(attribute, kind)?;
            AttributeType::String
        }
        ORT_OP_ATTR_STRINGS => {
            // Each string ends in NUL.
            let bytes: Vec<u8> = items(attribute, kind)?;
            let strings = bytes.split_inclusive(|&byte| byte == 0);
            proto.strings = strings.map(|string| string[..string.len() - 1].to_vec()).collect();
            AttributeType::Strings
        }
        ORT_OP_ATTR_TENSOR => {
            // SAFETY: the caller of this function owns its result.
            let value =
                unsafe { OwnedValue::new(get!(OpAttr_GetTensorAttributeAsOrtValue(attribute))?) };
            proto.t = Some(value.borrow().to_proto(String::new())?);
            AttributeType::Tensor
        }
        ORT_OP_ATTR_GRAPH => return Ok(None),
        ORT_OP_ATTR_UNDEFINED => {
            return Err(Error::refused(format!("attribute `{}` has no known type", proto.name)));
        }
    };
    Ok(Some(AttributeProto { r#type: kind.into(), ..proto }))
}

/// An attribute's numbers or bytes. `T` must be a primitive type.
fn items<T: Copy + Default>(attribute: &OrtOpAttr, kind: OrtOpAttrType) -> Result<Vec<T>> {
    let mut bytes = 0;
    // SAFETY: each call writes at most as many bytes as it is given room for. The first has none, so
    // it fails, and says how many are needed.
    unsafe {
        let _ = call!(ReadOpAttr(attribute, kind, ptr::null_mut(), 0, &raw mut bytes));
        let mut items = vec![T::default(); bytes.div_ceil(size_of::<T>())];
        if bytes > 0 {
            call!(ReadOpAttr(attribute, kind, items.as_mut_ptr().cast(), bytes, &raw mut bytes))?;
        }
        Ok(items)
    }
}

impl<'a> ValueInfo<'a> {
    pub fn name(self) -> Result<String> {
        // SAFETY: it owns the string.
        unsafe { Ok(text(get!(GetValueInfoName(self.0))?)) }
    }

    /// Its type, if it is known to be a tensor. Version 23 of the API gives a scalar and a tensor of
    /// unknown rank the same shape, so neither gets one.
    pub fn tensor_type(self) -> Result<Option<TensorType>> {
        // SAFETY: it owns its type, and the names have the length that was asked for.
        unsafe {
            let Ok(Some(kind)) = get!(GetValueInfoTypeInfo(self.0)).map(|kind| kind.as_ref())
            else {
                return Ok(None);
            };
            if get!(GetOnnxTypeFromTypeInfo(kind))? != ONNXType::ONNX_TYPE_TENSOR {
                return Ok(None);
            }
            let tensor = get!(CastTypeInfoToTensorInfo(kind))?;
            let sizes: Vec<i64> = list!(GetDimensionsCount, GetDimensions, tensor)?;
            let mut names = vec![ptr::null(); sizes.len()];
            call!(GetSymbolicDimensions(tensor, names.as_mut_ptr(), names.len()))?;
            let dim = Vec::from_iter(sizes.into_iter().zip(names).map(|(size, name)| Dimension {
                dim_value: (size >= 0).then_some(size),
                dim_param: text(name),
                ..Default::default()
            }));
            let shape = (!dim.is_empty()).then_some(TensorShapeProto { dim });
            Ok(Some(TensorType { elem_type: element_code(&*tensor)?, shape }))
        }
    }

    /// Its elements, if it is an initializer that no caller can override.
    pub fn constant(self) -> Result<Option<Value<'a>>> {
        if !self.is_constant()? {
            return Ok(None);
        }
        // SAFETY: its graph owns the value.
        unsafe { Ok(get!(ValueInfo_GetInitializerValue(self.0))?.as_ref().map(Value)) }
    }

    pub fn is_constant(self) -> Result<bool> {
        // SAFETY: the result is a flag.
        unsafe { get!(ValueInfo_IsConstantInitializer(self.0)) }
    }

    pub fn is_from_outer_scope(self) -> Result<bool> {
        // SAFETY: the result is a flag.
        unsafe { get!(ValueInfo_IsFromOuterScope(self.0)) }
    }
}
