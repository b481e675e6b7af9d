"""Every implementation of the two operations, against float64."""

import numpy as np
import pytest
import torch

from dc_compile.compiler import hardware, native
from dc_compile.kernels.activations import Activation
from dc_compile.kernels.ops import Kernels
from tests import support
from tests.support import assert_close

NATIVE = pytest.param("native", marks=pytest.mark.slow)


def kernels(**choice):
    if "native" in choice.values():
        if "avx2" not in hardware.cpu_flags():
            pytest.skip("the native kernels are built for CPUs with AVX2")
        assert native.is_available()
    if "onednn" in choice.values() and not hardware.has_onednn():
        pytest.skip("this torch has no oneDNN")
    return Kernels(**choice)


@pytest.fixture(params=[1, 2, 5])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def layouts(rows, columns):
    """Dense, transposed, and cut out of something larger."""
    yield torch.randn(rows, columns)
    yield torch.randn(columns, rows).t()
    yield torch.randn(rows + 1, 2 * columns + 3)[1:, 3::2]
    yield torch.randn(columns, rows + 5)[:, 5:].t()


@pytest.mark.parametrize("name", ["torch", "onednn", NATIVE])
def test_matmul(name, threads):
    torch.manual_seed(0)
    shapes = [(0, 3, 4), (3, 0, 4), (1, 1, 1), (1, 300, 300), (300, 1, 300), (70, 700, 401)]
    for rows, depth, width in shapes + torch.randint(1, 70, (25, 3)).tolist():
        for left in layouts(rows, depth):
            for right in layouts(depth, width):
                got = kernels(products=name).matmul(left, right)
                assert_close(got, left.double() @ right.double(), 1e-5)


@pytest.mark.parametrize("name", ["torch", NATIVE])
@pytest.mark.parametrize("width", [1, 7, 8, 37, 300])
def test_segment_sum(name, width, threads):
    torch.manual_seed(0)
    for lengths in ([0], [3], [0, 2000, 0, 1, 0], torch.randint(6, (500,)).tolist()):
        offsets = torch.tensor([0, *np.cumsum(lengths)], dtype=torch.int32)
        columns, weights = torch.randint(9, (sum(lengths),)), torch.randn(sum(lengths))
        dense = torch.zeros(len(lengths), 9, dtype=torch.float64)
        rows = torch.repeat_interleave(torch.tensor(lengths))
        dense.index_put_((rows, columns), weights.double(), accumulate=True)
        for table in layouts(9, width):
            got = kernels(sums=name).segment_sum((offsets, columns.int(), weights), table)
            assert_close(got, dense @ table.double(), 1e-5)


@pytest.mark.slow
def test_large_native_products_do_not_depend_on_the_threads():
    left, right, before = torch.randn(200, 700), torch.randn(700, 300), torch.get_num_threads()
    products = []
    for count in (1, 3, before):
        torch.set_num_threads(count)
        products.append(kernels(products="native").matmul(left, right))
    assert support.identical(products[1:], products[:-1])


@pytest.mark.parametrize("kind", ["relu", "leakyrelu", "prelu", "tanh", "selu", "elu", "linear"])
def test_activation_and_dropout_against_autograd(kind):
    torch.manual_seed(0)
    x, slope = torch.randn(40, 5, requires_grad=True), torch.tensor([-0.3], requires_grad=True)
    slope = slope if kind == "prelu" else None
    activation, grad, slope_grads = Activation(kind, 0.2, dropout=0.4), torch.randn(40, 5), []
    y, saved = activation.forward(x.clone(), slope)
    y.backward(grad)
    assert_close(activation.backward(grad, saved, slope, slope_grads), x.grad)
    if slope is not None:
        assert_close(slope_grads[0], slope.grad)


@pytest.mark.parametrize(
    "settings", [{"ffn_layers": 1}, {"ffn_dropout_at_input_no_act": False}, {}]
)
def test_gradient_under_dropout_against_stock_with_the_same_masks(settings):
    """Stock's dropout layers are handed the masks that the packed forward drew."""
    from dc_compile.families.dmpnn import DmpnnFamily

    data, family = support.molecules(["CC(=O)Nc1ccc(O)cc1", "C1CC1"]), DmpnnFamily()
    model = support.build(enc_dropout_p=0.3, ffn_dropout_p=0.3, ffn_activation="elu", **settings)
    binding = family.bind(model)
    pack = binding.packer.pack(data.X, training=True)
    columns = binding.packer.training_batches(pack, np.arange(2), np.array([0, 2]))
    batch = [torch.from_numpy(column.values) for column in columns]
    weights = [parameter.detach() for parameter in binding.parameters]
    output, saved = binding.network.forward(Kernels(), weights, batch)
    grads = binding.network.backward(Kernels(), weights, batch, saved, torch.ones(2, 1))

    bonds, *masks = [
        t for t in saved if torch.isin(t, torch.tensor([0, 1 / 0.7])).all() and t.any()
    ]
    blank, first = torch.zeros(1, 20), data.X[0].num_edges
    padded = torch.cat([bonds[:first], blank, bonds[first:], blank])
    queue = [padded, padded, *masks]  # stock drops out in both rounds, and uses only the last
    for layer in (model.model.encoder.dropout, model.model.ffn.dropout_p[0]):
        layer.forward = lambda x: x * queue.pop(0)
    wanted = model.model(model._prepare_batch(next(model.default_generator(data)))[0])
    wanted.sum().backward()
    assert not queue
    assert_close(output, wanted)
    for got, parameter in zip(grads, binding.parameters, strict=True):
        assert_close(got, parameter.grad)


def test_onednn_gets_no_weights_with_gaps(monkeypatch):
    """It would take its reference loop for them."""
    seen, linear = [], torch.ops.mkldnn._linear_pointwise

    def record(left, weights, *rest):
        seen.append(weights.is_contiguous() or weights.t().is_contiguous())
        return linear(left, weights, *rest)

    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", record)
    for right in layouts(300, 300):
        kernels(products="onednn").matmul(torch.ones(64, 300), right)
    assert seen == [True] * 4
