"""The domain `ai.onnx.ml` against ONNX Runtime: converted models, and random nodes."""

import warnings

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pytest
import skl2onnx
import xgboost
from beside import SEEDS, Draw, agree, assert_same, node_model, onnx_runtime
from onnx import numpy_helper
from onnxmltools.convert.common.data_types import FloatTensorType as BoostedInput
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import compose, ensemble, impute, linear_model, preprocessing, svm, tree
from sklearn.pipeline import make_pipeline

import tunesmith

ML = "ai.onnx.ml."
X = Draw(0).floats(200, 6)
WITH_GAPS = np.where(Draw(1).floats(200, 6) > 1, np.nan, X)
SIGNAL = X[:, 0] * X[:, 1] + X[:, 2]
NAMES = np.array(["low", "mîddle", "high"])
TARGETS = {
    "two classes": (SIGNAL > 0) * 7,
    "three names": NAMES[np.digitize(SIGNAL, [-0.5, 0.5])],
    "numbers": SIGNAL,
}


@pytest.fixture(params=SEEDS)
def draw(request):
    return Draw(request.param)


@pytest.fixture(autouse=True)
def quiet_converters():
    with warnings.catch_warnings(action="ignore"):
        yield


def assert_agrees(model, feeds):
    ours = tunesmith.InferenceSession(model.SerializeToString(), threads=1)
    theirs = onnx_runtime(model)
    for sides in ("get_inputs", "get_outputs"):
        types = ([(it.name, it.type) for it in getattr(who, sides)()] for who in (ours, theirs))
        assert next(types) == next(types)
    for rows in (slice(None), slice(3, 4)):
        given = {name: array[rows] for name, array in feeds.items()}
        assert_same(ours.run(None, given), theirs.run(None, given))


CLASSIFIERS = [
    linear_model.LogisticRegression(),
    linear_model.RidgeClassifier(),
    svm.LinearSVC(),
    svm.SVC(),
    svm.SVC(kernel="poly", probability=True, random_state=0),
    tree.DecisionTreeClassifier(random_state=0),
    ensemble.RandomForestClassifier(10, random_state=0),
    ensemble.GradientBoostingClassifier(n_estimators=10, random_state=0),
]
REGRESSORS = [
    make_pipeline(preprocessing.StandardScaler(), preprocessing.Normalizer(), linear_model.Ridge()),
    make_pipeline(preprocessing.Binarizer(), linear_model.LinearRegression()),
    svm.SVR(kernel="sigmoid", gamma=0.05),
    svm.OneClassSVM(),
    ensemble.ExtraTreesRegressor(10, random_state=0),
]


@pytest.mark.parametrize(
    ("estimator", "target"),
    [(it, target) for it in CLASSIFIERS for target in ("two classes", "three names")]
    + [(it, "numbers") for it in REGRESSORS],
    ids=lambda it: it if isinstance(it, str) else type(it).__name__,
)
def test_scikit_learn(estimator, target):
    model = skl2onnx.to_onnx(estimator.fit(X, TARGETS[target]), X[:1])
    assert_agrees(model, {"X": Draw(2).floats(50, 6)})


def pipeline_with_strings():
    colours = NAMES[np.digitize(X[:, 3:5], [-0.3, 0.3])]
    numeric = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = [
        ("numbers", numeric, [0, 1, 2]),
        ("hot", preprocessing.OneHotEncoder(handle_unknown="ignore"), [3, 4]),
        ("ranks", preprocessing.OrdinalEncoder(), [4]),
    ]
    pipeline = make_pipeline(compose.ColumnTransformer(columns), linear_model.LogisticRegression())
    table = np.concatenate([WITH_GAPS[:, :3].astype(object), colours.astype(object)], axis=1)
    inputs = [("numbers", FloatTensorType([None, 3])), ("colours", StringTensorType([None, 2]))]
    model = skl2onnx.convert_sklearn(pipeline.fit(table, TARGETS["three names"]), "p", inputs)
    colours = colours.astype(object)
    colours[::7, 0] = "never seen"
    return model, {"numbers": WITH_GAPS[:, :3].copy(), "colours": colours}


def test_a_pipeline_takes_strings():
    assert_agrees(*pipeline_with_strings())


