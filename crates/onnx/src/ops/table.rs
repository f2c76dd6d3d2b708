//! The table of operators. To add one, write its definition and give it a row.

use tunesmith_ir::{BinaryOp, ReduceOp};

use super::elementwise::{arithmetic, map, map_wrapping, zip};
use super::recurrent::Cell;
use super::reduce::{ReduceKind, over_axes};
use super::terms::*;
use super::variadic::{concat, mean, variadic};
use super::*;

/// A row is a name, how the operator runs, its definition, and any limits worth stating.
macro_rules! operators {
    ($table:ident: $($name:ident $form:ident $definition:expr $(, $limits:literal)?;)*) => {
        pub const $table: &[Operator] = &[$(Operator {
            name: stringify!($name),
            form: OperatorForm::$form,
            define: $definition,
            limits: concat!($($limits)?),
        }),*];
    };
}

operators! {
    INTERNAL_OPERATORS:
    AsFloat Kernel internal::as_float;
    Couple HostRoutine internal::couple;
    Search Kernel internal::search;
    WalkTrees Kernel internal::walk_trees;
}

operators! {
    MICROSOFT_OPERATORS:
    DequantizeLinear Kernel quantize::dequantize;
    FusedMatMul Kernel linear::fused_mat_mul;
    GatherBlockQuantized Kernel block_quantized::gather, "integers only";
    Gelu Kernel activation::gelu;
    GroupQueryAttention Kernel attention::group_query_attention, "no quantized or windowed cache, and no `query_seqlens`";
    MatMulNBits Kernel block_quantized::mat_mul_n_bits, "2, 4 or 8 bits; no `g_idx`; `accuracy_level` 4 quantizes A, and the others sum in `f32`";
    MultiHeadAttention Kernel attention::multi_head_attention, "no shared buffer for the past and the present";
    QuantizeLinear Kernel quantize::quantize;
    RotaryEmbedding Kernel attention::rotary_embedding_from_offset;
    TransposeMatMul Kernel linear::fused_mat_mul;
    Trilu Kernel generate::triangle;
}

