"""Hit rates of `check` on injected leaks, and its false alarms on tables without a leak.

A hit is a finding of the expected rule. A false alarm is any finding; notes do not count. To
reproduce one table, call `check_table(generate_table(name, seed, data_type))`.
"""

import argparse
import zlib

import numpy as np
import pyarrow as pa

import foldseal
from honest_tables import DATA_TYPES, HONEST_GENERATORS
from leaking_tables import LEAKS
from timing import print_row, print_table_header

MIN_ROW_COUNT, MAX_ROW_COUNT = 200, 1000
MIN_HIT_RATE, MAX_FALSE_ALARM_RATE = 0.95, 1 / 500
LEAK_SEED_COUNT, HONEST_SEED_COUNT = 20, 85


def generate_table(name, seed, data_type=None):
    """Return a table of the leak `name`, or of the honest kind `name` if `data_type` is None."""
    rng = np.random.default_rng([zlib.crc32(f"{name} {data_type}".encode()), seed])
    row_count = int(rng.integers(MIN_ROW_COUNT, MAX_ROW_COUNT + 1))
    if data_type is None:
        return HONEST_GENERATORS[name](rng, row_count)
    return LEAKS[name].generate_table(rng, row_count, data_type)


def check_table(table):
    return foldseal.check(pa.table(table.columns), split="split", label="y", **table.options)


def list_reported_rules(name, seed, data_type=None):
    report = check_table(generate_table(name, seed, data_type))
    return sorted({str(finding.rule) for finding in report.findings})


def find_misses(name, data_type, seed_count):
    """Return the seeds for which the expected rule does not report the leak `name`."""
    return [
        seed
        for seed in range(seed_count)
        if LEAKS[name].rule not in list_reported_rules(name, seed, data_type)
    ]


def find_false_alarms(name, seed_count):
    """Return the reported rules by seed, for the tables of the honest kind `name` that fail."""
    return {seed: rules for seed in range(seed_count) if (rules := list_reported_rules(name, seed))}


def print_hit_rates(seed_count):
    title = f"Injected leaks: {seed_count} tables per cell, target {MIN_HIT_RATE:.0%}"
    print_table_header(title, "Leak", "Rule", *DATA_TYPES, "First missed seeds")
    for name, leak in LEAKS.items():
        cells, examples = dict.fromkeys(DATA_TYPES, "n/a"), []
        for data_type in leak.data_types:
            misses = find_misses(name, data_type, seed_count)
            hit_rate = (seed_count - len(misses)) / seed_count
            cells[data_type] = (
                f"{hit_rate:.0%}" if hit_rate >= MIN_HIT_RATE else f"**{hit_rate:.0%}**"
            )
            if misses:
                examples.append(f"{data_type} {misses[:3]}")
        print_row(name, f"`{leak.rule}`", *cells.values(), "; ".join(examples))


def print_false_alarms(seed_count):
    title = f"Tables without a leak: target at most {MAX_FALSE_ALARM_RATE:.1%} false alarms"
    print_table_header(title, "Kind", "Tables", "False alarms", "First seeds and rules")
    alarm_count, table_count = 0, seed_count * len(HONEST_GENERATORS)
    for name in HONEST_GENERATORS:
        alarms = find_false_alarms(name, seed_count)
        alarm_count += len(alarms)
        examples = [f"{seed}: {', '.join(rules)}" for seed, rules in alarms.items()]
        print_row(name, seed_count, len(alarms), "; ".join(examples[:3]))
    print_row("Total", f"{table_count:,}", f"{alarm_count} ({alarm_count / table_count:.2%})", "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--leak-seeds", type=int, default=LEAK_SEED_COUNT, help="tables per leak and data type"
    )
    parser.add_argument(
        "--honest-seeds", type=int, default=HONEST_SEED_COUNT, help="tables per honest kind"
    )
    arguments = parser.parse_args()
    if arguments.leak_seeds:
        print_hit_rates(arguments.leak_seeds)
    if arguments.honest_seeds:
        print_false_alarms(arguments.honest_seeds)
