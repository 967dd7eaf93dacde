"""Resolution of a finding's file path, for display and for code hosts."""

import os
import posixpath
from pathlib import Path

from foldseal.artifacts import layout
from foldseal.git.repository import Repository
from foldseal.results.catalog import Rule
from foldseal.results.result import Audit, Finding


def format_location(audit: Audit, finding: Finding) -> str:
    """Return the location of `finding` as `path`, `path:line` or `path:cell N:line`."""
    parts = get_finding_path(audit, finding), finding.cell and f"cell {finding.cell}", finding.line
    return ":".join(str(part) for part in parts if part)


def get_repository_relative_path(audit: Audit, finding: Finding) -> str:
    """Return the path of `finding` relative to the root of its repository.

    Outside a repository, the path is relative to the working directory.
    """
    path = Path(get_finding_path(audit, finding))
    if finding.file is None and not path.is_file():
        # A code host can attach a finding only to a file.
        path /= layout.CONTRACT
    path = Path(os.path.realpath(path.parent), path.name)
    repository = Repository.from_path(path.parent)
    root = repository.root if repository else Path.cwd()
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def get_finding_path(audit: Audit, finding: Finding) -> str:
    """Return the path of `finding`, resolving artifacts and exposed tables against `audit.path`."""
    if finding.file is None or finding.file == audit.path:
        return audit.path
    path_in_directory = posixpath.join(audit.path, finding.file)
    is_exposed_table = finding.rule is Rule.LABEL_EXPOSED and os.path.lexists(path_in_directory)
    if layout.is_artifact(finding.file) or is_exposed_table:
        return path_in_directory
    return finding.file
