//! Runs a list operation that the importer could not resolve within a segment.

use tunesmith_ir::Data;
use tunesmith_onnx::{
    BodyNode, ListOperation, LiveTensor, Result, check_member_type, concat_axis, refuse,
};

use super::LiveValues;
use super::datum::Datum;
use super::stacking::{concat, joined};

/// Applies the operation to the node's inputs, and returns its one output.
pub fn run<'a>(operation: ListOperation, node: &BodyNode, live: &LiveValues) -> Result<Datum<'a>> {
    let Datum::List(list) = &live[&node.required_input(0)?] else {
        refuse!("its first input must be a sequence")
    };
    let stated = operation.position_input(node).map(|symbol| live[&symbol].tensor()).transpose()?;
    let stated = stated.map(|tensor| tensor.array.to_shared());
    let position = || operation.position(stated.as_deref(), list.len());
    Ok(match operation {
        ListOperation::At => Datum::Tensor(list.member(position()?)),
        ListOperation::Length => {
            Datum::Tensor(LiveTensor::scalar(Data::I64(vec![list.len() as i64])))
        }
        ListOperation::Concat => {
            let (axis, is_new) = concat_axis(node)?;
            let whole = concat(&list.arrays(), axis, is_new)?;
            Datum::Tensor(joined(whole, &list.member(0), axis, is_new)?)
        }
        ListOperation::Erase => Datum::List(list.erased(position()?)),
        ListOperation::Insert => {
            let new = live[&node.required_input(1)?].tensor()?;
            check_member_type(list.element, list.len(), new.element)?;
            Datum::List(list.inserted(position()?, new))
        }
    })
}
