import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl._compute.hashing import (
    branch,
    fold,
    hash_arrays,
    hash_fractions,
    hash_integers,
    hash_permutation,
    hash_words,
)
from tests.chance import assert_uniform

KEY = jax.random.key(0)


def assert_independent(words):
    """Uniform jointly along each row of three, in the high bits and the low, and between rows."""
    assert_uniform(words >> 29, 8**3)
    assert_uniform(words & 7, 8**3)
    for column in words.T:
        assert_uniform(column.reshape(-1, 2) >> 28, 16**2)
        assert_uniform(column.reshape(-1, 2) & 15, 16**2)


def test_words_hashed_from_sequential_keys_are_uniform_and_independent():
    draw = jax.jit(jax.vmap(lambda seed: hash_words(jax.random.key(seed), 3)))
    assert_independent(np.column_stack(draw(np.arange(20_000))))


def test_arrays_hashed_from_one_key_are_uniform_and_independent():
    assert_independent(np.column_stack(hash_arrays(KEY, 3, (20_000,))))
    [fractions] = hash_fractions(KEY, 1, (100, 100))
    assert_uniform(np.floor(np.ravel(fractions) * 20).astype(int), 20)


def test_a_batch_of_keys_is_refused_and_not_broadcast():
    with pytest.raises(ValueError, match="key must be one key"):
        hash_arrays(jax.random.split(KEY, 3), 1, (3, 3))


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_a_stream_of_branching_keys_never_repeats_and_its_branches_are_independent(impl):
    def step(key, _):
        keys = branch(key, 3)
        return keys[0], jnp.stack([jax.random.key_data(key) for key in keys])

    data = np.asarray(jax.lax.scan(step, jax.random.key(0, impl=impl), length=20_000)[1])
    assert len(np.unique(data.reshape(60_000, -1), axis=0)) == 60_000
    for position in range(data.shape[-1]):
        assert_independent(data[..., position])


def test_keys_folded_with_neighbouring_numbers_draw_independently():
    def draw(seed, numbers):
        return jax.vmap(lambda key: hash_words(key, 1)[0])(fold(jax.random.key(seed), numbers))

    assert_independent(np.column_stack([draw(seed, np.arange(20_000)) for seed in range(3)]))


@pytest.mark.parametrize("bound", [1, 7, 65_537, 10**7, 2**31 - 1])
def test_integers_match_exact_arithmetic(bound):
    high, low = (np.asarray(words).tolist() for words in hash_arrays(KEY, 2, (2000,)))
    wanted = [(first << 32 | second) * bound >> 64 for first, second in zip(high, low, strict=True)]
    assert hash_integers(KEY, (2000,), jnp.int32(bound)).tolist() == wanted


@pytest.mark.parametrize("draw", [branch, hash_words, lambda *x: hash_arrays(*x, (2,))])
def test_jaxs_checker_sees_a_key_drawn_from_twice(draw):
    with jax.debug_key_reuse(True):
        jax.jit(lambda key: [draw(fold(key, n), 2) for n in (0, 1)]).trace(jax.random.key(0))
        with pytest.raises(jax.errors.KeyReuseError):
            jax.jit(lambda key: [draw(key, 2) for _ in (0, 1)]).trace(jax.random.key(0))


def permutations(size, count):
    keys = jax.random.split(KEY, count)
    return np.asarray(jax.jit(jax.vmap(lambda key: hash_permutation(key, size)))(keys))


@pytest.mark.parametrize("size", [1, 2, 7, 64, 500, 65_537])
def test_a_permutation_holds_each_number_once(size):
    assert (np.sort(permutations(size, 8)) == np.arange(size)).all()


@pytest.mark.parametrize("size", [500, 1024])
def test_a_permutation_parts_neighbours_in_a_rollout_as_a_sort_would(size):
    indices = permutations(size, 20_000).argsort(axis=1)
    assert_uniform(indices[:, 0], size)
    for other in (1, 5, 32, size - 1):
        assert_uniform(indices[:, [0, other]] * 4 // size, 16)
