//! The table of the operators that are expanded.

use super::classical::{encoding, linear, preprocessing, svm, trees};
use super::quantized::{in_channels_first, on_dequantized};
use super::{Composite, encoders, fused, quantized};
use crate::ops::MICROSOFT;

/// A row is a name, its expansion, and any limits worth stating.
macro_rules! composites {
    ($($name:ident $definition:expr $(, $limits:literal)?;)*) => {
        &[$(Composite { name: stringify!($name), define: $definition, limits: concat!($($limits)?) }),*]
    };
}

/// Each domain, with its rows in alphabetical order.
pub const TABLES: [(&str, &[Composite]); 2] =
    [(MICROSOFT, OF_MICROSOFT), ("ai.onnx.ml", CLASSICAL)];

const OF_MICROSOFT: &[Composite] = composites! {
    Attention encoders::attention, "as on ONNX Runtime's CPU, no rotation and no shared buffer";
    BiasGelu |x| fused::gelu(x, "none");
    DynamicQuantizeLSTM quantized::dynamic_lstm, "only the weights are quantized";
    DynamicQuantizeMatMul quantized::dynamic_mat_mul;
    EmbedLayerNormalization encoders::embed;
    FastGelu |x| fused::gelu(x, "tanh");
    FusedConv fused::conv;
    FusedGemm fused::gemm;
    MatMulIntegerToFloat quantized::mat_mul_to_float;
    NhwcMaxPool quantized::nhwc_max_pool;
    QAttention encoders::quantized_attention;
    QEmbedLayerNormalization encoders::quantized_embed;
    QGemm quantized::gemm;
    QLinearAdd |x| on_dequantized(x, "Add", 2);
    QLinearAveragePool |x| in_channels_first(x, "AveragePool");
    QLinearConcat quantized::concat;
    QLinearConv quantized::conv;
    QLinearGlobalAveragePool |x| in_channels_first(x, "GlobalAveragePool");
    QLinearLeakyRelu |x| on_dequantized(x, "LeakyRelu", 1);
    QLinearMul |x| on_dequantized(x, "Mul", 2);
    QLinearSigmoid |x| on_dequantized(x, "Sigmoid", 1);
    QLinearSoftmax quantized::softmax;
    QLinearWhere quantized::choose;
    QuickGelu fused::quick_gelu;
    SkipLayerNormalization encoders::skip_layer_norm;
    SkipSimplifiedLayerNormalization encoders::skip_rms_norm, "no `mean` or `inv_std_var`";
};

const CLASSICAL: &[Composite] = composites! {
    ArrayFeatureExtractor preprocessing::extract;
    Binarizer preprocessing::binarize;
    CategoryMapper encoding::map_categories, "from strings if `default_int64` is given, and otherwise to them";
    FeatureVectorizer preprocessing::vectorize;
    Imputer preprocessing::impute;
    LabelEncoder encoding::encode_labels, "from version 2";
    LinearClassifier linear::classifier;
    LinearRegressor linear::regressor;
    Normalizer preprocessing::normalize;
    OneHotEncoder encoding::one_hot;
    SVMClassifier svm::classifier, "probabilities take a routine";
    SVMRegressor svm::regressor;
    Scaler preprocessing::scale;
    TreeEnsemble trees::ensemble;
    TreeEnsembleClassifier trees::classifier;
    TreeEnsembleRegressor trees::regressor;
    ZipMap encoding::zip_map, "only for a model's [output](onnx.md#strings-and-maps)";
};
