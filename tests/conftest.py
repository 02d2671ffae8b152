import pytest

from factpatch.app.importing import for_good

with for_good():
    import torch


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with for_good():
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
