- id: audit-verify
  name: audit verify
  description: Reject a commit that changes a frozen split or adds one that leaks.
  # Not `audit`, which on macOS may resolve to the system command.
  entry: foldseal verify --staged
  language: python
  stages: [pre-commit, pre-merge-commit, manual]
  minimum_pre_commit_version: "3.2.0"
  # pre-commit never passes deleted files, so the hook queries git for the staged changes.
  always_run: true
  pass_filenames: false
