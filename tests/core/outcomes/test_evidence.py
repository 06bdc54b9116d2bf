import numpy as np
import torch
from torch.testing import assert_close

from metabelief.core.outcomes.evidence import DirichletEvidence


def test_the_kernel_matches_log_gamma_and_its_gradient():
    rng = np.random.default_rng(0)
    params = torch.from_numpy(10 ** rng.uniform(-6, 5, (300, 4, 3))).requires_grad_()
    seen = torch.from_numpy(np.floor(10 ** rng.uniform(-1, 5, (300, 3))))
    total, count = params.sum(-1), seen.sum(-1, keepdim=True)
    truth = (
        ((params + seen[:, None]).lgamma() - params.lgamma()).sum(-1)
        - (total + count).lgamma()
        + total.lgamma()
    )
    found = DirichletEvidence.apply(params, seen)
    assert_close(found, truth, atol=1e-8, rtol=1e-10)
    slopes = (torch.autograd.grad(value.sum(), params)[0] * params for value in (found, truth))
    assert_close(*slopes, atol=1e-7, rtol=1e-7)
