//! Internal to Tunesmith: ONNX import and the model zoo