def test_the_command_line_reads_and_writes_strings(tunesmith, tmp_path):
    model, feeds = pipeline_with_strings()
    onnx.save(model, tmp_path / "model.onnx")
    labels, maps = onnx_runtime(model).run(None, feeds)
    given = feeds | {"colours": feeds["colours"].astype(str)}
    outputs = tunesmith.run(tmp_path / "model.onnx", given)
    assert outputs["output_label"].tolist() == labels.tolist()
    rows = [[row[name] for name in sorted(NAMES)] for row in maps]
    np.testing.assert_allclose(outputs["output_probability"], rows, atol=1e-5)


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("library", [lightgbm, xgboost])
def test_boosted_trees_with_missing_values(library, classes):
    prefix, convert = {
        lightgbm: ("LGBM", onnxmltools.convert_lightgbm),
        xgboost: ("XGB", onnxmltools.convert_xgboost),
    }[library]
    kind = getattr(library, prefix + ("Classifier" if classes else "Regressor"))
    target = np.digitize(SIGNAL, [-0.5, 0.5][: classes - 1]) if classes else SIGNAL
    estimator = kind(n_estimators=70, n_jobs=1, verbosity=-(library is lightgbm))
    inputs = [("X", BoostedInput([None, 6]))]
    assert_agrees(convert(estimator.fit(WITH_GAPS, target), initial_types=inputs), {"X": WITH_GAPS})


EDGES = np.float32([-np.inf, -1, -0.0, 0, 1e-45, 0.5, 1, np.inf])
MODES = ["BRANCH_" + name for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]


def on_edges(draw, dtype):
    return draw.random.choice(np.append(EDGES, np.nan), (60, 4)).astype(dtype)


def test_every_comparison_at_its_edges(draw):
    # Three full trees of 7 branches and 8 leaves.
    trees, ids = np.divmod(np.arange(45), 15)
    is_leaf = ids >= 7
    modes = np.where(is_leaf, "LEAF", draw.random.choice(MODES, 45))
    # Against the specification, ONNX Runtime gives no base value to a target that no leaf adds to.
    targets, bases = draw.pick((draw.integers(0, 2, 24), None), (trees[is_leaf] % 2, [0.5, -1.0]))
    agree(
        ML + "TreeEnsembleRegressor",
        [on_edges(draw, draw.pick(np.float32, np.float64))],
        version=3,
        n_targets=2,
        aggregate_function=draw.pick("SUM", "AVERAGE", "MIN", "MAX"),
        post_transform=draw.pick("NONE", "LOGISTIC", "SOFTMAX"),
        base_values=bases,
        nodes_treeids=trees,
        nodes_nodeids=ids,
        nodes_modes=modes.tolist(),
        nodes_featureids=draw.integers(0, 4, 45),
        nodes_values=draw.random.choice(EDGES, 45).tolist(),
        nodes_missing_value_tracks_true=draw.integers(0, 2, 45),
        nodes_truenodeids=np.where(is_leaf, 0, 2 * ids + 1),
        nodes_falsenodeids=np.where(is_leaf, 0, 2 * ids + 2),
        target_treeids=trees[is_leaf],
        target_nodeids=ids[is_leaf],
        target_ids=targets,
        target_weights=draw.floats(24).tolist(),
    )


def test_the_newer_ensemble_has_sets(draw):
    dtype = draw.pick(np.float32, np.float64)
    agree(
        ML + "TreeEnsemble",
        [draw.integers(-1, 6, 40, 2, dtype=dtype)],
        version=5,
        n_targets=2,
        aggregate_function=draw.pick(0, 1, 2, 3),
        tree_roots=[0, 2],
        nodes_modes=numpy_helper.from_array(np.uint8([6, draw.pick(0, 1, 2, 3), 6])),
        nodes_splits=numpy_helper.from_array(np.array([0, 2, 0], dtype)),
        membership_values=numpy_helper.from_array(np.array([4, 1, 3, np.nan, 2, np.nan], dtype)),
        nodes_featureids=[0, 1, 1],
        nodes_truenodeids=[1, 1, 3],
        nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[0, 2, 4],
        nodes_falseleafs=[1, 1, 1],
        leaf_targetids=draw.integers(0, 2, 5),
        leaf_weights=numpy_helper.from_array(draw.floats(5).astype(dtype)),
    )


