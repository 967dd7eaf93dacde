"""The names of the files in an artifact directory."""

import re
from collections.abc import Iterable

CONTRACT = "project-contract-v1.json"
MANIFEST = "project-manifest-v1.csv"
DEVELOPMENT = "project-development-v1.csv"
TEST_KEYS = "project-test-keys-v1.csv"
EVALUATION = "final-evaluation-v1.json"
GIT_ATTRIBUTES = ".gitattributes"
RETIRED = "retired-artifacts.txt"
STAGING_SUFFIX = ".foldseal-staging"

# Each table's entry in the contract's `artifact_hashes`.
TABLES = {MANIFEST: "manifest_sha256", DEVELOPMENT: "development_sha256", TEST_KEYS: "test_sha256"}

# Format 1 has one plan, with fixed file names. The space makes this an invalid policy name.
COURSE_PLAN = "forward folds"
DEFAULT_PLAN = "default"
PLAN_NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"

_COURSE_PLAN_FILES = ("forward-fold-policy-v1.json", "forward-folds-v1.json")
_PLAN_FILE_PATTERN = re.compile(rf"({PLAN_NAME_PATTERN})-(?:policy|folds)-v2\.json")


def get_plan_files(plan_name: str) -> tuple[str, str]:
    """Return the names of the policy file and the fold file of `plan_name`."""
    if plan_name == COURSE_PLAN:
        return _COURSE_PLAN_FILES
    return f"{plan_name}-policy-v2.json", f"{plan_name}-folds-v2.json"


def parse_plan_name(file_name: str) -> str | None:
    """Return the plan that `file_name` belongs to, or None if it is not a plan file."""
    if file_name in _COURSE_PLAN_FILES:
        return COURSE_PLAN
    match = _PLAN_FILE_PATTERN.fullmatch(file_name)
    return match[1] if match else None


def to_plan_slug(plan_name: str) -> str:
    """Return `plan_name` as it appears in environment variable names."""
    return re.sub(r"\W", "_", plan_name).upper()


def is_artifact(file_name: str) -> bool:
    return file_name in (CONTRACT, EVALUATION, *TABLES) or parse_plan_name(file_name) is not None


def has_only_policies(file_names: Iterable[str]) -> bool:
    return all(
        (plan := parse_plan_name(name)) and name == get_plan_files(plan)[0] for name in file_names
    )
