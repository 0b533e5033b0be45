# Gates every pull request on the flash, RAM and cycles of its models, and on their growth.
#
# Copy this to .github/workflows/, and fill in TINYKILN. Each tinykiln.toml in your repository names
# one model, with its boards and budgets, and all are checked. docs/gate.md explains the rest.
name: Model budget

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  # tinykiln is not on PyPI. Give a git URL with a commit, or the path of a copy in your repository:
  #   tinykiln @ git+https://YOUR-HOST/YOUR-PATH/tinykiln.git@COMMIT
  #   ./third_party/tinykiln
  # A model that is not yet int8 needs an extra, keras, onnx or litert: tinykiln[keras,onnx] @ git+...
  TINYKILN: ""
  # How much flash and RAM may each grow in one pull request.
  MAX_GROWTH: 2%

jobs:
  budget:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          # A pull request is checked out as a merge, whose first parent is the base branch.
          fetch-depth: 2
          persist-credentials: false

      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"

      - name: Install tinykiln and the compilers
        run: |
          python -m pip install "${TINYKILN:?Fill in TINYKILN at the top of this workflow}"
          tinykiln setup --for build

      # The same compiler measures both sides, so all growth is the pull request's own.
      - name: Measure the base branch
        if: github.event_name == 'pull_request'
        run: |
          git worktree add --detach "$RUNNER_TEMP/base" HEAD^1
          cd "$RUNNER_TEMP/base"
          git ls-files -z ':(glob)**/tinykiln.toml' | while read -r -d '' project; do
            folder=$(dirname "$project")
            # A base that is over budget is still a baseline. A model that is new has none.
            tinykiln check --project "./$project" --save "$RUNNER_TEMP/baselines/$folder/base.json" ||
              echo "::warning::The base of $project does not pass."
          done

      - name: Check the budget
        run: |
          mapfile -d '' projects < <(git ls-files -z ':(glob)**/tinykiln.toml')
          : "${projects[0]:?The repository has no tinykiln.toml}"
          status=0
          for project in "${projects[@]}"; do
            folder=$(dirname "$project")
            base="$RUNNER_TEMP/baselines/$folder/base.json"
            reports="$RUNNER_TEMP/budget/$folder"
            growth=()
            if [ -f "$base" ]; then
              growth=(--baseline "$base" --max-growth "$MAX_GROWTH")
            fi
            tinykiln check --project "./$project" "${growth[@]}" --markdown "$reports/report.md" \
              --html "$reports/report.html" --junit "$reports/junit.xml" \
              --save "$reports/report.json" || status=$?
            if [ -f "$reports/report.md" ]; then
              { cat "$reports/report.md"; echo; } >> "$GITHUB_STEP_SUMMARY"
            fi
          done
          exit "$status"

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: model-budget
          path: ${{ runner.temp }}/budget
