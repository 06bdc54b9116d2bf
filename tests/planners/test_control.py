"""Planners on beliefs whose worlds are simulators, against optima that are known in closed form."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import metabelief as mb
from metabelief.beliefs.simulators import Origin, Simulators
from metabelief.core.history import Step
from metabelief.planners.agent import Prepared
from metabelief.planners.control import offline
from metabelief.planners.control.hyper_states import HyperStates
from metabelief.planners.control.networks import ActorCritic
from metabelief.planners.control.rules import ControlRules

LINE = mb.Space(state=Box(-9, 9, (1,)), action=Box(-1, 1, (1,)))
DOORS = mb.Space(state=Box(-1, 1, (1,)), action=Discrete(3))
QUICK = {"tree_search": {"imagined": 4096}, "value_network": {"imagined": 4096}}
PLANNERS = ["random", "greedy", "thompson", "value_of_information", *QUICK]


@dataclass(frozen=True)
class Line(Simulators):
    """x′ = x + gain × u + noise, which pays −x′²."""

    gain: torch.Tensor
    space: mb.Space = LINE
    noise: float = 0.1
    edge: float | None = None  # the data lies above it

    @property
    def code(self):
        return self.gain[..., None]

    def __getitem__(self, index):
        return replace(self, gain=self.gain[index])

    def mean(self, state, action):
        reached = state + self.gain[..., None, None] * action
        return Step(-(reached[..., 0] ** 2), reached, 0 * reached[..., 0])

    def draw(self, state, action, rng):
        _, reached, ended = self.mean(state, action)
        reached = reached + self.noise * torch.from_numpy(rng.standard_normal(reached.shape))
        return Step(-(reached[..., 0] ** 2), reached, ended)

    def log_prob(self, state, action, outcome):
        return -(((outcome.next_state - self.mean(state, action).next_state)[..., 0] / self.noise) ** 2) / 2

    def uncovered(self, state, action):
        return None if self.edge is None else (self.mean(state, action).next_state[..., 0] < self.edge) * 1.0

    def reset(self, rng):
        return torch.ones(*self.shape, 1).double()


@dataclass(frozen=True)
class Doors(Line):
    """Actions 0 and 1 open a door and end the episode, paying ±1. Action 2 costs 0.3 and shows which is right."""

    space: mb.Space = DOORS

    def mean(self, state, action):
        side, listens = self.gain[..., None], (action == 2) + 0 * self.gain[..., None]
        return Step(
            torch.where(listens > 0, -0.3, side * (2 * action - 1)), (side * listens)[..., None], 1 - listens
        )

    def draw(self, state, action, rng):
        return self.mean(state, action)

    def log_prob(self, state, action, outcome):
        reward, reached, _ = self.mean(state, action)
        return -30.0 * ((reward != outcome.reward) | (reached != outcome.next_state)[..., 0])

    def reset(self, rng):
        return torch.zeros(*self.shape, 1).double()


@dataclass(frozen=True)
class Gamble(Doors):
    """Action 0 pays 1.4 and ends the episode. Any other does nothing, or with chance 0.4 pays 1 and ends it."""

    def mean(self, state, action):
        safe = (action == 0) + 0 * self.gain[..., None]
        return Step(0.4 + safe, 0 * safe[..., None], 0.4 + 0.6 * safe)

    def draw(self, state, action, rng):
        _, reached, chance = self.mean(state, action)
        ended = (torch.from_numpy(rng.random(chance.shape)) < chance).double()
        return Step(ended * torch.where(action == 0, 1.4, 1), reached, ended)

    def log_prob(self, state, action, outcome):
        return 0 * outcome.reward


class Among:
    """Equally likely worlds, a row of them for each task."""

    def __init__(self, gains, kind=Line, **settings):
        self.worlds = kind(torch.atleast_2d(torch.tensor(gains).double()), **settings)
        self.space, self.size = self.worlds.space, self.worlds.shape[0]
        self.tasks = self.size if np.ndim(gains) == 2 else None

    def weighted_worlds(self, worlds, rng):
        return self.worlds, torch.zeros(self.worlds.shape).log_softmax(-1)


def agent(name, **rules):
    return mb.planner(name, **QUICK.get(name, {})).start(mb.Problem(**rules), seed=0)


@pytest.mark.parametrize("name", ["greedy", "thompson", "value_of_information", *QUICK])
def test_the_last_step_in_a_known_world_is_the_best_one(name):
    action = agent(name, horizon=1).act(Among([[2.0], [-1.0], [0.25]]), state=[[1], [0.5], [1]])
    assert action[:, 0] == pytest.approx([-0.5, 0.5, -1], abs=0.12)


def test_greedy_is_cautious_where_thompson_commits():
    belief = Among([[-1.0, 3.0]] * 200)
    assert agent("greedy", horizon=1).act(belief, state=[1]) == pytest.approx(-1 / 5, abs=0.05)  # −E b / E b²
    drawn = agent("thompson", horizon=1).act(belief, state=[1])[:, 0]
    assert np.minimum(abs(drawn - 1), abs(drawn + 1 / 3)).max() < 0.05
    assert abs((drawn > 0).mean() - 0.5) < 4 * 0.5 / np.sqrt(200)


def test_thompson_keeps_its_world_until_the_belief_leaves_it():
    playing, unsure = agent("thompson", horizon=4), Among([[-1.0, 1.0]] * 32)
    first, second = (np.sign(playing.act(unsure, state=[5], step=step)) for step in range(2))
    assert (first == second).all()
    assert np.ptp(first) == 2
    assert (playing.act(Among([[1.0, 1.0]] * 32), state=[5], step=2) < 0).all()


def test_imagined_outcomes_reweight_the_worlds_by_bayes_rule():
    worlds, rules = Among([0.0, 0.5, 1.0], noise=0.5).worlds, ControlRules.of(mb.Problem(), LINE)
    control = torch.tensor([[[1.0], [0.0]]] * 3)
    _, after = HyperStates.roots(worlds, torch.zeros(1, 1), 0).advance(
        rules, control, np.random.default_rng(0)
    )
    pushed, idle = after.state.unbind(1)
    assert (pushed - idle)[:, 0].tolist() == pytest.approx([0, 0.5, 1])  # the branches share their noise
    assert torch.allclose(
        after.weight[:, 0], (-2 * (pushed - worlds.gain) ** 2).softmax(-1).float(), atol=1e-5
    )
    assert torch.allclose(after.weight[:, 1], torch.tensor(1 / 3))


def test_auto_pays_for_information_only_while_it_can_be_used():
    unsure, problem = Among([-1.0, 1.0], Doors), mb.Problem(horizon=2)
    assert mb.planner("auto").chosen(agent("random").decision(unsure)) == mb.planner("tree_search")
    playing = (
        mb.planner("tree_search", imagined=60_000).prepare(unsure, problem, seed=0).start(problem, seed=0)
    )
    assert playing.act(unsure, state=[0], step=0) == 2
    assert playing.act(unsure, state=[0], step=1) != 2
    assert playing.act(Among([[-1.0], [1.0]], Doors), state=[[-1], [1]], step=1).tolist() == [0, 1]
    assert agent("greedy", horizon=2).act(unsure, state=[0]) != 2


def test_the_search_finds_a_way_out_where_the_policy_stalls():
    """This policy steers to 0 if it is sure of the gain, and otherwise does nothing. Its critic is blind."""
    belief, problem = Among([-0.5, 0.5], noise=0.01), mb.Problem(horizon=30)
    networks = ActorCritic.untrained(
        ControlRules.of(problem, LINE), torch.tensor([[-1.0], [1.0]]), 1, np.random.default_rng(0)
    )
    networks.control = lambda features: -features[..., :1] * features[..., 1:2].round(decimals=1)
    networks.value = lambda features: 0 * features[..., 0]
    playing = Prepared(mb.planner("tree_search"), None, networks).start(problem, seed=0)
    pushes = [abs(playing.act(belief, state=[2], step=step)[0]) for step in range(7)]
    assert max(pushes[:4]) < 0.5
    assert pushes[-1] == 1


def test_the_search_does_not_earn_an_endings_reward_again_and_again():
    """The policy gambles, and its critic is blind."""
    belief, problem = Among([[1.0]] * 16, Gamble), mb.Problem(horizon=20)
    networks = ActorCritic.untrained(
        ControlRules.of(problem, DOORS), torch.zeros(2, 1), 1, np.random.default_rng(0)
    )
    networks.control = lambda features: torch.eye(3)[1] + 0 * features[..., :1]
    networks.value = lambda features: 0 * features[..., 0]
    playing = Prepared(mb.planner("tree_search", caution=0), None, networks).start(problem, seed=0)
    assert (playing.act(belief, state=[0]) == 0).all()


def test_learned_worlds_share_their_noise_between_actions_and_not_between_worlds():
    worlds = mb.load("unknown_gain").belief().sample_worlds(400, seed=0)
    state, action = torch.ones(400, 2, 1).double(), torch.tensor([[0.0], [0.5]]).double().expand(400, 2, 1)
    drawn = worlds.draw_common(state, action, np.random.default_rng(0))
    noise = (drawn.next_state - worlds.mean(state, action).next_state)[..., 0]
    assert np.corrcoef(noise.T)[0, 1] > 0.9
    assert noise.std(0).tolist() == pytest.approx([0.5, 0.5], abs=4 * 0.5 / np.sqrt(800))


def test_long_rollouts_see_what_the_critic_misses_and_are_followed_only_on_course(monkeypatch):
    """Only a state past 1.4 pays, 14 steps away. This policy heads there at half speed. Its critic is blind."""
    problem = mb.Problem(horizon=60, rewards=lambda state, action, reached: (reached[:, 0] - 1.4).clip(0))
    belief, states = Among([0.1], noise=0.0), torch.tensor([[-1.0], [1.0]])
    networks = ActorCritic.untrained(ControlRules.of(problem, LINE), states, 1, np.random.default_rng(0))
    networks.control, networks.value = (
        lambda features: 0.5 + 0 * features[..., :1],
        lambda features: 0 * features[..., 0],
    )
    monkeypatch.setattr(Line, "ends", False)
    playing, state, pushes = (
        Prepared(mb.planner("tree_search"), None, networks).start(problem, seed=0),
        0.0,
        [],
    )
    for step in range(5):
        pushes.append(playing.act(belief, state=[state], step=step)[0])
        state += 0.1 * pushes[-1] + 0.5 * (step == 3)
    assert pushes == pytest.approx([0.5, 1, 1, 1, 0.5])


def test_learning_takes_the_most_informative_action():
    belief = Among([np.linspace(-1, 1, 12).tolist()] * 16, noise=0.3)
    playing = agent("auto", horizon=1, objective="learn")
    assert abs(playing.act(belief, state=[0])).mean() > 0.8
    assert playing.choice == "value_of_information"


def test_the_knowledge_gradient_probes_where_greedy_holds_still():
    belief, rules = Among([[-1.0, 1.0]] * 4), {"horizon": 20}
    probe, still = (
        mb.planner(name, depth=1).start(mb.Problem(**rules), seed=0).act(belief, state=[1])
        for name in ("value_of_information", "greedy")
    )
    assert abs(still).max() < 0.1 < 0.5 < abs(probe).min()


@pytest.mark.parametrize("name", ["greedy", "tree_search"])
def test_a_new_reward_is_followed(name):
    playing = agent(name, horizon=1, rewards=lambda state, action, reached: -abs(reached[:, 0] - 1.5))
    assert playing.act(Among([1.0]), state=[1]) == pytest.approx([0.5], abs=0.12)


def test_a_reward_function_serves_a_finite_space_as_its_table_does():
    belief, table = mb.prior("dirichlet_mdp").exact_belief(), np.random.default_rng(0).random((5, 2, 5))
    by_function, by_table = (
        agent("greedy", horizon=5, rewards=rewards).values(belief)
        for rewards in (lambda *row: table[row], table)
    )
    assert by_function == pytest.approx(by_table)


def test_plans_stay_where_the_data_is():
    assert agent("greedy", horizon=1).act(Among([1.0], edge=0.5), state=[1]) == pytest.approx(
        [-0.5], abs=0.05
    )


@pytest.mark.parametrize("name", PLANNERS)
def test_allowed_actions_are_obeyed_whatever_the_default_dtype(name):
    torch.set_default_dtype(torch.float64)
    try:
        playing = agent(name, horizon=3, allowed=[1, 0, 1])
        assert 1 not in playing.act(Among([[1.0, 1.0], [1.0, -1.0]] * 8, Doors), state=[0])
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"terminal": [0, 1]}, "terminal is for finite problems"),
        ({"rewards": [[0, 1]]}, "must be a function"),
        ({"rewards": lambda state, action, reached: reached}, "one number for each row"),
        ({"rewards": lambda state, action, reached: np.nan * reached[:, 0]}, "function in rewards"),
        ({"allowed": [1]}, "continuous actions have none"),
        ({"objective": "best"}, "total or learn"),
        ({"objective": "learn"}, "use value_of_information"),
    ],
)
def test_a_rule_that_cannot_be_followed_is_refused(rules, message):
    with pytest.raises(ValueError, match=message):
        agent("greedy", **rules).act(Among([1.0]), state=[1])


def test_a_fitted_value_is_found_again_only_for_its_own_model_and_rules(tmp_path, monkeypatch):
    belief, fits, fit = Among([1.0]), [], offline.fit
    monkeypatch.setattr(offline, "fit", lambda *given: fits.append(1) or fit(*given))

    def is_fitted(weights="a", imagined=2, **rules):
        belief.origin, before = lambda: Origin(belief, weights, (tmp_path,)), len(fits)
        mb.planner("tree_search", imagined=imagined).prepare(
            belief, mb.Problem(**{"horizon": 2} | rules), seed=0
        )
        return len(fits) > before

    assert is_fitted()
    assert not is_fitted(imagined=1)
    [saved] = tmp_path.iterdir()
    saved.write_bytes(saved.read_bytes()[:-9])
    assert is_fitted()
    assert all(is_fitted(**other) for other in ({"weights": "b"}, {"horizon": 3}, {"imagined": 3}))
    assert is_fitted(rewards=lambda state, action, reached: reached[:, 0])
    assert not is_fitted(rewards=lambda *row: row[2].sum(1))
    assert is_fitted(rewards=lambda *row: -row[2].sum(1))


@pytest.mark.parametrize("name", ["unknown_gain", "linear_system", "signpost", "semicircle", "pendulum"])
def test_a_shipped_model_comes_with_its_fitted_value(name, monkeypatch):
    model = mb.load(name)
    belief, model.network.folders = model.belief(), model.network.folders[:1]  # not the user's cache
    monkeypatch.setattr(offline, "fit", lambda *given: pytest.fail("it was fitted again"))
    assert mb.planner("tree_search").prepare(belief, mb.prior(name).problem(), seed=0).work is not None
    chosen = mb.planner("auto").prepare(belief, mb.prior(name).problem(), seed=0).choice
    assert chosen == ("greedy" if name == "linear_system" else "tree_search")


def test_auto_reads_the_signpost_before_it_picks_a_door():
    returns = mb.plan("signpost", tasks=2, seed=0).tables["tasks.csv"]["return"]
    assert returns.min() >= 0.83  # the optimum is 0.88, and a guess earns less than 0


@pytest.mark.parametrize(("name", "unknowns"), [("signpost", 0), ("unknown_gain", 1), ("linear_system", 8)])
def test_unknown_dynamics_are_counted(name, unknowns):
    prior = mb.prior(name)
    agent = mb.planner("auto").start(prior.problem())
    assert agent.decision(prior.exact_belief()).unknown_dynamics() == unknowns
    assert agent.choice == ("greedy" if unknowns > 4 else "tree_search")


def test_auto_keeps_systems_with_many_unknowns_from_diverging():
    returns = mb.plan("linear_system", belief="exact", tasks=8, horizon=12).tables["tasks.csv"]["return"]
    assert returns.min() > -30  # with no control, an unstable one reaches the hundreds
