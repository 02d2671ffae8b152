import pytest

from factpatch.app.importing import gc_paused

with gc_paused():
    import torch


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with gc_paused():
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
