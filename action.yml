name: Foldseal
description: Prove that every evaluation split in the repository is frozen and free of leaks.

# Pins default to `unpinned`, so that an unset variable, which expands to "", is an error.
inputs:
  path:
    description: The directory to search for artifact directories.
    default: "."
  against:
    description: The revision to compare with. Defaults to the pull request's base, or the commit before the push.
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
  contract-sha256:
    description: The expected SHA-256 of the contract.
    default: unpinned
  policy-sha256:
    description: The expected SHA-256 of the policy.
    default: unpinned
  fold-sha256:
    description: The expected SHA-256 of the fold file.
    default: unpinned
  rebuild:
    description: Set to true to allow a pinned file to be absent.
    default: "false"
  format:
    description: The report's format.
    default: github
  output:
    description: A file to write the report to instead of the log.
    default: ""

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.15"
        # Do not change the Python of later steps. This one then needs LD_LIBRARY_PATH for libpython.
        update-environment: false
    - name: Install Foldseal
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        "$PYTHON" -P -m pip install --quiet --upgrade --target "$RUNNER_TEMP/foldseal" "$GITHUB_ACTION_PATH"
    - name: audit verify
      shell: bash
      # Pass inputs as environment variables, so that the shell does not evaluate them.
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        SEARCH_PATH: ${{ inputs.path }}
        AGAINST: ${{ inputs.against }}
        DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
        CONTRACT: ${{ inputs.contract-sha256 }}
        POLICY: ${{ inputs.policy-sha256 }}
        FOLD: ${{ inputs.fold-sha256 }}
        REBUILD: ${{ inputs.rebuild }}
        FORMAT: ${{ inputs.format }}
        OUTPUT: ${{ inputs.output }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        # In a container another user owns the workspace. Mark it safe, as actions/checkout does.
        count=${GIT_CONFIG_COUNT:-0}
        export "GIT_CONFIG_KEY_$count=safe.directory" "GIT_CONFIG_VALUE_$count=$GITHUB_WORKSPACE"
        export GIT_CONFIG_COUNT=$((count + 1))
        options=("--format=$FORMAT")
        # On a branch's first push, the previous revision is all zeros.
        if [[ ! $AGAINST =~ ^0*$ ]]; then
          options+=("--against=$AGAINST")
        elif [[ -n $AGAINST ]] && git merge-base "origin/$DEFAULT_BRANCH" HEAD &>/dev/null; then
          options+=("--against=origin/$DEFAULT_BRANCH")
        fi
        [[ $CONTRACT == unpinned ]] || options+=("--contract-sha256=$CONTRACT")
        [[ $POLICY == unpinned ]] || options+=("--policy-sha256=$POLICY")
        [[ $FOLD == unpinned ]] || options+=("--fold-sha256=$FOLD")
        [[ $REBUILD != true ]] || options+=(--rebuild)
        [[ -z $OUTPUT ]] || options+=("--output=$OUTPUT")
        # -P prevents modules in the audited repository from shadowing Foldseal's.
        PYTHONPATH="$RUNNER_TEMP/foldseal" "$PYTHON" -P -m foldseal verify "${options[@]}" -- "$SEARCH_PATH"
