"""`verify` matches the oracle on random git histories."""

import pytest

from git_history import campaign


@pytest.mark.parametrize("seed", range(1, 13))
def test_verify_matches_oracle_on_random_histories(seed):
    campaign.compare_with_oracle(seed)
