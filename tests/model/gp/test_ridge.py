import pytest
import torch

from metabelief.model.gp.kernel import DIALS, Columns, Kernel
from metabelief.model.gp.ridge import Heads, Rows


def problem(outputs=1, warped=True):
    """Two tasks of nine rows, one of them padding, over two numbers and a category of three."""
    rng = torch.Generator().manual_seed(0)
    draw = lambda *shape: torch.rand(*shape, generator=rng, dtype=torch.float64)  # noqa: E731
    points = torch.cat([draw(2, 9, 2) - 0.5, torch.eye(3)[(3 * draw(2, 9)).long()]], -1)
    count = torch.tensor([1.0, 1, 3, 0, 1, 1, 2, 1, 1]).double().expand(2, -1)
    columns = Columns(2, torch.eye(3).double()[[0, 1, 2, 2, 2]], curved=True)
    extent = torch.tensor([[0.0, 1.0]]).double().expand(2, -1) if warped else None
    rows, dials = Rows(points, draw(2, 9, outputs), count), draw(2, 2, 3 + DIALS) - 1.5
    return (
        lambda dials, rows=rows: Heads.fit(Kernel(columns, dials), extent, count[:, 0] * outputs, rows),
        dials,
        rows,
    )


@pytest.mark.parametrize(("outputs", "warped"), [(1, True), (3, False)])
def test_the_closed_form_gradient_is_autograds(outputs, warped):
    fit, dials, _ = problem(outputs, warped)
    gradient, information = fit(dials).sensitivity()
    [truth] = torch.autograd.grad(fit(dials.requires_grad_()).evidence.sum(), dials)
    torch.testing.assert_close(gradient, truth, atol=1e-4, rtol=1e-4)
    assert torch.linalg.eigvalsh(information).min() > -1e-9


def test_extending_equals_fitting_at_once():
    fit, dials, rows = problem()
    whole, stepped = fit(dials), fit(dials, rows[:, :5]).extend(rows[:, 5:])
    torch.testing.assert_close(stepped.evidence, whole.evidence)
    torch.testing.assert_close(stepped.predict(rows.points / 2), whole.predict(rows.points / 2))


def test_heads_solve_the_textbook_regression():
    fit, dials, rows = problem(warped=False)
    heads, kept = fit(dials), rows[:, rows.count[0] > 0]
    queries, kernel = rows.points / 2, heads.kernel
    gram = kernel.between(kept.points, kept.points) + torch.diag_embed(kernel.noise / kept.count[:, None])
    gain = kernel.between(queries, kept.points) @ gram.inverse()
    covariance = kernel.between(queries, queries) - gain @ kernel.between(kept.points, queries)
    mean, variance, _ = heads.predict(queries)
    torch.testing.assert_close(mean, gain @ kept.outcome[:, None])
    torch.testing.assert_close(variance, covariance.diagonal(0, -2, -1))


def test_rescaling_equals_fitting_at_the_likeliest_scale():
    fit, dials, rows = problem(warped=False)
    rescaled = fit(dials).rescaled(torch.tensor([True, False]))
    refitted = fit(rescaled.kernel.dials)
    torch.testing.assert_close(rescaled.evidence, refitted.evidence)
    torch.testing.assert_close(rescaled.predict(rows.points / 2), refitted.predict(rows.points / 2))
    assert torch.equal(rescaled.kernel.dials[1], dials[1])
    assert (rescaled.evidence[0] > fit(dials).evidence[0]).all()
