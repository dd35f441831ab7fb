from typing import NamedTuple

import flax
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest

from experiments.storage import arrays

ONE, TWO = np.array([1.0], np.float32), np.array([2, 2])


class Pair(NamedTuple):
    z: object
    a: object


@flax.struct.dataclass
class State:
    key: object
    layers: object


def described(tree):
    return jax.tree.map(lambda x: (x.shape, x.dtype.name, x.tobytes()), tree)


def test_any_pytree_becomes_dictionaries_and_comes_back():
    key = jax.random.key(7, impl="rbg")
    tree = State(key, [Pair(ONE, None), flax.core.FrozenDict(b=TWO), ()])
    plain = arrays.nested(tree)
    assert plain == {"key": key, "layers": {"0": {"z": ONE, "a": None}, "1": {"b": TWO}, "2": {}}}
    leaves = arrays.flatten(plain)
    np.testing.assert_array_equal(leaves["key"], jax.random.key_data(key))
    for like in (tree, jax.eval_shape(lambda: tree)):
        restored = arrays.unflatten(like, leaves)
        assert jax.tree.structure(restored) == jax.tree.structure(tree)
        assert restored.key == key
        assert restored.layers[1]["b"].tolist() == [2, 2]


def test_plain_dictionaries_stay_as_they_are():
    tree = {"z": {3: ONE, 1: {}}, "a": None}
    assert repr(arrays.nested(tree)) == repr(tree)
    assert arrays.nested(ONE) is ONE


def test_keys_that_join_to_one_name_keep_their_own_values():
    tree = {"a.z": TWO, "a": Pair(ONE, ONE)}
    restored = arrays.unflatten(tree, arrays.flatten(arrays.nested(tree)))
    assert described(restored) == described(tree)


@pytest.mark.parametrize(
    "tree",
    [
        {},
        {"a": {}},
        ONE,
        np.zeros((0, 3), np.int8),
        {"a": {}, "b": ONE, "c": None},
        {"a": np.zeros((2, 0), jnp.bfloat16), "b": {"c": ONE, "d": {}}},
        {"half": ONE.astype(jnp.bfloat16), "flag": np.array(True)},
        {"mlp/~/linear_0": {"w": ONE}, "x.y": TWO, "x.y/0": ONE},
        {"a.b": ONE, "a": {"b": TWO}},
        {"": ONE, "..": TWO, "/a//b\\": ONE, "é [1]": TWO},
    ],
    ids=range(10),
)
def test_an_odd_tree_comes_back_from_disk(tmp_path, tree):
    arrays.save(tmp_path / "tree", tree)
    arrays.check_opens(tmp_path / "tree")
    assert described(arrays.load(tmp_path / "tree")) == described(tree)
    arrays.save_flat(tmp_path / "flat", arrays.flatten(tree))
    assert described(arrays.load(tmp_path / "flat")) == described(arrays.flatten(tree))


def test_orbax_alone_reads_a_policy(tmp_path):
    policy = {"params": {"mlp/~/linear_0": {"w": ONE}}, "batch_stats": {}}
    arrays.save(tmp_path / "policy", policy)
    assert described(ocp.PyTreeCheckpointer().restore(tmp_path / "policy")) == described(policy)


def test_differences_of_shape_and_of_dtype_are_named():
    there = {"a": ONE, "b": ONE, "c": ONE, "key": np.zeros(2, np.uint32)}
    here = {"a": TWO, "b": ONE.astype(jnp.bfloat16), "key": jax.random.key(0)}
    assert arrays.shape_differences(there, here) == [
        "a is (1,) there and (2,) here",
        "b is float32 there and bfloat16 here",
        "c is (1,) there and absent here",
    ]
