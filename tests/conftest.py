import os

import pytest
import torch

from dc_compile.host.imports import import_quietly

import_quietly()


@pytest.fixture(scope="session", autouse=True)
def cache_home(tmp_path_factory):
    """An empty cache, unless DC_COMPILE_TEST_CACHE names one to keep between runs."""
    run = tmp_path_factory.getbasetemp()
    run = run.parent if "PYTEST_XDIST_WORKER" in os.environ else run  # the workers share it
    home = os.environ.get("DC_COMPILE_TEST_CACHE") or run / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(home))
        yield home


@pytest.fixture(params=["packed", pytest.param("inductor", marks=pytest.mark.slow)])
def path(request):
    """The two paths that users get by default, as names in `support.PATHS`."""
    return request.param


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
