import pytest
import torch

from optdom_core.tensors import products
from optdom_core.tensors.noise import Noise


def layer_and_gradients(product, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    shapes = (40, 24), (16, 24), (16,)
    operands = [torch.randn(shape, generator=generator).to(dtype).requires_grad_() for shape in shapes]
    result = products.linear(*operands, product)
    gradients = torch.autograd.grad(result.to(dtype).square().sum(), operands)
    return [each.detach().double() for each in (result, *gradients)]


@pytest.mark.parametrize("instructions", [False, True])
@pytest.mark.parametrize(("product", "gaps"), [("quickest-float32", (0, 1e-6)), ("bfloat16", (1e-4, 1e-2))])
def test_each_product_is_float64s_within_its_rounding(monkeypatch, product, gaps, instructions):
    monkeypatch.setattr(products, "_cpu_has", lambda *names: instructions)
    for ours, exact in zip(
        layer_and_gradients(product), layer_and_gradients("plain", torch.float64), strict=True
    ):
        assert gaps[0] <= (ours - exact).norm() / exact.norm() < gaps[1]


def test_a_cpu_without_bfloat16_rounds_as_torchs_own_does(monkeypatch):
    found = []
    for instructions in (False, True):
        monkeypatch.setattr(products, "has_bfloat16", lambda device, answer=instructions: answer)
        found.append(layer_and_gradients("bfloat16"))
    for ours, theirs in zip(*found, strict=True):
        assert (ours == theirs).double().mean() > 0.9
        torch.testing.assert_close(ours, theirs, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_a_thin_product_is_the_product(count):
    rows, few = torch.randn(101, 33), torch.randn(33, count).T
    torch.testing.assert_close(products.thin_product(rows, few), few @ rows.T)


def test_dropout_drops_the_same_units_in_bfloat16():
    like, chance = torch.ones(64, 64), torch.tensor(0.1)
    full, half = (Noise(torch.tensor(7)).dropout_mask(each, chance) for each in (like, like.bfloat16()))
    assert half.dtype == torch.bfloat16 and torch.equal(full == 0, half == 0)
