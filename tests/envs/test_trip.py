import math

import numpy as np
import pytest

from agents.keyboard import gpi_action
from agents.settings import InputError
from envs import catalog
from envs.worlds.trip import Trip

COFFEE, FOOD, EXPLORE = 0, 6, 7
ANGLES = [math.radians(1.8 * j) for j in range(51)]


def play(*actions):
    """An episode's summed cumulants."""
    env = Trip()
    env.reset()
    steps = [env.step(action) for action in actions]
    assert [step[2] for step in steps] == [False] * (len(actions) - 1) + [True]
    return sum(step[0]["cumulants"] for step in steps)


def test_exact_gpi_over_coffee_and_food_never_explores_and_averages_0_902():
    # Exploring is followed by the policy's own favourite place.
    psi = np.array([[play(COFFEE), play(FOOD), play(EXPLORE, own)] for own in (COFFEE, FOOD)])
    tasks = np.array([[math.cos(angle), math.sin(angle)] for angle in ANGLES])
    choices = [int(gpi_action(psi, w)) for w in tasks]
    assert choices == [0] * 26 + [1] * 25
    mean = np.mean([psi[0, choice] @ w for choice, w in zip(choices, tasks, strict=True)])
    # That is (2 Σ cos jθ − cos 45°) / 51 over j = 0 to 25, and the sum is Dirichlet's kernel.
    theta = ANGLES[1]
    closed_form = (math.sin(25.5 * theta) / math.sin(theta / 2) + 1 - math.sqrt(0.5)) / 51
    assert mean == pytest.approx(closed_form) == pytest.approx(0.902198, abs=1e-6)


def test_the_best_trips_explore_in_the_middle_of_the_quadrant_and_average_0_952():
    trips = np.array([play(COFFEE), play(FOOD), *(play(EXPLORE, place) for place in range(7))])
    values = np.array([trips @ [math.cos(angle), math.sin(angle)] for angle in ANGLES])
    for angle, row in zip(ANGLES, values, strict=True):
        cost = 0.05 * (math.cos(angle) + math.sin(angle))
        expected = [math.cos(angle - math.radians(15 * k)) - cost for k in range(7)]
        np.testing.assert_allclose(row[2:], expected, atol=1e-6)
    assert np.flatnonzero(values.argmax(axis=1) > 1).tolist() == list(range(13, 38))
    assert values.max(axis=1).mean() == pytest.approx(0.952341, abs=1e-6)


def test_it_is_found_by_name_and_takes_its_arguments():
    config = catalog.family("gymnasium:Trip")(env="Trip", env_args="places=3,cost=0.5,w=[2,0]")
    pool = config.make([0])
    steps = [pool.reset(), pool.step(np.array([3])), pool.step(np.array([1]))]
    masks = [step.observation["action_mask"][0].tolist() for step in steps]
    assert masks == [[1, 0, 1, 1], [1, 1, 1, 0], [0, 0, 0, 0]]
    assert steps[-1].score[0] == pytest.approx(2 * (math.sqrt(0.5) - 0.5))
    assert (steps[-1].discount[0], steps[-1].time_limit[0]) == (0, False)


def test_mistakes_are_named():
    for call, message in [
        (lambda: Trip(places=1), "at least 2"),
        (lambda: Trip(cost="high"), "must be a number"),
        (lambda: Trip(w=[1]), "one for food"),
        (lambda: play(3), r"legal actions are now \[0, 6, 7\]"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
