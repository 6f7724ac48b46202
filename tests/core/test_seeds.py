import jax
import numpy as np
import pytest

from jaxrl import Seeds
from jaxrl.core.seeds import as_key, instance_keys, stream


def bits(key):
    return tuple(np.asarray(jax.random.key_data(key)).ravel().tolist())


def test_streams_differ_by_root_and_name_and_never_change():
    keys = [stream(jax.random.key(seed), name) for seed in (0, 1) for name in ("env", "agent")]
    assert len(set(map(bits, keys))) == 4
    assert bits(keys[0]) == bits(jax.random.fold_in(jax.random.key(0), 4081402617))


def test_neighbouring_roots_share_no_instance_key():
    keys = [instance_keys(jax.random.key(seed), np.arange(4)) for seed in (42, 43)]
    assert len({bits(row[index]) for row in keys for index in range(4)}) == 8
    assert bits(keys[0][3]) == bits(jax.random.fold_in(jax.random.key(42), 3))


def test_seeds_take_one_root_or_two_and_raw_keys():
    one, two = Seeds.of(jax.random.PRNGKey(1)), Seeds.of(Seeds(*map(jax.random.key, (1, 2))))
    assert bits(one.env) == bits(one.agent) == bits(two.env) != bits(two.agent)
    assert one.env.shape == ()
    with pytest.raises(ValueError, match=r"key must be a JAX key such as jax\.random\.key"):
        as_key(0)
