import torch

from metabelief.core.numerics.muon import Muon


def test_it_takes_the_steps_of_torchs_own_to_the_precision_of_bfloat16():
    torch.manual_seed(0)
    shapes = [(32, 16), (32, 16), (16, 24)]
    ours, theirs = ([torch.zeros(shape, requires_grad=True) for shape in shapes] for _ in range(2))
    optimisers = [
        Muon([{"params": ours, "lr": 0.1}], weight_decay=0.5),
        torch.optim.Muon(theirs, lr=0.1, weight_decay=0.5, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).norm() < 0.03 * other.norm()