operators! {
    OPERATORS:
    Abs Kernel |call| map_wrapping(call, abs);
    Acos Kernel |call| map(call, acos);
    Acosh HostRoutine |call| host_elementwise::function(call, f64::acosh);
    Add Kernel |call| arithmetic(call, BinaryOp::Add);
    Affine Kernel |call| activation::AFFINE.define(call);
    AffineGrid Kernel grid::affine_grid;
    And Kernel |call| zip(call, and);
    ArgMax Kernel |call| reduce::arg_extreme(call, ReduceOp::Max);
    ArgMin Kernel |call| reduce::arg_extreme(call, ReduceOp::Min);
    Asin Kernel |call| map(call, asin);
    Asinh HostRoutine |call| host_elementwise::function(call, f64::asinh);
    Atan Kernel |call| map(call, |x| atan2(x, float(1.0)));
    Atanh HostRoutine |call| host_elementwise::function(call, f64::atanh);
    Attention Kernel attention::attention, "the softmax is in the type that the queries run as";
    AveragePool Kernel pool::average_pool, "see [corners](#corners)";
    BatchNormalization Kernel normalize::batch;
    BitCast HostRoutine host_elementwise::bit_cast;
    BitShift HostRoutine host_elementwise::bit_shift;
    BitwiseAnd HostRoutine |call| host_elementwise::bitwise(call, |a, b| a & b);
    BitwiseNot HostRoutine host_elementwise::bitwise_not;
    BitwiseOr HostRoutine |call| host_elementwise::bitwise(call, |a, b| a | b);
    BitwiseXor HostRoutine |call| host_elementwise::bitwise(call, |a, b| a ^ b);
    BlackmanWindow Kernel |call| signal::window(call, &[0.42, -0.5, 0.08]);
    Cast Kernel elementwise::cast_to;
    CastLike Kernel elementwise::cast_like;
    CausalConvWithState Kernel window::causal_conv_with_state;
    Ceil Kernel |call| map(call, ceil);
    Celu Kernel |call| activation::CELU.define(call);
    CenterCropPad Kernel pad::center_crop_pad;
    Clip Kernel elementwise::clip;
    Col2Im Kernel transposed::col2im;
    Compress HostRoutine selection::compress;
    Concat Kernel concat;
    ConcatFromSequence Kernel by_importer, "a routine for a [list](onnx.md#sequences-and-optionals) that is long, or from another plan";
    Constant Import generate::constant, "no strings or sparse tensors";
    ConstantOfShape Kernel generate::constant_of_shape;
    Conv Kernel window::conv;
    ConvInteger Kernel |call| quantize::CONV.integer(call), "exact, in 32-bit integers";
    ConvTranspose Kernel transposed::conv_transpose;
    Cos Kernel |call| map(call, cos);
    Cosh HostRoutine |call| host_elementwise::function(call, f64::cosh);
    Crop Kernel deprecated::crop;
    CumProd Kernel |call| cumulative::cumulative(call, ReduceOp::Prod);
    CumSum Kernel |call| cumulative::cumulative(call, ReduceOp::Sum);
    DFT HostRoutine signal::dft;
    DeformConv Kernel grid::deform_conv;
    DepthToSpace Kernel movement::depth_to_space;
    DequantizeLinear Kernel quantize::dequantize, "from integers of 4 to 32 bits";
    Det HostRoutine linear::det;
    Div Kernel |call| arithmetic(call, BinaryOp::Div), "an integer divided by 0 gives 0";
    Dropout Import dropout::dropout, "random in training mode";
    DynamicQuantizeLinear Kernel quantize::dynamic_quantize;
    DynamicSlice Kernel slicing::slice;
    Einsum Kernel einsum::einsum;
    Elu Kernel |call| activation::ELU.define(call);
    Equal Kernel |call| zip(call, eq);
    Erf Kernel |call| map(call, erf);
    Exp Kernel |call| map(call, exp);
    Expand Kernel movement::expand;
    Expm1 Kernel |call| activation::EXPM1.define(call);
    EyeLike Kernel generate::eye_like;
    Flatten Kernel movement::flatten;
    Floor Kernel |call| map(call, floor);
    GRU Kernel |call| recurrent::layer(call, Cell::Gru);
    Gather Kernel gather::gather;
    GatherElements Kernel gather::gather_elements;
    GatherND Kernel gather::gather_nd;
    GeGLU Kernel activation::ge_glu;
    Gelu Kernel activation::gelu;
    Gemm Kernel linear::gemm;
    GlobalAveragePool Kernel |call| reduce::global_pool(call, ReduceKind::Mean);
    GlobalLpPool Kernel reduce::global_lp_pool;
    GlobalMaxPool Kernel |call| reduce::global_pool(call, ReduceKind::Plain(ReduceOp::Max));
    Greater Kernel |call| zip(call, |a, b| lt(b, a));
    GreaterOrEqual Kernel |call| zip(call, |a, b| le(b, a));
    GridSample Kernel grid::grid_sample;
    GroupNormalization Kernel normalize::group;
    GroupedMatMul Kernel linear::grouped_mat_mul;
    HammingWindow Kernel signal::hamming_window;
    HannWindow Kernel |call| signal::window(call, &[0.5, -0.5]);
    HardSigmoid Kernel |call| activation::HARD_SIGMOID.define(call);
    HardSwish Kernel |call| map(call, activation::hard_swish);
    Hardmax Kernel reduce::hardmax;
    Identity Import by_importer;
    If Import by_importer;
    ImageScaler Kernel deprecated::image_scaler;
    InstanceNormalization Kernel normalize::instance;
    IsInf Kernel elementwise::is_infinite;
    IsNaN Kernel |call| map(call, |x| ne(x.clone(), x));
    LRN Kernel normalize::local_response;
    LSTM Kernel |call| recurrent::layer(call, Cell::Lstm);
    LayerNormalization Kernel normalize::layer;
    LeakyRelu Kernel |call| activation::LEAKY_RELU.define(call);
    Less Kernel |call| zip(call, lt);
    LessOrEqual Kernel |call| zip(call, le);
    LinearAttention Kernel recurrent::linear_attention, "one token at a time";
    Log Kernel |call| map(call, log);
    Log1p Kernel |call| activation::LOG1P.define(call);
    LogCumSumExp HostRoutine cumulative::log_cum_sum_exp;
    LogSoftmax Kernel reduce::log_softmax;
    Loop Import by_importer;
    LpNormalization Kernel normalize::lp;
    LpPool Kernel pool::lp_pool;
    MatMul Kernel linear::mat_mul;
    MatMulInteger Kernel |call| quantize::MAT_MUL.integer(call), "exact, in 32-bit integers";
    Max Kernel |call| variadic(call, BinaryOp::Max);
    MaxPool Kernel pool::max_pool;
    MaxUnpool HostRoutine scatter::max_unpool;
    Mean Kernel mean;
    MeanVarianceNormalization Kernel normalize::mean_variance;
    MelWeightMatrix HostRoutine signal::mel_weight_matrix;
    Min Kernel |call| variadic(call, BinaryOp::Min);
    Mish Kernel |call| map(call, activation::mish);
    Mod Kernel elementwise::modulo, "a routine for floats; an integer modulo 0 gives itself";
    Mul Kernel |call| arithmetic(call, BinaryOp::Mul);
    Neg Kernel |call| map_wrapping(call, neg);
    NegativeLogLikelihoodLoss Kernel loss::negative_log_likelihood;
    NonMaxSuppression HostRoutine detection::non_max_suppression;
    NonZero HostRoutine selection::non_zero;
    Not Kernel |call| map(call, not);
    OneHot Kernel generate::one_hot;
    Optional Import by_importer;
    OptionalGetElement Import by_importer;
    OptionalHasElement Import by_importer;
    Or Kernel |call| zip(call, or);
    PRelu Kernel activation::parametric_relu;
    Pad Kernel pad::pad;
    ParametricSoftplus Kernel |call| activation::PARAMETRIC_SOFTPLUS.define(call);
    Pow Kernel elementwise::raise, "a routine for most powers of integers";
    QLinearConv Kernel |call| quantize::CONV.requantized(call), "its sums are exact, in 32-bit integers";
    QLinearMatMul Kernel |call| quantize::MAT_MUL.requantized(call), "as `QLinearConv`";
    QuantizeLinear Kernel quantize::quantize, "to integers of 4 to 16 bits";
    RMSNormalization Kernel normalize::root_mean_square;
    RNN Kernel |call| recurrent::layer(call, Cell::Rnn);
    RandomNormal Random random::normal;
    RandomNormalLike Random random::normal;
    RandomUniform Random random::uniform;
    RandomUniformLike Random random::uniform;
    Range Kernel generate::range;
    Reciprocal Kernel |call| map(call, |x| float(1.0) / x);
    ReduceL1 Kernel |call| over_axes(call, ReduceKind::Norm(1.0));
    ReduceL2 Kernel |call| over_axes(call, ReduceKind::Norm(2.0));
    ReduceLogSum Kernel |call| over_axes(call, ReduceKind::LogSum);
    ReduceLogSumExp Kernel |call| over_axes(call, ReduceKind::LogSumExp);
    ReduceMax Kernel |call| over_axes(call, ReduceKind::Plain(ReduceOp::Max));
    ReduceMean Kernel |call| over_axes(call, ReduceKind::Mean);
    ReduceMin Kernel |call| over_axes(call, ReduceKind::Plain(ReduceOp::Min));
    ReduceProd Kernel |call| over_axes(call, ReduceKind::Plain(ReduceOp::Prod));
    ReduceSum Kernel |call| over_axes(call, ReduceKind::Plain(ReduceOp::Sum));
    ReduceSumSquare Kernel |call| over_axes(call, ReduceKind::SumSquare);
    Relu Kernel activation::relu;
    Reshape Kernel movement::reshape;
    Resize Kernel resize::resize;
    ReverseSequence Kernel gather::reverse_sequence;
    RoiAlign HostRoutine detection::roi_align;
    RotaryEmbedding Kernel attention::rotary_embedding;
    Round Kernel |call| map(call, round);
    STFT HostRoutine signal::stft;
    Scale Kernel |call| activation::SCALE.define(call);
    ScaledTanh Kernel |call| activation::SCALED_TANH.define(call);
    Scan Import by_importer;
    Scatter Kernel scatter::scatter_elements;
    ScatterElements Kernel scatter::scatter_elements;
    ScatterND Kernel scatter::scatter_nd;
    Selu Kernel |call| activation::SELU.define(call);
    SequenceAt Import by_importer;
    SequenceConstruct Import by_importer;
    SequenceEmpty Import by_importer;
    SequenceErase Import by_importer;
    SequenceInsert Import by_importer;
    SequenceLength Import by_importer;
    SequenceMap Import by_importer;
    Shape Import generate::shape;
    Shrink Kernel activation::shrink;
    Sigmoid Kernel |call| map(call, sigmoid);
    Sign Kernel elementwise::sign;
    SimplifiedLayerNormalization Kernel normalize::root_mean_square, "ONNX Runtime's; no `inv_std_var`";
    Sin Kernel |call| map(call, sin);
    Sinh HostRoutine |call| host_elementwise::function(call, f64::sinh);
    Size Import generate::size;
    Slice Kernel slicing::slice;
    Softmax Kernel reduce::softmax;
    SoftmaxCrossEntropyLoss Kernel loss::softmax_cross_entropy;
    Softplus Kernel |call| activation::SOFTPLUS.define(call);
    Softsign Kernel |call| map(call, activation::softsign);
    SpaceToDepth Kernel movement::space_to_depth;
    Split Kernel slicing::split;
    SplitToSequence Kernel slicing::split_to_sequence, "a routine beyond 64 parts";
    Sqrt Kernel |call| map(call, sqrt);
    Squeeze Kernel movement::squeeze;
    Sub Kernel |call| arithmetic(call, BinaryOp::Sub);
    Sum Kernel |call| variadic(call, BinaryOp::Add);
    SwiGLU Kernel activation::swi_glu;
    Swish Kernel |call| activation::SWISH.define(call);
    Tan HostRoutine |call| host_elementwise::function(call, f64::tan);
    Tanh Kernel |call| map(call, tanh);
    TensorScatter Kernel scatter::tensor_scatter, "it copies the cache";
    ThresholdedRelu Kernel |call| activation::THRESHOLDED_RELU.define(call);
    Tile Kernel movement::tile;
    TopK HostRoutine selection::top_k;
    Transpose Kernel movement::transpose;
    Trilu Kernel generate::triangle;
    Unique HostRoutine selection::unique;
    Unsqueeze Kernel movement::unsqueeze;
    Upsample Kernel resize::resize;
    Where Kernel elementwise::choose;
    Xor Kernel |call| zip(call, ne);
}

/// A placeholder for operators on subgraphs, lists and optionals, which the importer handles
/// itself.
fn by_importer(_: &mut OpCall) -> Result<OpOutput> {
    refuse!("it has no expression")
}
