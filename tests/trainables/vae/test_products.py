import torch
from torch.testing import assert_close

from trainables.vae import products


def test_emulated_bfloat16_rounds_as_torchs_own_product_does(monkeypatch):
    monkeypatch.setattr(products, "_has_bfloat16", lambda: False)
    torch.manual_seed(0)
    shapes = (20, 30), (30, 10), (10,)
    x, matrix, bias = inputs = [torch.randn(s).bfloat16().requires_grad_() for s in shapes]
    upstream = torch.randn(20, 10).bfloat16()
    ours, own = products.affine(x, matrix, bias), torch.addmm(bias, x, matrix)
    assert_close(ours, own)
    assert_close(*(torch.autograd.grad(y, inputs, upstream) for y in (ours, own)))
