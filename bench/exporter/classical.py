"""Classical models, fitted to generated tables and converted by skl2onnx and onnxmltools."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .files import Arrays

ROWS, FEATURES = 10_000, 40


def table(classes: int) -> tuple[NDArray[np.float32], NDArray[Any]]:
    rows, labels = import_module("sklearn.datasets").make_classification(
        2 * ROWS, FEATURES, n_informative=20, n_classes=classes, flip_y=0.05, random_state=0
    )
    return rows.astype(np.float32), labels


def pipeline(path: Path) -> Arrays:
    """Imputation, scaling and a logistic regression, with the converter's default `ZipMap`."""
    rows, labels = table(classes=4)
    rows[np.random.default_rng(0).random(rows.shape) < 0.02] = np.nan
    model = import_module("sklearn.pipeline").make_pipeline(
        import_module("sklearn.impute").SimpleImputer(),
        import_module("sklearn.preprocessing").StandardScaler(),
        import_module("sklearn.linear_model").LogisticRegression(),
    )
    model.fit(rows[:ROWS], labels[:ROWS])
    path.write_bytes(import_module("skl2onnx").to_onnx(model, rows[:1]).SerializeToString())
    return {"X": rows[ROWS:]}


def boosted(library: str, path: Path) -> Arrays:
    """A binary classifier of 500 trees, with the library's other settings at their defaults."""
    rows, labels = table(classes=2)
    classifier = {"lightgbm": "LGBMClassifier", "xgboost": "XGBClassifier"}[library]
    model = getattr(import_module(library), classifier)(n_estimators=500)
    model.fit(rows[:ROWS], labels[:ROWS])
    given = import_module("onnxmltools.convert.common.data_types").FloatTensorType([None, FEATURES])
    convert = getattr(import_module("onnxmltools"), f"convert_{library}")
    path.write_bytes(convert(model, initial_types=[("X", given)]).SerializeToString())
    return {"X": rows[ROWS:]}
