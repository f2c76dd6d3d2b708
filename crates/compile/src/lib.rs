//! Compiles a [`Model`] to machine code and a plan. `pipeline.rs` lists the passes in order.
//!
//! Internal to Tunesmith: only what the `tunesmith` crate exports is stable.

mod ablation;
mod arena;
mod cache_folder;
mod choose;
mod compiled;
mod context;
mod error;
mod flow;
mod identity;
pub mod memory_limit;
mod message;
mod model;
pub mod open_plan;
mod options;
mod origin;
mod pipeline;
pub mod placement;
mod program;
pub mod random;
pub mod records;
pub mod samples;
pub mod schedules;
pub mod size_program;
pub mod stack;
mod sync;
pub mod targets;
mod tasks;
mod tensor;
mod tensor_info;
pub mod tensor_names;
mod text_file;
pub mod user_layouts;
mod weight_traffic;

pub use compiled::{Choice, Compiled, Layer, OpenTask, runs_at_load};
pub use context::CompileContext;
pub use error::{Error, Result};
pub use identity::{Identity, derived_identity};
pub use message::{check_names, list};
pub use model::{Decoder, Dimension, Dimensions, ImportedModel, Model, ModelPort, zoo};
pub use options::{Options, Precision, Target};
pub use origin::Origin;
pub use pipeline::{FusedModel, compile_tasks};
pub use placement::Placement;
pub use program::{
    ALIGN, CachePolicy, Generated, Program, StandalonePlan, WrittenBuffers, allocate, copy_of,
    run_error,
};
pub use records::shape_distance::NEARBY_FACTOR;
pub use records::{Records, layout_choice, task_text};
pub use samples::Sample;
pub use schedules::Schedules;
pub use sync::{lock, parallel_map};
pub use targets::{GpuRequest, Purpose};
pub use tensor::{DType, Element, Tensor, TensorView, Tensors};
pub use tensor_info::{Dim, TensorInfo, TensorSpec, member_name};
pub use tunesmith_onnx::{Keys, Strings, Value};
pub use weight_traffic::WeightTraffic;
