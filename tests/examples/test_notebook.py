import runpy

import jax

from tests.programs import ROOT


def test_the_example_learns_with_flax_and_with_haiku():
    # Haiku's own layers promote ranks.
    with jax.numpy_rank_promotion("allow"):
        cells = runpy.run_path(str(ROOT / "examples/notebook.py"))
    # Random play scores about 22.
    assert cells["flax_score"] > 80
    assert len(cells["haiku_scores"]) == 4
    assert min(cells["haiku_scores"]) > 80
