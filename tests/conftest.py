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


@pytest.fixture(scope="session", autouse=True)
def _alike_on_every_cpu():
    """A tiny model's answers are close calls. Eigenvectors' signs and native bfloat16 would turn some."""
    eigh = torch.linalg.eigh

    def with_fixed_signs(matrix):
        values, vectors = eigh(matrix)
        signs = vectors.gather(-2, vectors.abs().argmax(-2, keepdim=True)).sign()
        return torch.return_types.linalg_eigh((values, vectors * signs))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.linalg, "eigh", with_fixed_signs)
        patch.setattr("factpatch.models.lm.model.cpu_has_bfloat16", lambda: False)
        yield
