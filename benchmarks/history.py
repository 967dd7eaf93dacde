"""Benchmarks of `verify` and the pre-commit hook in a repository with a long history."""

import random
import shutil
import subprocess

from timing import AUDIT, Job, ensure_panel, measure_interleaved, print_row, print_table_header

COMMIT_COUNT = 20_000
# Counts of unrelated directories, of files in each, and of artifact directories.
REPOSITORIES = ((1, 50, 1), (400, 25, 1), (400, 25, 100))


def git(root, *arguments, stdin=None):
    identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid"]
    command = ["git", *identity, *arguments]
    subprocess.run(command, cwd=root, input=stdin, check=True, stdout=subprocess.DEVNULL)


def list_unrelated_files(directory_count, file_count):
    """Return the paths of `file_count` source files in each of `directory_count` directories."""
    if directory_count == 1:
        return [f"file{index}.py" for index in range(file_count)]
    return [
        f"src/{directory % 20}/{directory}/file{file}.py"
        for directory in range(directory_count)
        for file in range(file_count)
    ]


def generate_import_stream(paths):
    """Yield `git fast-import` input: one commit that adds `paths`, then single-file commits."""
    rng = random.Random(0)
    for index in range(COMMIT_COUNT - 1):
        yield f"commit refs/heads/main\ncommitter B <b@example.invalid> {10**9 + index} +0000\n"
        yield "data 0\n" if index else "data 0\nfrom refs/heads/main^0\n"
        for path in [rng.choice(paths)] if index else paths:
            text = f"{path} {index}"
            yield f"M 100644 inline {path}\ndata {len(text)}\n{text}\n"


def create_repository(root, source, directory_count, file_count, split_count):
    """Create a repository at `root` with `split_count` copies of `source` and one staged file.

    The splits are in the first commit, so the whole history must be searched.
    """
    shutil.rmtree(root, ignore_errors=True)
    for index in range(split_count):
        shutil.copytree(source, root / "splits" / str(index))
    git(root, "init", "-b", "main")
    git(root, "add", "-A")
    git(root, "commit", "-m", "Freeze")
    git(
        root,
        "fast-import",
        "--quiet",
        stdin="".join(
            generate_import_stream(list_unrelated_files(directory_count, file_count))
        ).encode(),
    )
    git(root, "reset", "--hard")
    (root / "notes.txt").write_text("unrelated", encoding="utf-8")
    git(root, "add", "notes.txt")


def benchmark_history(data_directory, *_):
    """Compare `verify` inside and outside a repository, and measure the hook."""
    columns = (
        "Other files",
        "Splits",
        "verify",
        "Outside git",
        "Overhead",
        "Hook, unrelated commit",
    )
    print_table_header(f"A history of {COMMIT_COUNT:,} commits", *columns)
    root, plain_directory = data_directory / "repository", data_directory / "outside-git"
    for directory_count, file_count, split_count in REPOSITORIES:
        create_repository(
            root, ensure_panel(data_directory, "small"), directory_count, file_count, split_count
        )
        shutil.rmtree(plain_directory, ignore_errors=True)
        shutil.copytree(root / "splits", plain_directory / "splits")
        verify_command = [AUDIT, "verify", "splits"]
        hook_job = Job([AUDIT, "verify", "--staged"], cwd=root)
        git_run, plain_run, hook_run = measure_interleaved(
            [Job(verify_command, cwd=root), Job(verify_command, cwd=plain_directory), hook_job]
        )
        overhead = f"{git_run.seconds - plain_run.seconds:.2f} s"
        print_row(
            f"{directory_count * file_count:,}", split_count, git_run, plain_run, overhead, hook_run
        )
