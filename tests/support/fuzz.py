"""Fuzz targets. Any input must produce a result or a FindingError. Fuzzing requires atheris.

python -m support.fuzz table|policy|contract [LIBFUZZER_OPTION...]
"""

import io
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from foldseal import progress
from foldseal.artifacts.contract import ContractFlags
from foldseal.columnar.threads import set_input_size
from foldseal.course.columns import COURSE_ROLES
from foldseal.course.contract import parse_contract
from foldseal.plans.policy import read_policy
from foldseal.results.result import FindingError
from foldseal.tables.io.csv import CsvReader
from foldseal.tables.io.csv_chunks import ByteChunkReader
from foldseal.tables.parsing.table import ParseOptions, decode_table

ROOT = Path(__file__).parents[2]
COLUMNS = [*COURSE_ROLES.non_label_columns, "y", "split"]


def fuzz_table(data):
    """Parse `data` as a frozen CSV table, and check the line number of its last row."""
    chunk_reader = ByteChunkReader(
        io.BytesIO(data), progress.ProgressTask("", None), compute_hash=False
    )
    source = CsvReader(chunk_reader, "t.csv", COLUMNS, None)
    source.read_head(range(len(source.column_names)))
    with set_input_size(0):
        dataset = decode_table(
            source.read_frozen_table(COLUMNS, {}, {}, track_extra_columns=True),
            ParseOptions(COURSE_ROLES),
        ).dataset
    assert (
        not dataset.row_count
        or dataset.location.get_line_number(dataset.row_count - 1) > dataset.row_count
    )


def fuzz_policy(data):
    read_policy(io.BytesIO(data), "p.json")


def fuzz_contract(data):
    parse_contract(data, ContractFlags())


SEED_INPUTS = {
    fuzz_table: [
        f'{",".join(COLUMNS)}\nA,2020-01-02,{label_time},{label},train\n"B",{label_time},{label_time},0,test\n'.encode()
        for label_time in (
            "2020/1/3",
            "3 Jan 2020",
            "2020-01-03T10:00:00.5+08:00",
            "13.1.2020",
            "2020",
        )
        for label in ("1", "x", "1e3")
    ],
    fuzz_policy: [path.read_bytes() for path in ROOT.glob("policies/*.json")],
    fuzz_contract: [
        path.read_bytes() for path in ROOT.glob("fixtures/**/project-contract-v1.json")
    ],
}


def run_target(target, data):
    """Call `target` on `data`, suppressing only FindingError."""
    with suppress(FindingError):
        target(data)


if __name__ == "__main__":
    import atheris

    selected_target = next(
        target for target in SEED_INPUTS if target.__name__ == f"fuzz_{sys.argv[1]}"
    )
    for name, module in list(sys.modules.items()):
        for owner in vars(module).values() if name.startswith("foldseal.") else ():
            if getattr(owner, "__module__", None) == name:
                for function in vars(owner).values() if isinstance(owner, type) else [owner]:
                    if hasattr(function, "__code__"):
                        atheris.instrument_func(function)
    with tempfile.TemporaryDirectory() as corpus:
        for index, seed in enumerate(SEED_INPUTS[selected_target]):
            Path(corpus, str(index)).write_bytes(seed)
        atheris.Setup(
            [sys.argv[0], corpus, *sys.argv[2:]], lambda data: run_target(selected_target, data)
        )
        atheris.Fuzz()
