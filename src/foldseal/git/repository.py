"""Read-only access to a git repository, and comparison of file content with its blobs.

No command that is used runs a hook, a filter or a helper.
"""

import hashlib
import os
import posixpath
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, Self, cast

from foldseal.artifacts import layout
from foldseal.errors import UsageError
from foldseal.files import iter_blocks, open_regular_file
from foldseal.results.formatting import format_path, quote_value

ABSENT_MODE, SYMLINK_MODE, SUBMODULE_MODE = "000000", "120000", "160000"
ARTIFACT_GLOBS = ("*-v1.csv", "*-v[12].json")
# These variables refer to a hook's repository, which may not be the one that is queried.
_REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES"),
)
# Prefixes of variables that write to standard output, or replace the history or the attributes.
_IGNORED_VARIABLES = ("GIT_TRACE", "GIT_REDIRECT_", "GIT_SHALLOW_FILE", "GIT_ATTR_SOURCE")
_FIXED_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_FLUSH": "0",
    # --no-replace-objects does not disable grafts, which can hide earlier commits.
    "GIT_GRAFT_FILE": "",
    # These override the trace2.* settings, whose target may be standard output.
    **dict.fromkeys(("GIT_TRACE2", "GIT_TRACE2_EVENT", "GIT_TRACE2_PERF"), "0"),
}
_MAX_SYMLINK_DEPTH = 8
_CONFIG_OVERRIDES = (
    "core.fsmonitor=false",
    # A history walk reads each tree once, so a large cache only slows it down.
    "core.deltaBaseCacheLimit=8m",
    # Before git 2.42, this setting overrides --no-replace-objects.
    "core.useReplaceRefs=false",
    "i18n.logOutputEncoding=UTF-8",
    "color.ui=false",
    "attr.tree=",
)
# For these commands, exit status 1 means that there is no result. For any other, it is an error.
_QUERY_COMMANDS = ("rev-parse", "merge-base", "check-ignore")
_PARTIAL_CLONE_HINT = (
    "This is a partial clone, which lacks earlier blobs, and Foldseal never fetches. Clone "
    "without --filter (in actions/checkout, without `filter`), or run `git fetch --refetch "
    "--no-filter`."
)
_SHALLOW_CLONE_HINT = (
    "In a shallow clone, fetch the history: `git fetch --unshallow`, or fetch-depth: 0."
)


ChunkSource = Callable[[], Iterable[bytes | memoryview]]

_LFS_POINTER_PATTERN = re.compile(
    rb"version https://git-lfs\S+\r?\n(?:.*\n)*?oid sha256:([0-9a-f]{64})"
)
_MAX_LFS_POINTER_BYTES = 1024


class GitError(UsageError):
    """Git is not installed, or a git command failed."""


class UnknownRevisionError(UsageError):
    """The revision to compare with does not exist or has no merge base with HEAD."""


class Blob(NamedTuple):
    """The mode and object id of a tree entry."""

    mode: str
    id: str


# Blobs by repository-relative path, and artifact blobs by directory and file name.
Tree = dict[str, Blob]
BlobsByDirectory = dict[str, dict[str, Blob]]


