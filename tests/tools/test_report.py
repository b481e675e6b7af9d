"""The HTML pages, in a real browser."""

import os
import runpy
from dataclasses import replace

import pytest
import torch
from selenium import webdriver
from selenium.webdriver.common.by import By

import dc_compile
from tests import support
from tests.runtime.test_daily_work import data_for, stock_model

MARKUP = "</title></pre><b id=x onclick=\"a='1'\">$a$ &amp; \\N"
FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking "
    "disable-component-update disable-sync disable-dev-shm-usage"
)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    options = webdriver.ChromeOptions()
    options.binary_location = support.require_program("chromium")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS.split() + ["no-sandbox"] * as_root:
        options.add_argument(f"--{flag}")
    options.add_argument(f"--user-data-dir={tmp_path_factory.mktemp('browser')}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.ChromeService(support.require_program("chromedriver"))
    with webdriver.Chrome(options, service) as driver:
        yield driver


def explanation(folder):
    support.require_program("dot")
    script = folder / "<i>model&.py"
    script.write_text(
        f"def forward(x):\n    x = x + 1\n    print(end='')  # {MARKUP}\n    return x\n"
    )
    function = runpy.run_path(str(script))["forward"]
    function.__name__ = MARKUP
    return dc_compile.explain(function, torch.ones(2), backend="eager"), [
        str(script),
        f"# {MARKUP}",
    ]


def oddly_named_model():
    model = stock_model("generic")
    model.__class__ = type(MARKUP, (type(model),), {})
    return model


def profile(folder):
    return dc_compile.profile(oddly_named_model(), data_for("generic"), rounds=1), ["stock step is"]


def benchmark(folder):
    model = dc_compile.compile(oddly_named_model(), backend="eager")
    return dc_compile.benchmark(model, data_for("generic"), epochs=1, progress=False), [
        "break-even"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("make", [explanation, profile, benchmark])
def test_the_page_stands_alone_and_text_stays_text(browser, make, tmp_path):
    result, expected = make(tmp_path)
    result.to_html(tmp_path / "page.html")
    browser.get((tmp_path / "page.html").as_uri())
    assert MARKUP in browser.title
    assert MARKUP in browser.find_element(By.TAG_NAME, "h1").text
    shown = browser.find_element(By.TAG_NAME, "body").text
    assert all(text in shown for text in expected)
    assert not browser.find_elements(By.CSS_SELECTOR, "b, i, script, link, [href]")
    pictures = browser.find_elements(By.TAG_NAME, "img")
    assert pictures[0].is_displayed()
    assert all(picture.get_property("naturalWidth") > 50 for picture in pictures)
    assert browser.get_log("browser") == []
    for summary in browser.find_elements(By.CSS_SELECTOR, "div > details > summary")[:1]:
        summary.click()
        assert len(browser.find_element(By.TAG_NAME, "body").text) > len(shown)


def test_a_name_cannot_steer_the_terminal_or_spoil_a_picture():
    result = dc_compile.explain(torch.sin, torch.ones(2), backend="eager")
    result = replace(result, name="a\x1b[2Jb\udcff")
    assert "a\\x1b[2Jb\\udcff" in str(result)
    support.require_program("dot")
    [graph] = result.graphs
    nodes = tuple(node._replace(target='"a\\N" <b>&lt;') for node in graph.nodes)
    assert "&quot;a\\N&quot; &lt;b&gt;&amp;lt;" in replace(graph, nodes=nodes).svg()
