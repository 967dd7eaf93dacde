"""Detection of a test-labels file by its content."""

from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from foldseal.artifacts.test_labels import generate_key, is_labels_file


def build_archive(last_entry):
    with ZipFile(stream := BytesIO(), "w", ZIP_DEFLATED) as zip_file:
        for number in range(100):
            zip_file.writestr(f"notes-{number}.txt", "Nothing here.\n")
        zip_file.writestr("last.csv", last_entry)
    return BytesIO(stream.getvalue())


@pytest.mark.parametrize("row_count", [1, 5000])
def test_labels_file_is_detected_as_last_of_many_archive_entries(row_count):
    assert is_labels_file(
        build_archive(f"id,y,commitment_key\n1,0,{generate_key()}\n" + "2,1,\n" * row_count)
    )
    assert not is_labels_file(build_archive("id,y\n" + "2,1\n" * row_count))
