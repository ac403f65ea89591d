import math
import random
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from regraft.gates import rises
from regraft.gates.rises import Observation, fisher, step, student


@pytest.mark.parametrize(
    ("hits", "count", "usual", "others"),
    [(0, 0, 0, 0), (0, 9, 3, 9), (4, 4, 0, 50), (5, 10, 5, 100), (300, 2000, 900, 9000)],
)
def test_fisher_agrees_with_scipy(hits, count, usual, others):
    table = [[hits, count - hits], [usual, others - usual]]
    expected = stats.fisher_exact(table, alternative="greater").pvalue
    assert fisher(hits, count, usual, others) == pytest.approx(expected)


@pytest.mark.parametrize("freedom", [4, 10, 100])
@pytest.mark.parametrize("chance", [0.9, 0.5, 0.002, 0.0001])
def test_student_agrees_with_scipy(freedom, chance):
    assert student(stats.t.isf(chance, freedom), freedom) == pytest.approx(chance, rel=0.3)


def test_the_filter_agrees_with_least_squares_on_the_whole_covariance(monkeypatch):
    monkeypatch.setattr(rises, "LEAST_SHARE", 0.4)
    monkeypatch.setattr(rises, "MOST_SHARE", 0.4)
    draw = random.Random(0)
    rows = [Observation(str(n // 5), n % 5 + 1, draw.lognormvariate(n >= 42, 1)) for n in range(60)]
    n = np.arange(60)
    shared = (n[:, None] // 5 == n // 5) * rises.PERSISTENCE ** abs(n[:, None] - n)
    inverse = np.linalg.inv(0.4 * shared + 0.6 * np.eye(60))
    x = np.column_stack([np.ones(60), np.log(n % 5 + 1), n >= 42])
    y = np.log([row.amount for row in rows])
    doubt = np.linalg.inv(x.T @ inverse @ x)
    fit = doubt @ x.T @ inverse @ y
    error = math.sqrt((y - x @ fit) @ inverse @ (y - x @ fit) / 57 * doubt[2, 2])

    found = step(rows[:42], rows[42:], 1.2)
    assert found.ratio == pytest.approx(math.exp(fit[2]))
    assert found.chance == pytest.approx(stats.t.sf((fit[2] - math.log(1.2)) / error, 30), rel=0.02)


def test_conversations_of_one_turn_can_be_compared():
    rows = [Observation(str(n), 1, 3.0 if n >= 10 else 1.0) for n in range(20)]
    found = step(rows[:10], rows[10:])
    assert found.ratio == pytest.approx(3)
    assert found.chance < 1e-6


def test_the_sentinel_imports_no_numerical_library():
    code = "import sys, regraft.gates.sentinel; print({'numpy', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
