"""The names of the environment variables that `register` prints and the commands read."""

import re

from foldseal.artifacts import layout

DIRECTORY = "BOOK_PROJECT_ARTIFACT_DIR"
CONTRACT = "FOLDSEAL_CONTRACT_SHA256"
RUNNER_PREFIX = "BOOK_PROJECT_FOLD_"
# Each pair is for a plan's policy file and its fold file.
PLAN_PATHS = ("BOOK_PROJECT_FOLD_POLICY", "BOOK_PROJECT_FOLD_ARTIFACT")
STANDARD_FILES = layout.get_plan_files(layout.COURSE_PLAN)
PLAN_HASHES = ("BOOK_PROJECT_FOLD_POLICY_SHA256", "BOOK_PROJECT_FOLD_SHA256")
PLAN_HASH_PATTERN = re.compile(r"FOLDSEAL_PLAN_(\w+)_(?:POLICY|FOLD)_SHA256")


def get_plan_hash_variables(slug: str) -> tuple[str, str]:
    """Return the variable names for the policy hash and the fold hash of the plan `slug`."""
    return f"FOLDSEAL_PLAN_{slug}_POLICY_SHA256", f"FOLDSEAL_PLAN_{slug}_FOLD_SHA256"
