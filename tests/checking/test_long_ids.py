"""An id that lost precision is rejected, because it cannot be compared with other ids."""

import pandas as pd
import pyarrow as pa
import pytest

import foldseal
from foldseal.tables.parsing.numbers import get_precision_loss_mask


@pytest.mark.parametrize(
    ("dtype", "lost", "exact"),
    [
        (pa.float64(), [2.0**53, -1e18], [2.0**53 - 1, 0.5, float("nan"), None]),
        (pa.float32(), [2.0**24], [2.0**24 - 1]),
        (pa.int64(), [], [2**62, None]),
        (pa.string(), ["1.23457E+17", "1,23457E+11", " 1E+15", "1.2345678901234568e17"], [None]),
        (pa.string(), ["9007199254740994.0"], ["9007199254740994", "9007199254740990.0"]),
        (pa.string(), ["1.41438e+08"], ["1.2e+07", "1.41438016e+08", "1.5e+00"]),
        (pa.string(), [], ["1e+05", "1.23456789012e+11", "123e45", "1E99", "600000.SH"]),
    ],
)
def test_has_lost_digits_flags_imprecise_values(dtype, lost, exact):
    actual = get_precision_loss_mask(pa.array(lost + exact, dtype))
    assert actual.tolist() == [True] * len(lost) + [False] * len(exact)


@pytest.mark.parametrize("role", ["id", "group"])
@pytest.mark.parametrize(
    ("convert", "file"),
    [(float, "t.parquet"), (float, "t.csv"), (float, "t.xlsx"), ("{:.5E}".format, "t.csv")],
)
def test_imprecise_ids_are_rejected(role, convert, file, snapshot):
    train = pd.DataFrame({"user": [123456789012345678 + n * 10**15 for n in range(9)]})
    test = train[:2].map(convert)
    writers = {"t.parquet": test.to_parquet, "t.csv": test.to_csv, "t.xlsx": test.to_excel}
    writers[file](file, index=False)
    options = {"train": train, "test": file, role: "user"}
    finding = foldseal.check(**options).findings[0]
    assert finding.problem == snapshot
    with pytest.raises(foldseal.AuditError) as raised:
        foldseal.freeze(out="frozen", **options)
    assert raised.value.report.findings[0].problem == finding.problem


def test_imprecise_ids_in_parquet_directory_are_rejected(tmp_path, snapshot):
    user = 123456789012345678
    (directory := tmp_path / "test").mkdir()
    for name, users in (("a", [1, 2]), ("b", [float(user)])):
        pd.DataFrame({"user": users}).to_parquet(directory / f"{name}.parquet")
    report = foldseal.check(train=pd.DataFrame({"user": [user, 7]}), test=directory, id="user")
    assert report.findings[0].problem == snapshot
