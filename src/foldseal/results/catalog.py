"""The rule catalog: each rule's id and help text, in report order."""

from enum import StrEnum
from typing import Self


class Rule(StrEnum):
    """A rule, whose value is its id.

    Attributes
    ----------
    summary : str
        The condition that holds if the rule passes.
    rationale : str
        What the rule finds, and why that matters.
    remediation : str
        The default instructions for fixing a finding.
    """

    summary: str
    rationale: str
    remediation: str

    def __new__(
        cls, rule_id: str, summary: str = "", rationale: str = "", remediation: str = ""
    ) -> Self:
        rule = str.__new__(cls, rule_id)
        rule._value_ = rule_id
        rule.summary, rule.rationale, rule.remediation = summary, rationale, remediation
        return rule

    def __repr__(self) -> str:
        return repr(self.value)

    FILE_MISSING = (
        "file-missing",
        "Every required file exists",
        "A split cannot be verified if a required or pinned file is absent. A symbolic link that "
        "points outside the directory counts as missing unless its target has the registered "
        "hash, because the target is not frozen with the directory.",
        "Restore the file from version control or from the split's author. In a commit, "
        "check that it was added.",
    )
    FILE_UNREADABLE = (
        "file-unreadable",
        "Every table is fully readable",
        "A ragged row, an unclosed quote or a repeated column can lose rows or hide labels. This "
        "rule also finds a missing column, a totals row among the features, and a table that "
        "exceeds a limit.",
        "Fix the reported line. If the encoding is not UTF-8, pass --encoding.",
    )
    CONTRACT_INVALID = (
        "contract-invalid",
        "The contract is well formed",
        "The contract registers the tables' hashes. If it is malformed or repeats a key, two "
        "programs can parse different values from it.",
        "Restore project-contract-v1.json, or fix the reported field.",
    )
    HASH_MISMATCH = (
        "hash-mismatch",
        "Files match their registered hashes",
        "Results are comparable only if they use byte-identical files. This rule finds a file that "
        "differs from its registered or pinned hash, an edited evaluation record, and test labels "
        "other than the committed ones. Where possible, it names the cause: converted line "
        "endings, a BOM, a final newline, a Git LFS pointer or re-saving by a spreadsheet.",
        "Restore the registered file. If git converted its line endings, add `project-* -text` to "
        ".gitattributes, and run `git add --renormalize .` in the work tree that has the "
        "originals. Do not edit the hash to match the file.",
    )
    VALUE_INVALID = (
        "value-invalid",
        "Ids, dates and labels are valid",
        "An empty or malformed id, time, label or prediction is excluded from every comparison, "
        "so its row could leak undetected. This rule also finds a test label that is a different "
        "representation of a development class, and a label time before its prediction time.",
        "Ensure that each row has an id, a time, a label time that is not before it, and a valid "
        "label.",
    )
    HORIZON_VIOLATED = (
        "horizon-violated",
        "Label spans cover the horizon",
        "The purge relies on each row's label time, so an understated one lets a leaking row "
        "pass. This rule finds a label span shorter than min_label_days, which defaults to 20 "
        "days if the contract names a-share-drawdown-20d-v1, else 1. In `audit freeze`, it also "
        "finds a --horizon that is too short.",
        "Set each label date to the day on which the label became known. If the horizon is "
        "shorter, set min_label_days in the contract.",
    )
    DUPLICATE_KEY = (
        "duplicate-key",
        "No key repeats",
        "A repeated key is counted twice, and a key on two sides is both fitted on and scored. "
        "Ids that are equal after normalization count as the same key.",
        "Keep one row for each key. If you are freezing or checking rows that are distinct "
        "samples, pass the columns that identify them as --id.",
    )
    SPLIT_INVALID = (
        "split-invalid",
        "Splits are known and not empty",
        "A row in an unknown split is not checked, an empty split tests nothing, and test rows "
        "in the development file expose their labels.",
        "Assign each row to train, validation or test, and keep test rows out of development.",
    )
    MEMBER_MISMATCH = (
        "member-mismatch",
        "Tables agree with the manifest",
        "Only the manifest defines the split, so a table with different keys, row order, label "
        "times, groups or splits defines a second one. This rule also finds predictions for other "
        "keys and, in `audit check --sealed`, development labels that differ from the frozen "
        "ones.",
        "Regenerate the table from the manifest's rows, in the manifest's order.",
    )
    LABEL_EXPOSED = (
        "label-exposed",
        "No test label is exposed",
        "A readable test label can influence the model. This rule finds test labels in the "
        "manifest, the test keys, another table in the directory or a submission, or a commit, "
        "and keys whose order predicts the label. An unknown column of the manifest or the test "
        "keys may be the label under another name, so it counts unless it is empty or a saved row "
        "number.",
        "Remove the column. If it is a feature, allow it with --allow-column or the contract's "
        "allowed_columns.",
    )
    PURGE_VIOLATED = (
        "purge-violated",
        "No label overlaps a scored period",
        "A label that is known on or after the next side's first prediction time contains "
        "information about the scored period, so the score is optimistically biased. A fixed gap "
        "is not sufficient if a series has missing periods.",
        "Drop each earlier row whose label date is not strictly before the next side's first "
        "prediction date. `audit freeze` and `audit folds` do so.",
    )
    SCORE_OVERLAP = (
        "score-overlap",
        "No key is scored twice",
        "If a design scores each row once, a key that is scored in two folds has double weight in "
        "their average.",
        "Score each key in one fold. If the repetition is intended, run `audit check` with "
        "--repeated.",
    )
    POLICY_INVALID = (
        "policy-invalid",
        "The policy is valid for the data",
        "The policy defines the folds before any result is seen. It cannot do so if it is "
        "malformed, is bound to other data, differs from the contract's default or leaves a fold "
        "empty. The finding suggests a valid alternative.",
        "Fix the reported field, and pass the file with --policy.",
    )
    FOLDS_MISMATCH = (
        "folds-mismatch",
        "Stored folds match the rebuilt folds",
        "Later steps use the stored policy and fold files unmodified, so a file that differs "
        "from the one rebuilt from the data changes every result.",
        "Restore the file from version control, or move it elsewhere and run `audit folds`.",
    )
    ARTIFACT_CONFLICT = (
        "artifact-conflict",
        "No output conflicts with a stored one",
        "Outputs are write-once, because replacing one would detach results from the data that "
        "they were measured on. This rule finds an output that is already stored with different "
        "bytes, and a second test score of one split. The message contains "
        "status=artifact_conflict,path=NAME.",
        "For another design, use a policy with a new name. For other data, use a new directory.",
    )
    FROZEN_CHANGED = (
        "frozen-changed",
        "Frozen files are unchanged in git",
        "Changed labels and an updated contract are consistent with each other. Only git history "
        "or a pinned hash shows that a frozen file was changed or deleted after its first commit.",
        "Restore the file with `git restore`. Freeze new data in a new directory. To delete or "
        "replace a whole directory, list its contract in retired-artifacts.txt.",
    )
    TEST_REUSED = (
        "test-reused",
        "No test row is used twice",
        "A test row that was scored once has influenced later choices, and one whose label is in "
        "a development table can be fitted on. This rule compares timed directories that hold the "
        "same data. It finds keys in two scored test sets, and labels of an unscored test set in "
        "another directory's development table.",
        "Freeze later data with `audit freeze --extends`, which tests only on new times. To give "
        "up one of the directories, list its contract in retired-artifacts.txt.",
    )
    DESIGN_MISMATCH = (
        "design-mismatch",
        "The design respects time and groups",
        "A policy that ignores time order fits on future data, and one that samples individual "
        "rows from grouped data underestimates the error.",
        "Set the policy's construction to the suggested value.",
    )
    GROUP_OVERLAP = (
        "group-overlap",
        "No group is on both sides",
        "If a split must separate groups, a model fitted on a group's other rows is not tested on "
        "a new group. Group ids that are equal after normalization count as one group.",
        "Assign all rows of a group to one side. `audit freeze --group` does so.",
    )
    ROW_COPIED = (
        "row-copied",
        "No held-out row duplicates a fit row",
        "A held-out row with the same features as a fit row does not test the model, regardless "
        "of its id.",
        "Remove the duplicates, or keep each row and its duplicates on one side. `audit freeze` "
        "does so for exact duplicates in untimed data.",
    )
    GROUP_UNDECLARED = (
        "group-undeclared",
        "No undeclared entity with one label is on both sides",
        "If rows of one patient, lesion or speaker share a label and occur on both sides, a model "
        "can score well by recognizing the entity instead of learning the task.",
        "Declare the entity with --group or --group-pattern, and split by it. If the model will "
        "see the same entities again, also pass --groups shared.",
    )
    ROW_INTERPOLATED = (
        "row-interpolated",
        "No row is interpolated across sides",
        "Oversampling such as SMOTE before the split creates rows between real rows of both "
        "sides, so the held-out rows are not independent of the fit rows.",
        "Split first, and oversample only the fit side.",
    )
    LABEL_PROXY = (
        "label-proxy",
        "No feature determines the label",
        "A column that is derived from the label predicts it without error, but is unavailable "
        "when the label is unknown.",
        "Drop the column. If it is known before the label, allow it with --allow-column.",
    )
    SCORED_ON_FIT_ROWS = (
        "scored-on-fit-rows",
        "No held-out score is on fit rows",
        "A score on rows that the model was fitted on measures its memory. In a traced program, "
        "this rule finds overlapping sides, a fit on all rows, oversampling before the split, "
        "and duplicates far beyond chance.",
        "Split the rows first, and fit and oversample only on the fit side.",
    )
    TUNED_ON_TEST = (
        "tuned-on-test",
        "The final score's rows did not choose the model",
        "The best of several models on some rows scores better on them than on new rows. In a "
        "traced program, this rule finds early stopping, a search, or three or more settings of "
        "one model on rows that also give the final score.",
        "Choose the model on validation rows or folds, and then score it once on other rows.",
    )
    FOLDS_NOT_SEALED = (
        "folds-not-sealed",
        "Every score uses the sealed folds",
        "Scores are comparable, and free of the leaks that the plan excludes, only on the sealed "
        "folds. In a traced program, this rule finds a held-out score whose rows are not within "
        "the two sides of one sealed fold or split.",
        "Use the stored fold keys, or `plan.cv` or `plan.predict` from `foldseal.load`.",
    )
    FITTED_ON_HELD_OUT = (
        "fitted-on-held-out",
        "No feature is fitted on held-out rows",
        "Scaling, imputing, encoding or selecting features on all rows lets the held-out rows "
        "influence the model that they are meant to test.",
        "Fit each such step only on the fit rows, as a scikit-learn Pipeline does.",
    )
    LOOK_AHEAD = (
        "look-ahead",
        "No feature depends on future data",
        "A value that changes with later rows, or with a label that is not yet known, could not "
        "have been computed at its prediction time.",
        "Compute the column only from rows up to its time, and from labels that are known by then.",
    )
    LABEL_TIME_WRONG = (
        "label-time-wrong",
        "Labels are known at their label time",
        "Every purge relies on the label times. A label that depends on data after its label time "
        "lets a leaking row pass.",
        "Set each label time to the latest time that the label depends on.",
    )
