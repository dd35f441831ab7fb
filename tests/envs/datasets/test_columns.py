import jax
import numpy as np
import pytest

from envs.datasets import columns


@pytest.mark.parametrize("shape", [(48, 64, 3), (33, 17, 1), (40, 40, 4), (12, 90, 3)])
def test_frames_that_are_shrunk_on_loading_are_those_that_the_network_would_make(shape):
    images = np.random.default_rng(0).integers(256, size=(2, *shape), dtype=np.uint8)
    shrunk = columns.shrunk(columns.frames(2, shape, lambda a, b: images[a:b], ""), 16)
    wanted = jax.image.resize(np.float32(images), (2, 16, 16, shape[2]), "linear")
    np.testing.assert_allclose(shrunk[:], wanted, atol=1.01)
    assert shrunk.nbytes == wanted.size
