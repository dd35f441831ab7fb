import jax
import numpy as np

from agents.sequence.network import PatchEncoder
from agents.sequence.weights import randomize


def test_a_pixel_changes_only_the_places_that_cover_it():
    images = np.full((2, 64, 64, 3), 0.25, np.float32)
    images[1, 26, 41] = 1

    @jax.jit
    def features(key):
        encoder = PatchEncoder()
        return encoder.apply(randomize(key, encoder.init(key, images, None)), images, None)

    maps = np.asarray(features(jax.random.key(0)))
    assert maps.shape == (2, 8, 8, 64)
    # Normalising moves all places alike. The last row and column see padding.
    differs = np.abs(maps[1] - maps[1, :1, :1])[:7, :7].max(axis=2) > 1e-4
    assert np.argwhere(differs).tolist() == [[2, 4], [2, 5], [3, 4], [3, 5]]