@dataclass(frozen=True)
class Repository:
    """A git work tree. If `in_hook`, commands inherit the hook's repository variables."""

    root: Path
    in_hook: bool = False
    # The absolute form of a hook's GIT_DIR.
    git_directory: Path | None = None

    @classmethod
    def from_environment(cls) -> Self:
        """Return the repository that the working directory and git's hook variables select."""
        working_directory = Path.cwd()
        git_dir_variable = os.environ.get("GIT_DIR")
        # With GIT_DIR set, git treats the current directory as the root of the work tree. That is
        # wrong after `cd` in a hook, so search for the work tree that GIT_DIR belongs to.
        if git_dir_variable and not os.path.isabs(os.environ.get("GIT_WORK_TREE", "")):
            for root in (working_directory, *working_directory.parents):
                if os.path.exists(root / ".git"):
                    git_directory = cls(root).query_path("--absolute-git-dir")
                    candidates = {
                        (base / git_dir_variable).resolve() for base in (working_directory, root)
                    }
                    if candidates & {git_directory, root / ".git"}:
                        return cls(root.resolve(), True, git_directory)
        root = cls(working_directory, in_hook=True).query_path("--show-toplevel")
        return cls(root, True, working_directory / git_dir_variable if git_dir_variable else None)

    @classmethod
    def from_path(cls, path: Path) -> Self | None:
        """Return the innermost repository that contains `path`, or None."""
        real_path = Path(os.path.realpath(path))
        roots = (
            directory
            for directory in (real_path, *real_path.parents)
            if os.path.exists(directory / ".git")
        )
        return next(map(cls, roots), None)

    @property
    def ignores_case(self) -> bool:
        """Whether the file system is case-insensitive.

        This probes the file system, because `core.ignoreCase` only describes the file system on
        which the repository was cloned.
        """
        return os.path.exists(self.root / ".GIT")

    def run_command(
        self, *arguments: str, stdin: bytes = b"", stdout: IO[bytes] | None = None
    ) -> bytes:
        """Run git with `arguments`, and return its output.

        Raise `GitError` based on the exit status alone, because git may print warnings on success.
        """
        process = self._run_process(arguments, stdin, stdout)
        if process.returncode == 0 or (process.returncode == 1 and arguments[0] in _QUERY_COMMANDS):
            return process.stdout
        lines = process.stderr.decode(errors="replace").splitlines()
        message = (
            " ".join(filter(None, map(str.strip, lines))) or f"exit status {process.returncode}"
        )
        promisors = self._run_process(("config", "--get-regexp", r"^remote\..*\.promisor$", "true"))
        if promisors.stdout:
            raise GitError(f"{_PARTIAL_CLONE_HINT} git failed: {message}")
        raise GitError(f"git failed: {message}")

    def read_records(self, *arguments: str, stdin: bytes = b"") -> list[str]:
        """Run git with `arguments`, and return its NUL-terminated output records."""
        return os.fsdecode(self.run_command(*arguments, stdin=stdin)).split("\0")[:-1]

    def read_lines(self, *arguments: str, stdin: bytes = b"") -> list[str]:
        return self.run_command(*arguments, stdin=stdin).decode().splitlines()

    def resolve_commit(self, revision: str) -> str | None:
        """Return the commit id of `revision`, or None if it does not exist."""
        commit_ids = self.read_lines(
            "rev-parse", "-q", "--verify", "--end-of-options", revision + "^{commit}"
        )
        if commit_ids or revision != "HEAD":
            return commit_ids[0] if commit_ids else None
        # An unborn branch and a corrupt HEAD have the same exit status above.
        if object_ids := self.read_lines("rev-parse", "-q", "--verify", "HEAD"):
            raise GitError(f"git cannot read the commit {object_ids[0]}, which HEAD points to.")
        self.run_command("symbolic-ref", "HEAD")
        return None

    def query_path(self, option: str) -> Path:
        """Return the absolute path that `git rev-parse` prints for `option`."""
        output = self.run_command("rev-parse", option).removesuffix(b"\n")
        return (self.root / os.fsdecode(output)).resolve()

    def resolve_base_commit(self, against: str | None) -> str | None:
        """Return the merge base of `against` and HEAD, or None before the first commit."""
        head = self.resolve_commit("HEAD")
        if against in (None, "HEAD"):
            return head
        if not against or not (commit := self.resolve_commit(against)):
            problem = f"git cannot find the revision {quote_value(against or '')}."
        elif not head or not (bases := self.read_lines("merge-base", commit, head)):
            problem = f"{quote_value(against)} has no merge base with HEAD."
        else:
            return bases[0]
        raise UnknownRevisionError(f"{problem} {_SHALLOW_CLONE_HINT}")

    def read_tree(self, commit: str | None, *paths: str) -> Tree:
        """Return the blobs of `commit` under `paths`, excluding submodules."""
        listing = self._list_tree("-r", commit, "--", *paths) if commit else {}
        return {path: blob for path, blob in listing.items() if blob.mode != SUBMODULE_MODE}

    def list_submodules(self, commit: str) -> list[str]:
        listing = self._list_tree("-r", "-d", commit)
        return [path for path, entry in listing.items() if entry.mode == SUBMODULE_MODE]

    def filter_paths_by_attributes(self, paths: Iterable[str], *names: str) -> set[str]:
        """Return the `paths` that have any of the git attributes `names`.

        In a hook, the attributes are read from the index.
        """
        options = ["--cached"] if self.in_hook else []
        records = self.read_records(
            "check-attr", "-z", "--stdin", *options, *names, stdin=_encode_paths(paths)
        )
        values = zip(records[::3], records[2::3], strict=True)
        return {path for path, value in values if value not in ("unspecified", "unset", "false")}

    def find_ignored_paths(self, paths: Iterable[str]) -> set[str]:
        """Return the `paths` that are untracked and ignored."""
        # The prefix prevents git from parsing a leading colon as pathspec magic.
        encoded_paths = _encode_paths(f"./{path}" for path in paths)
        return {
            path[2:]
            for path in self.read_records("check-ignore", "-z", "--stdin", stdin=encoded_paths)
        }

    def read_blob(self, blob: Blob) -> bytes:
        return self.run_command("cat-file", "blob", blob.id)

    def iter_blob_contents(self, blobs: Iterable[Blob]) -> Iterator[bytes]:
        """Yield the content of each blob from one git process, one blob at a time."""
        with (
            _convert_os_errors(),
            subprocess.Popen(
                _build_command(("cat-file", "--batch")),
                cwd=self.root,
                env=self._build_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            ) as process,
        ):
            requests, responses = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)
            for blob in blobs:
                requests.write(f"{blob.id}\n".encode())
                requests.flush()
                fields = responses.readline().split()
                content = responses.read(int(fields[2])) if len(fields) == 3 else None
                if content is None or responses.read(1) != b"\n":
                    raise GitError(f"git cannot read the blob {blob.id}.")
                yield content

    def get_blob_size(self, blob: Blob) -> int:
        return int(self.run_command("cat-file", "-s", blob.id))

    def group_artifacts(self, tree: Mapping[str, Blob]) -> BlobsByDirectory:
        """Group the artifact blobs in `tree` by directory and name, resolving symlinks."""
        directories: BlobsByDirectory = {}
        for path in tree:
            directory, _, name = path.rpartition("/")
            if layout.is_artifact(name):
                directories.setdefault(directory, {})[name] = self.resolve_symlink(tree, path)
        return directories

    def to_relative_path(self, path: Path) -> str:
        """Return `path` relative to the repository root, with forward slashes."""
        return "/".join(Path(os.path.realpath(path)).relative_to(self.root).parts)

    def format_directory(self, directory: str) -> str:
        """Format the repository-relative `directory` relative to the working directory."""
        try:
            return format_path(os.path.relpath(self.root / directory))
        except ValueError:
            # On Windows, there is no relative path to another drive.
            return format_path(self.root / directory)

    def resolve_symlink(self, tree: Mapping[str, Blob], path: str) -> Blob:
        """Return the blob of `path` in `tree`, following symlinks within its directory.

        Immutability applies to the content of the target, not to the symlink.
        """
        directory, blob = posixpath.dirname(path), tree[path]
        for _ in range(_MAX_SYMLINK_DEPTH):
            if blob.mode != SYMLINK_MODE:
                break
            target = os.fsdecode(self.read_blob(blob))
            path = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
            if path not in tree or not is_within_directory(path, directory):
                break
            blob = tree[path]
        return blob

    def _list_tree(self, *arguments: str) -> Tree:
        entries = (
            record.partition("\t") for record in self.read_records("ls-tree", "-z", *arguments)
        )
        return {path: Blob(*header.split()[::2]) for header, _, path in entries}

    def _run_process(
        self, arguments: Sequence[str], stdin: bytes = b"", stdout: IO[bytes] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        with _convert_os_errors():
            return subprocess.run(
                _build_command(arguments),
                cwd=self.root,
                env=self._build_environment(),
                input=stdin,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE,
            )

    def _build_environment(self) -> dict[str, str]:
        """Return the environment for git, without variables that could alter its results."""
        environment = {
            name: value
            for name, value in os.environ.items()
            if (self.in_hook or name not in _REPOSITORY_VARIABLES)
            and not name.startswith(_IGNORED_VARIABLES)
            # Such a variable would change which files a pattern matches.
            and not name.endswith("_PATHSPECS")
        }
        if not self.in_hook:
            # If .git is corrupt, git would otherwise use an enclosing repository.
            environment["GIT_CEILING_DIRECTORIES"] = os.fspath(self.root.parent)
        if self.git_directory:
            environment["GIT_DIR"] = os.fspath(self.git_directory)
        if self.git_directory or not self.in_hook:
            # This overrides core.worktree, core.bare and a relative GIT_WORK_TREE.
            environment["GIT_WORK_TREE"] = os.fspath(self.root)
        return environment | _FIXED_VARIABLES


def to_literal_pathspec(path: str, ignore_case: bool = False) -> str:
    """Return a pathspec that matches `path` literally, without wildcard expansion."""
    return f":(literal,icase){path}" if ignore_case else f":(literal){path}"


def is_within_directory(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` or under it. An empty `directory` is the root."""
    return not directory or f"{path}/".startswith(f"{directory}/")


def make_chunk_source(path: Path) -> ChunkSource:
    """Return a function that reads the file at `path` in chunks on each call."""

    def iter_chunks() -> Iterator[bytes]:
        with open_regular_file(path, path.name) as stream:
            yield from iter_blocks(stream)

    return iter_chunks


def matches_blob_id(blob: Blob, iter_chunks: ChunkSource, byte_count: int | None = None) -> bool:
    """Return whether the bytes from `iter_chunks` hash to the object id of `blob`."""
    byte_count = sum(map(len, iter_chunks())) if byte_count is None else byte_count
    algorithm = "sha1" if len(blob.id) == 40 else "sha256"
    return _compute_digest(algorithm, iter_chunks, b"blob %d\0" % byte_count) == blob.id


def read_lfs_object_id(repository: Repository, blob: Blob) -> str | None:
    """Return the SHA-256 that `blob` points to, or None if it is not a Git LFS pointer."""
    if repository.get_blob_size(blob) > _MAX_LFS_POINTER_BYTES:
        return None
    return parse_lfs_pointer(repository.read_blob(blob))


def parse_lfs_pointer(content: bytes) -> str | None:
    pointer = _LFS_POINTER_PATTERN.match(content)
    return pointer[1].decode() if pointer else None


def get_lfs_path(git_directory: Path, content_id: str) -> Path:
    return git_directory / "lfs" / "objects" / content_id[:2] / content_id[2:4] / content_id


def compute_sha256(iter_chunks: ChunkSource) -> str:
    return _compute_digest("sha256", iter_chunks)


def compute_blob_sha256(repository: Repository, blob: Blob) -> str:
    """Return the SHA-256 of the content of `blob`, resolving a Git LFS pointer."""
    return read_lfs_object_id(repository, blob) or compute_sha256(
        lambda: [repository.read_blob(blob)]
    )


def matches_blob_content(
    repository: Repository, blob: Blob, iter_chunks: ChunkSource, byte_count: int | None = None
) -> bool:
    """Return whether `iter_chunks` matches `blob`, allowing for Git LFS and line endings.

    Git does not treat converted line endings as a change. The hash checks still fail, and report
    that cause.
    """

    def iter_lf_chunks() -> Iterator[bytes]:
        return (bytes(chunk).replace(b"\r\n", b"\n") for chunk in iter_chunks())

    def iter_crlf_chunks() -> Iterator[bytes]:
        return (chunk.replace(b"\n", b"\r\n") for chunk in iter_lf_chunks())

    if (
        matches_blob_id(blob, iter_chunks, byte_count)
        or matches_blob_id(blob, iter_lf_chunks)
        or matches_blob_id(blob, iter_crlf_chunks)
    ):
        return True
    content_id = read_lfs_object_id(repository, blob)
    return content_id is not None and compute_sha256(iter_chunks) == content_id


def _build_command(arguments: Sequence[str]) -> list[str]:
    settings = (argument for setting in _CONFIG_OVERRIDES for argument in ("-c", setting))
    return [_find_git_executable(), "--no-replace-objects", *settings, *arguments]


@contextmanager
def _convert_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GitError(f"git cannot be run: {error.strerror}.") from None


def _find_git_executable() -> str:
    """Return the absolute path of the git executable.

    Given only a command name, Windows would also search the working directory.
    """
    name = "git.exe" if os.name == "nt" else "git"
    for directory in filter(os.path.isabs, os.get_exec_path()):
        if executable := shutil.which(os.path.join(directory, name)):
            return executable
    raise GitError("git cannot be run: it is not installed, or not on the PATH.")


def _encode_paths(paths: Iterable[str]) -> bytes:
    """Encode `paths` as input for a command with `--stdin -z`."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def _compute_digest(algorithm: str, iter_chunks: ChunkSource, header: bytes = b"") -> str:
    digest = hashlib.new(algorithm, header, usedforsecurity=False)
    for chunk in iter_chunks():
        digest.update(chunk)
    return digest.hexdigest()
