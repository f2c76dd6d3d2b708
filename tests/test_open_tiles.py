"""Register tiles over axes whose sizes are open."""

import re

import onnx
from support import MODEL_TOLERANCE, assert_close, normal, reference, save

from tunesmith import InferenceSession


def test_tiles_over_a_fixed_height_and_an_open_width_do_not_test_the_row(tunesmith, tmp_path):
    graph = "g (float[1, 64, 3, w] x) => (float[1, 64, 3, w] y) { t = Conv(x, k) y = Conv(t, k) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    weights = normal(k=(64, 64, 1, 1))["k"]
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "k"))
    path = save(model, tmp_path)
    loops = tunesmith.call("show", path, "--stage", "loops", "--target", "avx2").stdout
    # Such a test divides the fused loop by the width, and would mask every load of every tile.
    assert "k*l.0" in loops
    assert not re.search(r"= -\(.*k\*l.* / \$0\)", loops)
    session = InferenceSession(path)
    for width in (1, 2, 7, 50):
        inputs = normal(x=(1, 64, 3, width))
        assert_close({"y": session.run(None, inputs)[0]}, reference(path, inputs), MODEL_TOLERANCE)
