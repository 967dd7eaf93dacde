"""Generate train and test as sparse matrices in `.npz` files, with labels in `.npy` files.

generate_sparse.py DIRECTORY ROWS COLUMNS NON_ZEROS
"""

import sys
from pathlib import Path

import numpy as np
from scipy import sparse

directory = Path(sys.argv[1])
row_count, column_count, nonzero_count = map(int, sys.argv[2:])
rng = np.random.default_rng(0)
density = nonzero_count / row_count / column_count
directory.mkdir()
for side, side_row_count in (("train", row_count - row_count // 4), ("test", row_count // 4)):
    shape = (side_row_count, column_count)
    matrix = sparse.random_array(shape, density=density, format="csr", rng=rng)
    sparse.save_npz(directory / f"{side}.npz", matrix, compressed=False)
    np.save(directory / f"{side}-labels.npy", rng.integers(2, size=side_row_count))
