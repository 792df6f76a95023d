# Include this from .gitlab-ci.yml, name your runners in the matrix, add a pipeline schedule, and
# set the CI/CD variable FLOPWATT_SOURCE to what pip should install, such as:
# flopwatt[torch] @ git+https://HOST/flopwatt.git@COMMIT
# Set FLOPWATT_STORE to a bucket, as in s3://BUCKET/benchmarks, with its keys as protected variables.
# To keep failed nights too, and see where each case changed, set FLOPWATT_HISTORY to a second store.

.flopwatt:
  before_script:
    - |
      environment="$(mktemp -d)"
      trap 'rm -rf "$environment"' EXIT
      python3 -m venv "$environment"
      # Not --system-site-packages, which misses the packages of a python3 that is itself a venv.
      python3 - "$("$environment/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')" <<'END'
      import pathlib, sys
      folders = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
      lines = [f"import site; site.addsitedir({folder!a})\n" for folder in folders]
      pathlib.Path(sys.argv[1], "inherited.pth").write_text("".join(lines))
      END
      "$environment/bin/pip" install "${FLOPWATT_SOURCE:?set this CI/CD variable}"
      export PATH="$environment/bin:$PATH"
  artifacts:
    when: always
    paths: [flopwatt-out/]
    reports:
      junit: flopwatt-out/junit.xml

flopwatt-nightly:
  extends: .flopwatt
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
    - if: $CI_PIPELINE_SOURCE == "web" && $NEW_BASELINE == "true"
  parallel:
    matrix:
      # HARDWARE is a tag of runners that are all of one make-up.
      - { HARDWARE: epyc, DEVICE: cpu }
      - { HARDWARE: h100, DEVICE: cuda }
  tags: [$HARDWARE]
  resource_group: flopwatt-$HARDWARE
  timeout: 4h
  variables:
    WHAT: quick
    ROUNDS: "7"
  script:
    # Later baselines reach back no further than a run tagged baseline=start.
    - |
      : "${FLOPWATT_STORE:?set this CI/CD variable}"
      mkdir -p flopwatt-out
      set -- --tag "project=$CI_PROJECT_PATH" --tag "branch=$CI_COMMIT_REF_NAME"
      if [ "${NEW_BASELINE:-}" = true ]; then set -- "$@" --tag baseline=start; fi
      measured=0
      flopwatt run "$WHAT" --device "$DEVICE" --rounds "$ROUNDS" "$@" -o flopwatt-out/run.json || measured=$?
    # Before anything can end the job. A fault here must not keep the night from being judged.
    - |
      if [ -n "${FLOPWATT_HISTORY:-}" ]; then
        flopwatt publish flopwatt-out/run.json "$FLOPWATT_HISTORY" &&
          flopwatt diff "$FLOPWATT_HISTORY" --history \
            --base-tag "project=$CI_PROJECT_PATH" --base-tag "branch=$CI_COMMIT_REF_NAME" ||
          echo "There is no history tonight: the lines above say why."
      fi
      if [ "$measured" != 0 ]; then exit "$measured"; fi
    - |
      status=0
      if [ "${NEW_BASELINE:-}" = true ]; then
        echo "Nothing was compared: this run starts the baseline."
      else
        flopwatt diff "$FLOPWATT_STORE" flopwatt-out/run.json --junit flopwatt-out/junit.xml \
          --base-tag "project=$CI_PROJECT_PATH" --base-tag "branch=$CI_COMMIT_REF_NAME" || status=$?
      fi
      if [ "$status" = 2 ]; then
        echo "There is no baseline to compare with. To start one, run a pipeline with NEW_BASELINE=true."
      fi
      if [ "$status" != 0 ]; then exit "$status"; fi
    # Not reached after a failure, so a run that failed never becomes a baseline.
    - |
      flopwatt publish flopwatt-out/run.json "$FLOPWATT_STORE"

flopwatt-gate:
  extends: .flopwatt
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  image: python:3.12
  interruptible: true
  timeout: 30m
  variables:
    # The base commit may lie any way back.
    GIT_DEPTH: "0"
    WHAT: bench.py
    BUDGET: "300"
  script:
    # A merged-results pipeline has the target's commit; any other, the commit that it branched from.
    - |
      mkdir -p flopwatt-out
      base="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
      flopwatt ab "$WHAT" --base-ref "$base" --budget "$BUDGET" -o flopwatt-out \
        --junit flopwatt-out/junit.xml
