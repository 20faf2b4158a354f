name: Regressions

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: regressions-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # The baseline may be any number of commits back.
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          cache: pip
      - name: Install
        run: python -m pip install ".[bench]"
      - name: Compare with the last commit that touched benchmarks/BASELINE
        run: nbperc regressions --out "$RUNNER_TEMP/table.md"
      - name: Add the table to the job summary
        if: ${{ !cancelled() }}
        run: |
          if [ -f "$RUNNER_TEMP/table.md" ]; then
            cat "$RUNNER_TEMP/table.md"
          else
            echo "The commits could not be compared. The job's log says why."
          fi >> "$GITHUB_STEP_SUMMARY"
      - name: Upload asv's results and logs
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: regressions
          path: .asv/regressions
          include-hidden-files: true
          if-no-files-found: ignore
