# Copy to .github/workflows/, name your runners in the matrix, and set the repository variable
# FLOPWATT_SOURCE to what pip should install, such as: flopwatt[torch] @ git+https://HOST/flopwatt.git@COMMIT
# Set the variable FLOPWATT_STORE to a bucket, as in s3://BUCKET/benchmarks, with its keys as secrets.
# To keep failed nights too, and see where each case changed, set FLOPWATT_HISTORY to a second store.
name: Nightly benchmarks

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      new_baseline:
        description: Start the baseline afresh from this run, without comparing
        type: boolean
        default: false

permissions:
  contents: read

defaults:
  run:
    # Named, so that it runs with -e and pipefail.
    shell: bash

jobs:
  nightly:
    strategy:
      fail-fast: false
      matrix:
        include:
          # `hardware` is a label of runners that are all of one make-up.
          - { hardware: epyc, device: cpu }
          - { hardware: h100, device: cuda }
    runs-on: [self-hosted, "${{ matrix.hardware }}"]
    concurrency: flopwatt-${{ matrix.hardware }}
    timeout-minutes: 240
    env:
      FLOPWATT_SOURCE: ${{ vars.FLOPWATT_SOURCE }}
      WHAT: quick
      ROUNDS: 7
      DEVICE: ${{ matrix.device }}
      FLOPWATT_STORE: ${{ vars.FLOPWATT_STORE }}
      FLOPWATT_HISTORY: ${{ vars.FLOPWATT_HISTORY }}
      NEW_BASELINE: ${{ inputs.new_baseline }}
    steps:
      - uses: actions/checkout@v5
        with:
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

      # Later baselines reach back no further than a run tagged baseline=start.
      - name: Measure
        run: |
          : "${FLOPWATT_STORE:?set this repository variable}"
          mkdir -p flopwatt-out
          tags=(--tag "project=$GITHUB_REPOSITORY" --tag "branch=$GITHUB_REF_NAME")
          if [ "$NEW_BASELINE" = true ]; then tags+=(--tag baseline=start); fi
          flopwatt run "$WHAT" --device "$DEVICE" --rounds "$ROUNDS" "${tags[@]}" \
            -o flopwatt-out/run.json

      # Only the steps that publish have the keys. A run that fails stops here, so is no baseline.
      - name: Compare and publish
        env:
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          AWS_REGION: ${{ vars.AWS_REGION || 'us-east-1' }}
        run: |
          status=0
          if [ "$NEW_BASELINE" = true ]; then
            echo "Nothing was compared: this run starts the baseline." | tee -a "$GITHUB_STEP_SUMMARY"
          else
            flopwatt diff "$FLOPWATT_STORE" flopwatt-out/run.json \
              --base-tag "project=$GITHUB_REPOSITORY" --base-tag "branch=$GITHUB_REF_NAME" \
              --format markdown --junit flopwatt-out/junit.xml >> "$GITHUB_STEP_SUMMARY" || status=$?
          fi
          if [ "$status" = 2 ]; then
            echo "There is no baseline to compare with: the log says why. To start one, run this" \
              "workflow by hand with new_baseline." | tee -a "$GITHUB_STEP_SUMMARY"
          fi
          if [ "$status" != 0 ]; then exit "$status"; fi
          flopwatt publish flopwatt-out/run.json "$FLOPWATT_STORE"

      - name: History
        if: ${{ !cancelled() && env.FLOPWATT_HISTORY != '' }}
        env:
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          AWS_REGION: ${{ vars.AWS_REGION || 'us-east-1' }}
        run: |
          flopwatt publish flopwatt-out/run.json "$FLOPWATT_HISTORY"
          flopwatt diff "$FLOPWATT_HISTORY" --history --format markdown \
            --base-tag "project=$GITHUB_REPOSITORY" --base-tag "branch=$GITHUB_REF_NAME" \
            >> "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: flopwatt-${{ matrix.hardware }}-${{ github.run_attempt }}
          path: |
            flopwatt-out/run.json
            flopwatt-out/junit.xml
