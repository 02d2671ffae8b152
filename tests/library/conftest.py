import pytest
import torch
from hypothesis import settings

from factpatch.models.lm import loading
from factpatch.models.lm.devices import configure
from tests.library.demo_data import BesideTheDemo

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
configure()


@pytest.fixture(autouse=True)
def _threads(request):
    """A second thread only slows a tiny model down."""
    usual = torch.get_num_threads()
    if not request.node.get_closest_marker("gpt2"):
        torch.set_num_threads(1)
    yield
    torch.set_num_threads(usual)


@pytest.fixture(scope="session")
def gpt2():
    return BesideTheDemo(loading.load(loading.download("openai-community/gpt2")))
