"""The documented input limits. Input that exceeds one is rejected."""

MAX_ROWS = 200_000_000
MAX_COLUMNS = 20_000
MAX_LINE_BYTES = 16 << 20
MAX_DOCUMENT_BYTES = 1 << 20
MAX_DOCUMENT_DEPTH = 32
MAX_SPLITS = 1_000_000
MAX_ROWS_TIMES_SPLITS = 10**10
MAX_WORKBOOK_BYTES = 1 << 30
# Per worksheet. Ten empty cells per value are allowed if that is more.
MAX_EMPTY_CELLS = 2_000_000
# Applies to a JSON Lines table with more than `MAX_EMPTY_CELLS` cells.
MAX_CELLS_PER_JSON_VALUE = 100
MAX_DIRECTORY_ENTRIES = 200_000
# For the program under `replay`: the number of runs, and the output size of one run.
MAX_REPLAY_RUNS = 100_000
MAX_PRINTED_BYTES = 64 << 20
