import pytest
import torch

from metabelief.model.gp.kernel import SHARED, Columns, Kernel
from metabelief.model.gp.processes import GaussianProcesses, Observations, differentiate

fit = GaussianProcesses.fit


def problem(outputs=1, warped=True, repeats=1):
    """Two tasks of nine rows (times `repeats`), one of them padding, over two numbers and a category of three."""
    rng, rows = torch.Generator().manual_seed(0), 9 * repeats
    draw = lambda *shape: torch.rand(*shape, generator=rng, dtype=torch.float64)  # noqa: E731
    points = torch.cat([draw(2, rows, 2) - 0.5, torch.eye(3)[(3 * draw(2, rows)).long()]], -1)
    count = torch.tensor([1.0, 1, 3, 0, 1, 1, 2, 1, 1]).double().repeat(2, repeats)
    columns = Columns.of((0, 0, 3), torch.device("cpu"), curved=True)
    extent = torch.tensor([[0.0, 1.0]]).double().expand(2, -1) if warped else None
    seen = Observations(columns, points, draw(2, rows, outputs), count, count[:, 0] * outputs, extent)
    return Kernel(columns, draw(2, 2, 3 + SHARED) - 1.5), seen


@pytest.mark.parametrize(("outputs", "warped"), [(1, True), (3, False)])
def test_the_closed_form_gradient_is_autograds(outputs, warped):
    kernel, seen = problem(outputs, warped)
    kernel.hyperparameters.requires_grad_()
    processes, gradient, information = differentiate(kernel, seen)
    [truth] = torch.autograd.grad(processes.evidence.sum(), kernel.hyperparameters)
    torch.testing.assert_close(gradient, truth)
    assert torch.linalg.eigvalsh(information).min() > -1e-9


def test_extending_equals_fitting_at_once():
    kernel, seen = problem()
    whole, stepped = fit(kernel, seen), fit(kernel, seen.rows(slice(3))).extend(seen.rows(slice(3, 9)))
    torch.testing.assert_close(stepped.evidence, whole.evidence)
    torch.testing.assert_close(stepped.predict(seen.points.flip(0)), whole.predict(seen.points.flip(0)))


def test_the_posterior_is_the_textbooks():
    kernel, seen = problem(warped=False)
    kept, queries = seen.rows((seen.count[0] > 0).nonzero().T), kernel.columns.expand(seen.points.flip(0))
    gram = kernel.between(kept.expanded, kept.expanded) + torch.diag_embed(kernel.noise / kept.count[:, None])
    gain = kernel.between(queries, kept.expanded) @ gram.inverse()
    covariance = kernel.between(queries, queries) - gain @ kernel.between(kept.expanded, queries)
    mean, variance, _ = fit(kernel, seen).predict(seen.points.flip(0))
    torch.testing.assert_close(mean, gain @ kept.outcome[:, None])
    torch.testing.assert_close(variance, covariance.diagonal(0, -2, -1))


def test_rescaling_equals_fitting_at_the_likeliest_scale():
    kernel, seen = problem(warped=False)
    rescaled = fit(kernel, seen).rescaled(torch.tensor([True, False]))
    refitted = fit(rescaled.kernel, seen)
    torch.testing.assert_close(rescaled.evidence, refitted.evidence)
    torch.testing.assert_close(rescaled.predict(seen.points.flip(0)), refitted.predict(seen.points.flip(0)))
    assert torch.equal(rescaled.kernel.hyperparameters[1], kernel.hyperparameters[1])
    assert (rescaled.evidence[0] > fit(kernel, seen).evidence[0]).all()


@pytest.mark.parametrize(("inducing", "tolerance"), [(360, 1e-3), (150, 0.2)])
def test_inducing_points_give_nearly_the_exact_posterior_and_extend_like_it(inducing, tolerance):
    kernel, seen = problem(repeats=41)
    old, new, queries = seen.rows(slice(360)), seen.rows(slice(360, None)), seen.points.flip(0)
    mean, variance, _ = fit(kernel, seen).predict(queries)
    sparse = GaussianProcesses.fit_sparse(kernel, old, old.thinned(inducing)).extend(new).predict(queries)
    assert ((sparse[0] - mean)[..., 0].square() / variance).mean().sqrt() < tolerance
    assert (sparse[1] / variance).log().abs().mean() < tolerance
