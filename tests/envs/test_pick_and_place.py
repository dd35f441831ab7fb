"""In fresh interpreters, since rendering needs `envs` to be imported before EnvPool is."""

import json

import pytest

from tests.programs import python

TRIALS = """
import json, numpy as np
from envs.worlds import pick_and_place as task

def red(image):
    return bool(((image[..., 0] > 150) & (image[..., 1] < 90)).any())

shown = task.demonstrate(0, 0, 4)
facts = {
    "targets_seen": [any(red(e.observation[key][0]) for key in task.CAMERAS) for e in shown],
    "grips": [e.action["action"][[0, -1], 3].tolist() for e in shown],
    "gaps": [round(float(e.observation["gripper"][-1, 3:].sum()), 2) for e in shown],
}
# Rendering is most of the time, and these two policies do not look.
asked = []
task.Arms.observe = lambda arms: asked.append(arms)
expert = task.evaluate(lambda seen, first: asked[-1].expert()[:, None], 10, 0)
asked.clear()
idle = task.evaluate(lambda seen, first: np.zeros((task.ARMS, 5, 4)), 4, 0)
print(json.dumps(facts | {"expert": expert.tolist(), "idle": idle.mean(), "asked": len(asked)}))
"""


@pytest.mark.slow
def test_the_expert_grasps_the_block_and_carries_it_to_a_target_that_a_camera_shows():
    assert json.loads(python(TRIALS)) == {
        "targets_seen": [True] * 4,
        "grips": [[1, -1]] * 4,
        # The block's width.
        "gaps": [0.05] * 4,
        "expert": [True] * 10,
        "idle": 0,
        "asked": 5,
    }
