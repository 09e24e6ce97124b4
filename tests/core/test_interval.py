import random
import statistics

import pytest

from gepa_stoppers import ConfigurationError, compare


def pass_or_fail(rng, gain):
    level = rng.uniform(0.1, 0.8)
    return float(rng.random() < level), float(rng.random() < level + gain)


def sparse(rng, gain):
    return float(rng.random() < 0.05), float(rng.random() < 0.05 + gain)


def graded(rng, gain):
    level = rng.uniform(0.2, 0.65)
    return level + rng.uniform(-0.2, 0.2), level + gain + rng.uniform(-0.2, 0.2)


def skewed(rng, gain):
    """A little better on most examples, and ruined on a few."""
    return 0.6, 0.0 if rng.random() < 0.1 else (0.6 + gain) / 0.9


def long_tailed(rng, gain):
    return rng.expovariate(10), rng.expovariate(1 / (0.1 + gain))


@pytest.mark.parametrize("count", [4, 10, 20, 200])
@pytest.mark.parametrize("gain", [0, 0.15])
@pytest.mark.parametrize("pair", [pass_or_fail, sparse, graded, skewed, long_tailed])
def test_it_covers_the_true_gain_and_seldom_claims_a_false_one(pair, gain, count):
    rng = random.Random(f"{pair.__name__} {gain} {count}")
    samples = ([pair(rng, gain) for _ in range(count)] for _ in range(100 if count > 20 else 200))
    found = [compare(*zip(*sample, strict=True)) for sample in samples]
    error = (0.05 * 0.95 / len(found)) ** 0.5
    assert statistics.mean(each.low <= gain <= each.high for each in found) >= 0.95 - 3.5 * error
    claims = statistics.mean(each.low > 0 for each in found)
    assert claims <= 0.05 if gain == 0 else count < 200 or claims >= 0.8


@pytest.mark.parametrize(("wins", "is_proved"), [(4, False), (5, False), (6, True)])
def test_a_few_examples_never_prove_a_gain_or_a_loss(wins, is_proved):
    up, down = compare([0] * wins, [1] * wins), compare([1] * wins, [0] * wins)
    assert (up.low > 0, up.gain, up.high) == (is_proved, 1, 1)
    assert (down.low, down.high < 0) == (-1, is_proved)


def test_for_scores_of_0_or_1_it_is_tangos_interval():
    # With no pair that differs, that interval is z^2 / (n + z^2) on either side.
    assert compare([0, 1] * 10, [0, 1] * 10) == pytest.approx((0, -0.1611, 0.1611), abs=1e-4)


@pytest.mark.parametrize("score", [0, 1])
def test_texts_that_never_differed_may_still_differ(score):
    assert compare([score] * 20, [score] * 20) == pytest.approx((0, -0.1611, 0.1611), abs=1e-4)


@pytest.mark.parametrize("scale", [1e-300, 100, 1e300])
def test_the_scale_of_the_scores_makes_no_difference(scale):
    before, after = zip(*(graded(random.Random(n), 0.1) for n in range(30)), strict=True)
    scaled = compare([each * scale for each in before], [each * scale for each in after], scale)
    assert [each / scale for each in scaled] == pytest.approx(compare(before, after, 1))


def test_the_scores_must_be_paired():
    with pytest.raises(ConfigurationError, match="same examples"):
        compare([1, 0], [1])
