//! The table of operators. To add one, write its definition and give it a row.

use tunesmith_ir::{BinaryOp, ReduceOp};

use super::elementwise::{arithmetic, map, map_wrapping, zip};
use super::recurrent::Cell;
use super::reduce::{Kind, over_axes};
use super::terms::*;
use super::variadic::{concat, mean, variadic};
use super::*;

/// A row is a name, how the operator runs, its definition, and any limits worth stating.
macro_rules! operators {
    ($($name:ident $form:ident $definition:expr $(, $limits:literal)?;)*) => {
        pub const OPERATORS: &[Operator] = &[$(Operator {
            name: stringify!($name),
            form: Form::$form,
            define: $definition,
            limits: concat!($($limits)?),
        }),*];
    };
}

operators! {
    Abs Kernel |call| map_wrapping(call, abs);
    Acos Routine |call| rare::function(call, f64::acos);
    Acosh Routine |call| rare::function(call, f64::acosh);
    Add Kernel |call| arithmetic(call, BinaryOp::Add);
    AffineGrid Kernel grid::affine_grid;
    And Kernel |call| zip(call, and);
    ArgMax Kernel |call| reduce::arg_extreme(call, ReduceOp::Max);
    ArgMin Kernel |call| reduce::arg_extreme(call, ReduceOp::Min);
    Asin Routine |call| rare::function(call, f64::asin);
    Asinh Routine |call| rare::function(call, f64::asinh);
    Atan Routine |call| rare::function(call, f64::atan);
    Atanh Routine |call| rare::function(call, f64::atanh);
    Attention Kernel attention::attention, "the softmax is in f32, whatever `softmax_precision` says";
    AveragePool Kernel pool::average_pool, "see [corners](#corners)";
    BatchNormalization Kernel normalize::batch, "inference only";
    BitCast Routine rare::bit_cast, "of the floats, only float32";
    BitShift Routine rare::bit_shift;
    BitwiseAnd Routine |call| rare::bitwise(call, |a, b| a & b);
    BitwiseNot Routine rare::bitwise_not;
    BitwiseOr Routine |call| rare::bitwise(call, |a, b| a | b);
    BitwiseXor Routine |call| rare::bitwise(call, |a, b| a ^ b);
    BlackmanWindow Kernel |call| signal::window(call, &[0.42, -0.5, 0.08]);
    Cast Kernel elementwise::cast_to, "to a narrower float, it does not round";
    CastLike Kernel elementwise::cast_like, "as `Cast`";
    CausalConvWithState Kernel window::causal_conv_with_state;
    Ceil Kernel |call| map(call, ceil);
    Celu Kernel |call| activation::CELU.define(call);
    CenterCropPad Kernel pad::center_crop_pad;
    Clip Kernel elementwise::clip;
    Col2Im Kernel transposed::col2im, "floats only";
    Compress Routine selection::compress;
    Concat Kernel concat;
    Constant Import generate::constant, "no strings or sparse tensors";
    ConstantOfShape Kernel generate::constant_of_shape;
    Conv Kernel window::conv;
    ConvInteger Kernel |call| quantize::CONV.integer(call), "exact, in 32-bit integers";
    ConvTranspose Kernel transposed::conv_transpose;
    Cos Kernel |call| map(call, cos), "as `Sin`";
    Cosh Routine |call| rare::function(call, f64::cosh);
    CumProd Kernel |call| cumulative::cumulative(call, ReduceOp::Prod), "a routine when long";
    CumSum Kernel |call| cumulative::cumulative(call, ReduceOp::Sum), "a routine when long";
    DFT Routine signal::dft, "slow for a length with a large prime factor";
    DeformConv Kernel grid::deform_conv;
    DepthToSpace Kernel movement::depth_to_space;
    DequantizeLinear Kernel quantize::dequantize, "from integers of 4 to 32 bits";
    Det Routine linear::det;
    Div Kernel |call| arithmetic(call, BinaryOp::Div), "an integer divided by 0 gives 0";
    Dropout Import elementwise::dropout, "inference only";
    DynamicQuantizeLinear Kernel quantize::dynamic_quantize;
    Einsum Kernel linear::einsum, "one sum over all operands, not a product at a time";
    Elu Kernel |call| activation::ELU.define(call);
    Equal Kernel |call| zip(call, eq);
    Erf Kernel |call| map(call, erf);
    Exp Kernel |call| map(call, exp);
    Expand Kernel movement::expand;
    Expm1 Kernel |call| map(call, activation::expm1);
    EyeLike Kernel generate::eye_like;
    Flatten Kernel movement::flatten;
    Floor Kernel |call| map(call, floor);
    GRU Kernel |call| recurrent::layer(call, Cell::Gru), "1 to 4,096 steps";
    Gather Kernel gather::gather;
    GatherElements Kernel gather::gather_elements;
    GatherND Kernel gather::gather_nd;
    GeGLU Kernel activation::ge_glu;
    Gelu Kernel activation::gelu;
    Gemm Kernel linear::gemm, "floats only";
    GlobalAveragePool Kernel |call| reduce::global_pool(call, Kind::Mean);
    GlobalLpPool Kernel reduce::global_lp_pool;
    GlobalMaxPool Kernel |call| reduce::global_pool(call, Kind::Plain(ReduceOp::Max));
    Greater Kernel |call| zip(call, |a, b| lt(b, a));
    GreaterOrEqual Kernel |call| zip(call, |a, b| le(b, a));
    GridSample Kernel grid::grid_sample, "floats only";
    GroupNormalization Kernel normalize::group;
    GroupedMatMul Kernel linear::grouped_mat_mul;
    HammingWindow Kernel signal::hamming_window;
    HannWindow Kernel |call| signal::window(call, &[0.5, -0.5]);
    HardSigmoid Kernel |call| activation::HARD_SIGMOID.define(call);
    HardSwish Kernel |call| map(call, activation::hard_swish);
    Hardmax Kernel reduce::hardmax;
    Identity Import movement::identity, "tensors only";
    If Import control_flow;
    InstanceNormalization Kernel normalize::instance;
    IsInf Kernel elementwise::is_infinite;
    IsNaN Kernel |call| map(call, |x| ne(x.clone(), x));
    LRN Kernel normalize::local_response;
    LSTM Kernel |call| recurrent::layer(call, Cell::Lstm), "1 to 4,096 steps";
    LayerNormalization Kernel normalize::layer;
    LeakyRelu Kernel |call| activation::LEAKY_RELU.define(call);
    Less Kernel |call| zip(call, lt);
    LessOrEqual Kernel |call| zip(call, le);
    LinearAttention Kernel recurrent::linear_attention, "up to 4,096 tokens, one at a time";
    Log Kernel |call| map(call, log);
    Log1p Kernel |call| map(call, activation::log1p);
    LogCumSumExp Routine cumulative::log_cum_sum_exp;
    LogSoftmax Kernel reduce::log_softmax;
    Loop Import control_flow;
    LpNormalization Kernel normalize::lp;
    LpPool Kernel pool::lp_pool;
    MatMul Kernel linear::mat_mul;
    MatMulInteger Kernel |call| quantize::MAT_MUL.integer(call), "exact, in 32-bit integers";
    Max Kernel |call| variadic(call, BinaryOp::Max);
    MaxPool Kernel pool::max_pool;
    MaxUnpool Routine scatter::max_unpool;
    Mean Kernel mean;
    MeanVarianceNormalization Kernel normalize::mean_variance;
    MelWeightMatrix Routine signal::mel_weight_matrix;
    Min Kernel |call| variadic(call, BinaryOp::Min);
    Mish Kernel |call| map(call, activation::mish);
    Mod Kernel elementwise::modulo, "a routine for floats; an integer modulo 0 gives itself";
    Mul Kernel |call| arithmetic(call, BinaryOp::Mul);
    Neg Kernel |call| map_wrapping(call, neg);
    NegativeLogLikelihoodLoss Kernel loss::negative_log_likelihood;
    NonMaxSuppression Routine regions::non_max_suppression;
    NonZero Routine selection::non_zero;
    Not Kernel |call| map(call, not);
    OneHot Kernel generate::one_hot;
    OptionalGetElement Import movement::identity, "tensors only";
    OptionalHasElement Import generate::has_element, "tensors only";
    Or Kernel |call| zip(call, or);
    PRelu Kernel activation::parametric_relu;
    Pad Kernel pad::pad;
    Pow Kernel elementwise::raise, "a routine for most powers of integers";
    QLinearConv Kernel |call| quantize::CONV.requantized(call), "sums in f32, so it can be off by one";
    QLinearMatMul Kernel |call| quantize::MAT_MUL.requantized(call), "as `QLinearConv`";
    QuantizeLinear Kernel quantize::quantize, "to integers of 4 to 16 bits";
    RMSNormalization Kernel normalize::root_mean_square;
    RNN Kernel |call| recurrent::layer(call, Cell::Plain), "1 to 4,096 steps";
    RandomNormal Random noise::normal;
    RandomNormalLike Random noise::normal;
    RandomUniform Random noise::uniform;
    RandomUniformLike Random noise::uniform;
    Range Kernel generate::range;
    Reciprocal Kernel |call| map(call, |x| float(1.0) / x);
    ReduceL1 Kernel |call| over_axes(call, Kind::Norm(1.0));
    ReduceL2 Kernel |call| over_axes(call, Kind::Norm(2.0));
    ReduceLogSum Kernel |call| over_axes(call, Kind::LogSum);
    ReduceLogSumExp Kernel |call| over_axes(call, Kind::LogSumExp);
    ReduceMax Kernel |call| over_axes(call, Kind::Plain(ReduceOp::Max));
    ReduceMean Kernel |call| over_axes(call, Kind::Mean);
    ReduceMin Kernel |call| over_axes(call, Kind::Plain(ReduceOp::Min));
    ReduceProd Kernel |call| over_axes(call, Kind::Plain(ReduceOp::Prod));
    ReduceSum Kernel |call| over_axes(call, Kind::Plain(ReduceOp::Sum));
    ReduceSumSquare Kernel |call| over_axes(call, Kind::SumSquare);
    Relu Kernel activation::relu;
    Reshape Kernel movement::reshape;
    Resize Kernel resize::resize, "int32 and int64 only in `nearest` mode";
    ReverseSequence Kernel gather::reverse_sequence;
    RoiAlign Routine regions::roi_align;
    RotaryEmbedding Kernel attention::rotary_embedding;
    Round Kernel |call| map(call, round);
    STFT Routine signal::stft;
    Scan Import control_flow;
    Scatter Routine scatter::scatter_elements;
    ScatterElements Routine scatter::scatter_elements, "no `add` or `mul` on narrow integers";
    ScatterND Routine scatter::scatter_nd, "as `ScatterElements`";
    Selu Kernel |call| activation::SELU.define(call);
    Shape Import generate::shape;
    Shrink Kernel activation::shrink;
    Sigmoid Kernel |call| map(call, sigmoid);
    Sign Kernel elementwise::sign;
    Sin Kernel |call| map(call, sin), "within 4e-7 up to 1e6";
    Sinh Routine |call| rare::function(call, f64::sinh);
    Size Import generate::size;
    Slice Kernel slicing::slice;
    Softmax Kernel reduce::softmax;
    SoftmaxCrossEntropyLoss Kernel loss::softmax_cross_entropy;
    Softplus Kernel |call| map(call, activation::softplus);
    Softsign Kernel |call| map(call, activation::softsign);
    SpaceToDepth Kernel movement::space_to_depth;
    Split Kernel slicing::split;
    Sqrt Kernel |call| map(call, sqrt);
    Squeeze Kernel movement::squeeze;
    Sub Kernel |call| arithmetic(call, BinaryOp::Sub);
    Sum Kernel |call| variadic(call, BinaryOp::Add);
    SwiGLU Kernel activation::swi_glu;
    Swish Kernel |call| activation::SWISH.define(call);
    Tan Routine |call| rare::function(call, f64::tan);
    Tanh Kernel |call| map(call, tanh);
    TensorScatter Kernel scatter::tensor_scatter, "it copies the cache";
    ThresholdedRelu Kernel |call| activation::THRESHOLDED_RELU.define(call);
    Tile Kernel movement::tile;
    TopK Routine selection::top_k;
    Transpose Kernel movement::transpose;
    Trilu Kernel generate::triangle;
    Unique Routine selection::unique;
    Unsqueeze Kernel movement::unsqueeze;
    Upsample Kernel resize::resize, "as `Resize`";
    Where Kernel elementwise::choose;
    Xor Kernel |call| zip(call, ne);
}

/// The importer follows subgraphs itself.
fn control_flow(_: &mut Call) -> Result<Outcome> {
    refuse!("control flow has no expression")
}
