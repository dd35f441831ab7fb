"""In fresh interpreters, since rendering needs `envs` to be imported before EnvPool is."""

import json

import pytest

from tests.programs import python

TRIALS = """
import json, numpy as np
from envs.worlds import fetch

made = []

class Watched(fetch.Arms):
    def __init__(self, seeds):
        super().__init__(seeds)
        made.append(self)

fetch.Arms, starts = Watched, []

def obedient(images, told, first):
    starts.extend([images] * first)
    return made[-1].expert(told)

def deaf(images, told, first):
    return made[-1].expert(0 * told)

trials = [fetch.evaluate(policy, 2, seed=0) for policy in (obedient, deaf)]
same = [bool((starts[0][0] == image).all()) for image in starts[0]]
print(json.dumps([[(t.successes.mean(), t.swapped_rate) for t in trials], same]))
"""


@pytest.mark.slow
def test_only_a_policy_that_heeds_the_instruction_succeeds():
    rates, same_scene = json.loads(python(TRIALS))
    assert rates == [[1, 0], [0.5, 0.5]]
    assert same_scene == [True, True, False, False]
