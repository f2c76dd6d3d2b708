"""`torch.compile(backend="tunesmith")`. These are skipped without PyTorch."""

import gc
import weakref

import pytest

import tunesmith

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def made(monkeypatch):
    """The exports and the sessions that the back end makes."""
    from tunesmith._torch import program

    record = {"exports": 0, "sessions": []}
    export = torch.onnx.export

    def counted(*arguments, **keywords):
        record["exports"] += 1
        return export(*arguments, **keywords)

    def watched(*arguments, **keywords):
        session = tunesmith.InferenceSession(*arguments, **keywords)
        record["sessions"].append(weakref.ref(session))
        return session

    monkeypatch.setattr(torch.onnx, "export", counted)
    monkeypatch.setattr(program, "InferenceSession", watched)
    return record


def strictly(model, dynamic=None, **options):
    """A function that checks the compiled model against the plain one."""
    options["fallback"] = False
    compiled = torch.compile(model, backend="tunesmith", dynamic=dynamic, options=options)
    return lambda *x: torch.testing.assert_close(compiled(*x), model(*x), rtol=1e-4, atol=1e-5)


def test_every_change_of_a_weight_is_seen(made):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True)).eval()
    check, x = strictly(model), torch.randn(2, 3, 9, 9)
    check(x)
    check(x + 1)
    assert len(made["sessions"]) == 1
    model[0].weight.mul_(2)
    check(x)
    model[0].weight.data[7, 2, 2, 2] = 5
    check(x)
    model[1].running_mean.numpy()[0] = -1
    check(x)
    model[0].bias = nn.Parameter(torch.ones(8))
    check(x)
    assert (made["exports"], len(made["sessions"])) == (1, 5)


def test_like_modules_keep_their_own_weights_while_they_live(made):
    compiled = torch.compile(lambda module, x: module(x), backend="tunesmith")
    modules, x = [nn.Linear(4, 3), nn.Linear(4, 3)], torch.randn(2, 4)
    for at in (0, 1, 0, 1):
        torch.testing.assert_close(compiled(modules[at], x), modules[at](x))
    assert (made["exports"], len(made["sessions"])) == (1, 2)
    modules.pop()
    gc.collect()
    assert [session() is None for session in made["sessions"]] == [False, True]


def test_tunes_and_can_trust_version_counters(database):
    model = nn.Linear(32, 32)
    check, x = strictly(model, budget=1, hash_weights=False, threads=1), torch.randn(8, 32)
    check(x)
    assert database.exists()
    model.weight.add_(1)
    check(x)


def test_one_export_serves_a_transformer_at_every_length(made):
    layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(50, 16), layer).eval()
    check = strictly(model, dynamic=True)
    for shape in [(3, 5), (3, 9), (4, 7)]:
        check(torch.randint(50, shape))
    assert made["exports"] == 1


def test_fused_attention_with_masks():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=True).eval()
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])

    def function(x):
        y = layer(x, src_key_padding_mask=padding)
        return layer(x, causal, padding), *layer.self_attn(y, y, y, attn_mask=causal)

    strictly(function)(torch.randn(2, 5, 8))


def test_numbers_strides_and_several_results():
    def function(x, y, scale, count):
        return (x * scale + y)[:count], x > y, x.shape[0] * 2

    check = strictly(function, dynamic=True)
    with torch.inference_mode():
        for rows, scale, count in [(5, 0.5, 3), (7, 0.5, 3), (7, 2.5, 4)]:
            check(torch.randn(6, rows).t(), torch.randn(rows, 12)[:, ::2], scale, count)


def test_sizes_that_the_exporter_fixes():
    check = strictly(lambda x: nn.functional.adaptive_avg_pool2d(x, 2), dynamic=True)
    for size in (4, 8):
        check(torch.randn(3, 5, size, size))


def test_bfloat16():
    x = torch.randn(4, 4, dtype=torch.bfloat16)
    strictly(lambda x: (x + x).relu())(x)


def test_gradients_are_left_to_pytorch():
    model = nn.Linear(4, 3)
    with torch.enable_grad(), pytest.warns(UserWarning, match="needs gradients"):
        torch.compile(model, backend="tunesmith")(torch.ones(2, 4)).sum().backward()
    assert model.bias.grad.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (lambda x: x.add_(1) * 2, "in place"),
        (lambda x: x[0], "view of an argument"),
        (lambda x: torch.linalg.qr(x)[1], "cannot export"),
    ],
)
def test_other_graphs_fall_back_with_one_warning(function, why):
    compiled = torch.compile(function, backend="tunesmith")
    x, same = torch.eye(3), torch.eye(3)
    with pytest.warns(UserWarning, match=why) as warned:
        results = [compiled(x), compiled(x)]
    assert len([warning for warning in warned if "Tunesmith" in str(warning.message)]) == 1
    torch.testing.assert_close((results, x), ([function(same), function(same)], same))


@pytest.mark.parametrize(
    "draw", [torch.rand_like, torch.randn_like, nn.Dropout(), lambda x: torch.bernoulli(x / 2)]
)
def test_random_numbers_follow_the_seed(draw):
    def function(x):
        torch.manual_seed(7)
        return draw(x) + x

    compiled, x = torch.compile(function, backend="tunesmith"), torch.ones(64)
    with pytest.warns(UserWarning, match="random numbers|manual_seed"):
        results = [compiled(x), compiled(x), torch.rand(4)]
    torch.testing.assert_close(results, [function(x), function(x), torch.rand(4)])


def test_layers_that_drop_nothing_are_not_taken_for_random():
    dropout = nn.Dropout().eval()

    def function(x):
        y = dropout(x) + nn.functional.dropout(x, 0.0)
        return nn.functional.scaled_dot_product_attention(y, y, y)

    strictly(function)(torch.randn(1, 2, 4, 8))


@pytest.mark.parametrize("mode", [False, True])
def test_the_grad_mode_is_left_as_the_graph_sets_it(mode):
    def function(x):
        with torch.no_grad():
            y = x * 2
        torch.set_grad_enabled(mode)
        return y + 1

    compiled = torch.compile(function, backend="tunesmith", options={"fallback": False})
    for _ in range(2):
        with torch.set_grad_enabled(not mode):
            assert compiled(torch.ones(2)).tolist() == [3, 3]
            assert torch.is_grad_enabled() == mode


def test_other_changes_of_state_are_left_to_pytorch():
    def function(x):
        torch.use_deterministic_algorithms(True)
        return x + 1

    try:
        with pytest.warns(UserWarning, match="changes PyTorch's state"):
            torch.compile(function, backend="tunesmith")(torch.ones(2))
        assert torch.are_deterministic_algorithms_enabled()
    finally:
        torch.use_deterministic_algorithms(False)


def test_refuses_on_request():
    with pytest.raises(tunesmith.RefusedError, match="view"):
        strictly(lambda x: x[0])(torch.eye(3))
    with pytest.raises(Exception, match="the option `unheard` is unknown"):
        strictly(torch.relu, unheard=1)(torch.eye(3))
