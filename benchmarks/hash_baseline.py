"""Lower bound for an audit's time: hash each artifact of a directory, on all cores."""

import hashlib
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def hash_file(path):
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


files = sorted(Path(sys.argv[1]).glob("*-v1.*"), key=lambda path: -path.stat().st_size)
with ThreadPoolExecutor() as pool:
    print(*pool.map(hash_file, files))
