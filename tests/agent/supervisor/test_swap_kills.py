import pytest

from tests.support import swaps


@pytest.mark.kills
@pytest.mark.timeout(600)
def test_a_kill_during_a_swap_loses_and_repeats_nothing(tmp_path, backend):
    endings = swaps.survive(tmp_path, 12, seed=len(backend))
    assert {victim for victim, _ in endings} == set(swaps.VICTIMS)
