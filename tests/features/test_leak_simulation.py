"""A short run of benchmarks/leak_simulation.py, with one table for each case.

At this sample size, the target rates allow no miss and no false alarm.
"""

import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest

with patch.object(sys, "path", [str(Path(__file__).parents[2] / "benchmarks"), *sys.path]):
    simulation = import_module("leak_simulation")

SEED_COUNT = 1
LEAK_CASES = [
    (name, data_type) for name, leak in simulation.LEAKS.items() for data_type in leak.data_types
]
HONEST_CASES = list(simulation.HONEST_GENERATORS)


@pytest.mark.parametrize(("name", "data_type"), LEAK_CASES)
def test_hit_rate_meets_target(name, data_type):
    misses = simulation.find_misses(name, data_type, SEED_COUNT)
    assert 1 - len(misses) / SEED_COUNT >= simulation.MIN_HIT_RATE


@pytest.mark.parametrize("name", HONEST_CASES)
def test_false_alarm_rate_meets_target(name):
    false_alarms = simulation.find_false_alarms(name, SEED_COUNT)
    assert len(false_alarms) / SEED_COUNT <= simulation.MAX_FALSE_ALARM_RATE, false_alarms