def test_linear_models(draw):
    x, transform = draw.floats(9, 4), draw.pick("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")
    weights = {"coefficients": draw.floats(12).tolist(), "intercepts": draw.floats(3).tolist()}
    agree(ML + "LinearRegressor", [x], targets=3, post_transform=transform, **weights)
    labels = draw.pick({"classlabels_ints": [5, 3, 9]}, {"classlabels_strings": list("cab")})
    agree(ML + "LinearClassifier", [x], "ly", post_transform=transform, **labels, **weights)
    single = {"coefficients": (draw.floats(4) / 30).tolist(), "intercepts": [0.5]}
    agree(ML + "LinearRegressor", [x], tolerance=1e-2, post_transform="PROBIT", **single)
    agree(ML + "LinearClassifier", [x * 30], "ly", classlabels_ints=[4, 2], **single)


def test_preprocessing(draw):
    x = (3 * draw.floats(7, 4)).astype(draw.pick(np.float32, np.float64, np.int64))
    x[2] = 0
    agree(ML + "Normalizer", [x], norm=draw.pick("MAX", "L1", "L2"))
    count = draw.pick(1, 4)
    agree(ML + "Scaler", [x], **{name: draw.floats(count).tolist() for name in ("offset", "scale")})
    agree(ML + "ArrayFeatureExtractor", [draw.pick(x, x[0]), np.int64([[3], [0]])])
    agree(ML + "FeatureVectorizer", [x, x], inputdimensions=[draw.pick(3, 4), 6])
    agree(ML + "OneHotEncoder", [x], cats_int64s=[2, -1, 0])
    agree(ML + "Imputer", [x.astype(np.int64)], imputed_value_int64s=[9] * count)
    agree(ML + "Binarizer", [x.astype(np.float32)], threshold=0.5)


def test_labels(draw):
    strings = np.array([f"name {number}" for number in range(12)], object)
    columns = {
        "strings": strings,
        "int64s": np.arange(-5, 7) << 33,
        "floats": np.append(draw.floats(11), np.float32(np.nan)),
    }
    source, result = (draw.pick(*columns) for _ in range(2))
    known = draw.random.permutation(12)[: draw.pick(1, 7, 8)]
    table = {f"keys_{source}": columns[source][known], f"values_{result}": columns[result][known]}
    lists = {name: values.tolist() for name, values in table.items()}
    agree(ML + "LabelEncoder", [columns[source].reshape(3, 4)], version=4, **lists)
    both = {"cats_strings": strings[known].tolist(), "cats_int64s": known}
    agree(ML + "CategoryMapper", [strings], default_int64=-7, **both)
    agree(ML + "CategoryMapper", [np.arange(12)], default_string="none", **both)


def session_of(operator, inputs, **attributes):
    model, feeds = node_model(operator, inputs, **attributes)
    if operator == "Concat":
        model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 8, None))
    return tunesmith.InferenceSession(model.SerializeToString()).run(None, feeds)


def test_strings_that_the_model_never_mentions_pass_through():
    a, b = np.array(["x", "ÿ"], object), np.array(["ÿ", ""], object)
    assert session_of("Concat", [a, b], axis=0)[0].tolist() == ["x", "ÿ", "ÿ", ""]
    assert session_of("Equal", [a, a[::-1]])[0].tolist() == [False, False]


def test_strings_are_never_taken_for_numbers():
    strings = np.array(["1"], object)
    with pytest.raises(tunesmith.RefusedError, match="between strings and numbers"):
        session_of("Cast", [strings], to=1)
    with pytest.raises(tunesmith.RefusedError, match="not supported on strings"):
        session_of("Less", [strings, strings])


def test_an_unknown_category_can_be_an_error():
    with pytest.raises(tunesmith.Error, match="out of range"):
        session_of(ML + "OneHotEncoder", [np.int64([1, 5])], cats_int64s=[1, 2], zeros=0)


def test_a_cycle_in_a_tree_is_refused():
    nodes = {f"nodes_{name}": [0] for name in ("treeids", "nodeids", "featureids")}
    nodes |= {"nodes_truenodeids": [0], "nodes_falsenodeids": [0], "nodes_values": [0.0]}
    with pytest.raises(tunesmith.RefusedError, match="a cycle"):
        session_of(ML + "TreeEnsembleRegressor", [X], n_targets=1, nodes_modes=MODES[:1], **nodes)
