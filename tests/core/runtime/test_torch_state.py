"""Models inside a program that has its own torch settings."""

import ast
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch

import metabelief as mb
from metabelief.core import catalog

SAVED = sorted(card.parent for card in (Path(__file__).parents[2] / "saved").glob("*/*/model.json"))


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def answers(make):
    """What a belief predicts after a path of its own imagining, and then draws."""
    belief, rng = make(), np.random.default_rng(0)
    space = belief.space
    state, action = space.state.zeros(1, 3), torch.from_numpy(space.action.sample((1, 3), rng))
    rows = belief.imagine(state, action, rng)
    after = belief.absorb(rows)
    return torch.cat([rows.reward, after.imagine(state, action, rng).reward, after.summary(state[:, 0])], -1)


@pytest.mark.parametrize("name", [*catalog.shipped_models(), *SAVED], ids=lambda name: Path(name).name)
def test_a_model_ignores_the_default_dtype_and_leaves_the_random_state(name):
    before = torch.get_rng_state()
    usual = answers(lambda: mb.load(name).belief())
    with float64_by_default():
        found = answers(lambda: mb.load(name).belief())
        assert torch.get_default_dtype() == torch.float64
    torch.testing.assert_close(found, usual, rtol=1e-3, atol=1e-4)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_study_and_a_learner_work_under_float64():
    def chosen():
        study = mb.Study(space={"x": mb.Real(0, 1), "kind": ["a", "b"]}, direction="maximize", seed=0)
        for _ in range(3):
            [trial] = study.ask()
            study.tell(trial, np.sin(5 * trial.params["x"]))
        learner = mb.ActiveLearner(np.random.default_rng(0).normal(size=(30, 3)), classes=[0, 1], seed=0)
        learner.tell([0, 1], [0, 1])
        return trial.params["x"], *learner.ask(1)

    usual, before = chosen(), torch.get_rng_state()
    with float64_by_default():
        assert chosen() == pytest.approx(usual, abs=0.02)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_device_may_be_an_object():
    assert mb.load("bernoulli_bandit", device=torch.device("cpu")).network.device.type == "cpu"


@pytest.mark.parametrize("device", ["gpu", "meta", "mps", "cuda:99", torch.device("cuda:99"), None])
def test_an_unknown_or_unfit_device_is_refused(device):
    with pytest.raises(ValueError, match="device"):
        mb.load("bernoulli_bandit", device=device)


def test_the_sequence_model_trains_and_predicts_under_float64():
    with float64_by_default():
        model = mb.train("signpost", network="causal", steps=1, batch_size=4, progress=False)
        found = answers(model.belief)
    torch.testing.assert_close(found, answers(model.belief), rtol=1e-3, atol=1e-4)


def test_no_constant_takes_the_dtype_that_is_the_default_on_import():
    factories = {"tensor", "zeros", "ones", "full", "eye", "linspace", "logspace"}

    def untyped(node):
        if isinstance(node, ast.Attribute) and node.attr in ("float", "double"):
            return
        if isinstance(node, ast.Call) and ast.unparse(node.func).removeprefix("torch.") in factories:
            yield from [node.lineno] * ("dtype" not in {keyword.arg for keyword in node.keywords})
        for child in () if isinstance(node, ast.FunctionDef | ast.Lambda) else ast.iter_child_nodes(node):
            yield from untyped(child)

    sources = {file: file.read_text("utf-8") for file in Path(mb.__file__).parent.rglob("*.py")}
    trees = {file: ast.parse(text) for file, text in sources.items() if "torch." in text}
    assert [f"{file}:{line}" for file, tree in trees.items() for line in untyped(tree)] == []


@pytest.mark.parametrize("planner", ["thompson", "greedy"])
def test_planners_step_a_learned_models_worlds_under_float64(planner):
    def action():
        belief = (
            mb.load("unknown_gain")
            .belief()
            .update(state=[[3]], action=[[2]], reward=[-1.4], next_state=[[1]])
        )
        return mb.planner(planner).start(mb.Problem(horizon=2), seed=0).act(belief, state=[1])

    with float64_by_default():
        found = action()
    assert found == pytest.approx(action(), abs=0.05)
