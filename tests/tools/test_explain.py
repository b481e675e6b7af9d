import inspect
import shutil
from xml.etree import ElementTree

import pytest
import torch
from torch import nn

import dc_compile
from dc_compile.compiler.generated import kernels_in
from tests import support
from tests.runtime.test_daily_work import KINDS, data_for, our_model, stock_model

LIGHT = {"backend": "aot_eager"}


def series(x):
    return x - x**3 / 6 + torch.sin(x)


def broken(x):
    y = x.cos()
    print(end="")
    return y.sin() if y.sum() > 0 else y


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def test_nodes_and_code():
    result = dc_compile.explain(series, torch.ones(5), **LIGHT)
    [graph] = result.graphs
    assert [node.target for node in graph.nodes[1:-1]] == ["pow", "truediv", "sub", "sin", "add"]
    assert graph.nodes[-2].inputs == ("sub", "sin")
    assert graph.nodes[-2].result == "float32[5]"
    assert "torch.sin(" in graph.code
    assert "truediv" in str(graph)
    assert (result.path, result.breaks, result.recompiles) == ("torch.compile", (), ())
    assert "Only Inductor generates code" in str(result)


@pytest.mark.slow
@pytest.mark.parametrize("backward", [False, True])
def test_kernels_are_found_also_when_they_come_from_the_cache(backward):
    for _ in range(2):
        result = dc_compile.explain(series, torch.ones(100), backward=backward)
        directions = ["forward", "backward"] if backward else ["inference"]
        assert [kernel.direction for kernel in result.kernels] == directions
        kernel = result.kernels[0]
        assert kernel.operations == ("add", "div", "pow", "sin", "sub")
        assert (kernel.language, kernel.calls) == ("C++", 1)
        assert 'extern "C"' in kernel.code
        assert kernel.name in result.generated_code[0]


def test_operator_names_with_underscores_and_triton():
    name = "triton_poi_fused__log_softmax_add_mm_threshold_backward_3"
    module = f"""# AOT ID: ['2_backward']
{name} = async_compile.triton('{name}', '''
@triton.jit
''', device_str='cuda')
def call(args):
    extern_kernels.mm(a, b, out=c)
    {name}.run(c)
    {name}.run(c)
"""
    fused, product = kernels_in(module)
    assert fused.operations == ("_log_softmax", "add", "threshold_backward")
    assert (fused.language, fused.calls, fused.code) == ("Triton", 2, "@triton.jit")
    assert (product.name, product.language, product.direction) == ("mm", "library", "backward")


def test_each_break_has_its_reason_and_line_every_time():
    for _ in range(2):
        result = dc_compile.explain(broken, torch.zeros(3), **LIGHT)
        printing, branching = result.breaks
        assert (printing.file, printing.line) == (__file__, line_of(broken, "print"))
        assert printing.source == 'print(end="")'
        assert "print" in printing.reason
        assert branching.line == line_of(broken, "y.sum()")
        assert "branching" in branching.reason
        assert len(result.graphs) == 3


def test_a_recompilation_has_its_reason_and_line():
    more = [torch.ones(7), torch.ones(9), torch.ones(9, dtype=torch.float64)]
    result = dc_compile.explain(series, torch.ones(5), more_inputs=more, **LIGHT)
    size, kind = result.recompiles
    assert "size mismatch" in size.reason
    assert "dtype mismatch" in kind.reason
    assert (size.file, size.source) == (__file__, "def series(x):")


@pytest.mark.parametrize("backward", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_models_stock_and_compiled(kind, backward):
    ours = our_model(kind)
    model, told = (ours, "leaves the compiler out") if backward else (stock_model(kind), "is not")
    result = dc_compile.explain(model, data_for(kind), backward=backward, backend="eager")
    assert result.path == ours.compile_status.family
    assert result.graphs[0].operations > 3
    assert not result.breaks
    assert any(told in reason for reason in result.reasons)


@pytest.mark.slow
def test_dmpnns_prediction_under_inductor():
    result = dc_compile.explain(stock_model("dmpnn"), data_for("dmpnn"), backward=False)
    assert any("relu" in kernel.operations for kernel in result.kernels)
    assert any(kernel.language == "library" for kernel in result.kernels)


def test_a_declined_model_says_why():
    model = stock_model("dmpnn", bias=True)
    result = dc_compile.explain(model, data_for("dmpnn"), **LIGHT)
    assert (result.path, result.graphs) == ("generic", ())
    assert "bias=True" in str(result)


def test_the_picture():
    support.require_program("dot")
    [graph] = dc_compile.explain(series, torch.ones(5), **LIGHT).graphs
    texts = list(ElementTree.fromstring(graph.svg()).itertext())
    assert {"pow", "sin", "float32[5]"} <= set(texts)


def test_without_graphviz_the_rest_works(monkeypatch, tmp_path):
    result = dc_compile.explain(series, torch.ones(5), **LIGHT)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    result.to_html(tmp_path / "page.html")
    for text in (str(result), (tmp_path / "page.html").read_text()):
        assert "apt install graphviz" in text
    with pytest.raises(ModuleNotFoundError, match="Graphviz"):
        result.graphs[0].svg()


def test_without_a_cxx_compiler_there_are_graphs(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    result = dc_compile.explain(nn.Linear(2, 2), torch.ones(3, 2))
    assert (len(result.graphs), result.kernels) == (1, ())
    assert "Install g++" in str(result)


def test_keywords_and_what_torch_compile_has_wrapped():
    wrapped = torch.compile(lambda a, b: a * b, backend="eager")
    for data in [(torch.ones(2), 3), {"a": torch.ones(2), "b": 3}]:
        assert dc_compile.explain(wrapped, data, **LIGHT).graphs[0].operations == 1
