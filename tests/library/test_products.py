import pytest
import torch

from factpatch.models.lm import linear
from factpatch.models.statistics.keys import add_upper_product, mirrored


@pytest.fixture(autouse=True)
def _always_onednn(monkeypatch):
    monkeypatch.setattr(linear, "_WORTH_COMPILING", 0)


@pytest.mark.parametrize(
    "layout", [lambda m: m, lambda m: m.T, lambda m: m[:, ::2]], ids=["rows", "columns", "strided"]
)
def test_a_product_and_both_its_gradients_are_those_of_torch(layout):
    generator = torch.Generator().manual_seed(0)
    stored = torch.randn(12, 20, generator=generator, requires_grad=True)
    x = torch.randn(2, 7, layout(stored).shape[1], generator=generator, requires_grad=True)
    ours, theirs = linear.product(x, layout(stored)), x @ layout(stored).T
    torch.testing.assert_close(ours, theirs)
    gradients = (torch.autograd.grad(each.sin().sum(), [x, stored]) for each in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_upper_products_add_up_to_the_second_moment():
    keys, total = torch.randn(30, 17, generator=torch.Generator().manual_seed(0)), torch.zeros(17, 17)
    for part in keys.split(11):
        add_upper_product(total, part)
    torch.testing.assert_close(mirrored(total), keys.T @ keys)


def test_a_matrix_in_training_gets_a_gradient_and_so_does_its_bias():
    weight, bias = torch.ones(3, 5, requires_grad=True), torch.zeros(5, requires_grad=True)
    linear.Projection(weight, bias, transposed=True, copies=True)(torch.ones(1, 2, 3)).sum().backward()
    assert (weight.grad.unique().tolist(), bias.grad.unique().tolist()) == ([2], [2])
