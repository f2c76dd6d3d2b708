//! Recognizes a language model with a key/value cache, and makes the inputs of its calls.
//!
//! Such a model's inputs depend on each other, so random ones will not do. It is known by the names
//! that Optimum and onnxruntime-genai give them.

use std::sync::Arc;

use tunesmith_ir::{self as ir, DType, Data, Scalar};
use tunesmith_onnx::{self as onnx, Dim, Signature};

use super::Model;
use crate::{Options, Result, Tensor, Tensors, random};

/// The tokens of a prompt, unless the options give their number.
const PROMPT_TOKENS: i64 = 200;
/// A head's size may be left open, though only one fits the weights. It is sought up to this.
const MAX_HEAD_SIZE: i64 = 512;
/// The ids of the tokens stay below this, which any vocabulary of text reaches.
const TOKEN_IDS: i64 = 16;

const PAST: &str = "past_key_values";

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Tokens,
    Mask,
    Positions,
    /// Whether there is a past.
    Branch,
    Past,
}

pub struct Decoder {
    inputs: Vec<(Signature, Role)>,
    batch: i64,
    head_size: i64,
    /// The length of a prompt.
    pub prompt: i64,
    /// The user's options, less the prompt's length.
    pub options: Options,
}

impl Decoder {
    /// How many steps are taken to follow a prompt.
    pub const STEPS: i64 = 64;

    /// The length of the past halfway through those steps, which stands for all of them.
    pub fn middle_past(&self) -> i64 {
        self.prompt + Self::STEPS / 2
    }

    /// `None` for any other model, or if the options say how long the past is.
    pub fn of(model: &Model, options: &Options) -> Option<Self> {
        let file = model.as_onnx().filter(|_| options.inputs.is_empty())?;
        let with_role = |input: &Signature| Some((input.clone(), Role::of(input, file.outputs())?));
        let declared = file.inputs().iter().map(with_role).collect::<Option<Vec<_>>>()?;
        let tokens = declared.iter().find(|(_, role)| *role == Role::Tokens)?;
        let Dim::Named(length) = &tokens.0.dims.as_ref()?[1] else { return None };
        let mut options = options.clone();
        let prompt = options.dims.remove(length).unwrap_or(PROMPT_TOKENS);

        let inputs = model.inputs(&options).ok()?.into_iter().zip(&declared);
        let inputs = Vec::from_iter(inputs.map(|(input, &(_, role))| (input, role)));
        let size = |role: Role, axis: usize| {
            let (input, _) = inputs.iter().find(|(_, its)| *its == role)?;
            Some(fixed(&input.dims.as_ref()?[axis]))
        };
        let lengths = [size(Role::Tokens, 1)?, size(Role::Past, 2)?, size(Role::Mask, 1).flatten()];
        if prompt < 1 || lengths.iter().any(Option::is_some) {
            return None;
        }
        let (batch, known) = (size(Role::Tokens, 0)?.unwrap_or(1), size(Role::Past, 3)?);
        let mut this = Self { inputs, batch, head_size: 0, prompt, options };
        this.head_size = known.or_else(|| {
            (2..=MAX_HEAD_SIZE).step_by(2).find(|&size| {
                this.head_size = size;
                !matches!(file.import_first(&this.shapes(1, 1)), Err(onnx::Error::Refused(_)))
            })
        })?;
        Some(this)
    }

    /// The tokens of one call with this many for each sequence.
    pub fn tokens(&self, new: i64) -> i64 {
        self.batch * new
    }

    fn shapes(&self, new: i64, past: i64) -> Vec<Vec<i64>> {
        let shape = |(input, role): &(Signature, Role)| {
            let given = |axis: usize| fixed(&input.dims.as_ref()?[axis]);
            match role {
                Role::Tokens | Role::Positions => vec![self.batch, new],
                Role::Mask => vec![self.batch, past.saturating_add(new)],
                Role::Branch => vec![1],
                Role::Past => {
                    vec![
                        self.batch,
                        given(1).unwrap_or(1),
                        past,
                        given(3).unwrap_or(self.head_size),
                    ]
                }
            }
        };
        self.inputs.iter().map(shape).collect()
    }

    /// The inputs of a call for `new` tokens after `past` others. The cache comes from the outputs of
    /// the `previous` call, and is random without those.
    pub fn inputs(&self, new: i64, past: i64, mut previous: Option<Tensors>) -> Result<Tensors> {
        let mut rng = fastrand::Rng::with_seed(self.options.seed);
        let array = |((input, role), shape): (&(Signature, Role), Vec<i64>)| {
            let fed_back = previous.as_mut().zip(present(&input.name));
            if let Some(cache) = fed_back.and_then(|(outputs, name)| outputs.remove(&name)) {
                return Ok((input.name.clone(), cache));
            }
            let drawn =
                random::tensor(input.dtype, &shape, Some(TOKEN_IDS), random::unit_float, &mut rng)?;
            let filled = |value: &dyn Fn(i64) -> i64| {
                let all =
                    (0..shape.iter().product()).map(|at| Scalar::from_int(input.dtype, value(at)));
                let data = Data::collect(input.dtype, all.map(Into::into));
                ir::Tensor::new(shape.clone(), data).expect("it has an element for each place")
            };
            let tensor = match role {
                Role::Tokens | Role::Past => drawn,
                Role::Mask => filled(&|_| 1),
                Role::Positions => filled(&|at| past + at % new),
                Role::Branch => filled(&|_| (past > 0).into()),
            };
            Ok((input.name.clone(), Tensor(Arc::new(tensor))))
        };
        self.inputs.iter().zip(self.shapes(new, past)).map(array).collect()
    }
}

impl Role {
    fn of(input: &Signature, outputs: &[Signature]) -> Option<Self> {
        let is_fed_back = |name: String| outputs.iter().any(|output| output.name == name);
        let rank = input.dims.as_ref().filter(|_| input.is_tensor())?.len();
        match (input.name.as_str(), rank, input.dtype) {
            ("input_ids", 2, DType::I32 | DType::I64) => Some(Self::Tokens),
            ("attention_mask", 2, _) => Some(Self::Mask),
            ("position_ids", 2, _) => Some(Self::Positions),
            ("use_cache_branch", 1, _) => Some(Self::Branch),
            (name, 4, _) => present(name).is_some_and(is_fed_back).then_some(Self::Past),
            _ => None,
        }
    }
}

/// The name of the output that is fed back to this input.
fn present(past: &str) -> Option<String> {
    past.strip_prefix(PAST).map(|layer| format!("present{layer}"))
}

fn fixed(dim: &Dim) -> Option<i64> {
    if let Dim::Fixed(size) = dim { Some(*size) } else { None }
}
