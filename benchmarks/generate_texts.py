"""Generate a Parquet table of distinct texts of about 1 KB, with a label and a split.

generate_texts.py FILE ROWS
"""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from honest_tables import sample_split, sample_texts

WORD_COUNT, BLOCK_ROW_COUNT = 200, 10_000

path, row_count = sys.argv[1], int(sys.argv[2])
rng = np.random.default_rng(0)
blocks = [
    pa.array(sample_texts(rng, min(BLOCK_ROW_COUNT, row_count - start), WORD_COUNT))
    for start in range(0, row_count, BLOCK_ROW_COUNT)
]
columns = {
    "text": pa.chunked_array(blocks),
    "y": rng.integers(2, size=row_count),
    "split": sample_split(rng, row_count),
}
pyarrow.parquet.write_table(pa.table(columns), path)
