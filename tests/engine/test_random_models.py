"""A quick sample of the random models; ``python -m tests.benchmarks.reliability`` fits a thousand."""

import pytest

from tests.random_models import judge

# The hardest persons of these get finer rules than the others.
PARTLY_REFINED = [74, 167, 176, 188]
# A weak factor of this one has a higher maximum at which it attaches itself to one item.
SEVERAL_MAXIMA = 822
TWO_RANDOM_ITEMS, LOST_ASYMPTOTE = 665, 790


@pytest.mark.parametrize("seed", [*range(18, 44), *PARTLY_REFINED, SEVERAL_MAXIMA, TWO_RANDOM_ITEMS, LOST_ASYMPTOTE])
def test_a_fit_ends_in_a_verified_maximum_or_says_why_not(seed):
    verdict, details = judge(seed, starts=5)
    assert verdict != "FAILED", details
