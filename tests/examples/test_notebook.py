import json

import pytest

from tests.programs import python

CELLS = """
import json, runpy, jax
jax.config.update("jax_num_cpu_devices", 2)
cells = runpy.run_path("examples/notebook.py")
alike = all((x[0] == x[1]).all() for x in jax.tree.leaves(cells["copies"]))
print(json.dumps([alike, cells["flax_score"], *cells["haiku_scores"], cells["pmap_score"]]))
"""


@pytest.mark.slow
def test_the_example_learns_under_jit_vmap_and_pmap():
    alike, *scores = json.loads(python(CELLS).splitlines()[-1])
    assert alike
    assert len(scores) == 6
    # Random play scores about 22.
    assert min(scores) > 80
