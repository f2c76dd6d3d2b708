"""Layers that are identical, except that only one of them may be rewritten inexactly."""

from onnx.helper import make_node
from support import assert_close, build_model, normal, reference, save


def test_an_exact_layer_and_its_free_twin_are_tuned_run_and_reported(tunesmith, tmp_path):
    inputs = normal(a=(1, 16, 16, 16), b=(1, 16, 16, 16))
    nodes = [
        make_node("Conv", ["a", "w"], ["free"]),
        make_node("Conv", ["b", "w"], ["seen"]),
        make_node("Transpose", ["seen"], ["turned"]),
        make_node("Sign", ["turned"], ["signs"]),
        make_node("Neg", ["seen"], ["other"]),
    ]
    model = save(build_model(nodes, inputs, normal(w=(16, 16, 3, 3))), tmp_path)
    graph = tunesmith.call("show", model, "--stage", "graph").stdout
    marked = {line.split(":")[0].strip() for line in graph.splitlines() if "# exact" in line}
    assert marked == {"seen", "signs"}
    tunesmith.call("tune", model, "--trials", 12)
    tunesmith.call("report", model, "--out", "report.html")
    assert_close(tunesmith.run(model, inputs), reference(model, inputs))
