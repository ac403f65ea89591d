# Fails a pull request that makes your agent worse. Copy it to .github/workflows/, and:
# - set the repository variable REGRAFT_SOURCE to where pip finds regraft: git+URL@COMMIT, or a path;
# - have `python3 evaluate.py FOLDER` print a result file for the agent in that folder.
name: Compare with the base branch

on: pull_request

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge that GitHub made, and its parents
          persist-credentials: false

      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - name: Install regraft
        env:
          REGRAFT_SOURCE: ${{ vars.REGRAFT_SOURCE }}
        run: |
          : "${REGRAFT_SOURCE:?set this repository variable to a git URL or a path of regraft}"
          python3 -m venv "$RUNNER_TEMP/regraft"
          "$RUNNER_TEMP/regraft/bin/pip" install --quiet "$REGRAFT_SOURCE"

      - name: Check out the base
        run: git worktree add --detach "$RUNNER_TEMP/base" HEAD^1

      # The base's evaluation scores both, so that a change to it cannot pass for a gain.
      - name: Score both
        run: |
          cd "$RUNNER_TEMP/base"
          python3 evaluate.py "$RUNNER_TEMP/base" > "$RUNNER_TEMP/baseline.csv"
          python3 evaluate.py "$GITHUB_WORKSPACE" > "$RUNNER_TEMP/candidate.csv"

      - name: Compare
        run: |
          cd "$RUNNER_TEMP"
          regraft/bin/regraft compare baseline.csv candidate.csv --cohorts --markdown \
            --fail-on worse --fail-on left-out >> "$GITHUB_STEP_SUMMARY"
