# Copy to .github/workflows/, and set the repository variable FLOPWATT_SOURCE to what pip should
# install, such as: flopwatt[torch] @ git+https://HOST/flopwatt.git@COMMIT
name: Benchmark gate

on: pull_request

permissions:
  contents: read

concurrency:
  group: flopwatt-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    # Named, so that it runs with -e and pipefail.
    shell: bash

jobs:
  gate:
    # This job runs the pull request's code. On a self-hosted runner, keep forks out.
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      FLOPWATT_SOURCE: ${{ vars.FLOPWATT_SOURCE }}
      WHAT: bench.py
      BUDGET: 300
    steps:
      # The pull request merged into its target, and that commit's parents.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          persist-credentials: false

      - name: Install
        run: |
          python3 -m venv --clear "$RUNNER_TEMP/flopwatt"
          # Not --system-site-packages, which misses the packages of a python3 that is itself a venv.
          python3 - "$("$RUNNER_TEMP/flopwatt/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')" <<'END'
          import pathlib, sys
          folders = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
          lines = [f"import site; site.addsitedir({folder!a})\n" for folder in folders]
          pathlib.Path(sys.argv[1], "inherited.pth").write_text("".join(lines))
          END
          "$RUNNER_TEMP/flopwatt/bin/pip" install "${FLOPWATT_SOURCE:?set this repository variable}"
          echo "$RUNNER_TEMP/flopwatt/bin" >> "$GITHUB_PATH"

      # The first parent is the target branch, so the sides differ by the pull request alone.
      - name: Compare
        run: |
          mkdir -p flopwatt-out
          flopwatt ab "$WHAT" --base-ref 'HEAD^1' --budget "$BUDGET" -o flopwatt-out \
            --format markdown --junit flopwatt-out/junit.xml >> "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: flopwatt-gate-${{ github.run_attempt }}
          path: flopwatt-out/
