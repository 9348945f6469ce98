name: Weekly

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:
    inputs:
      seed:
        description: The seed of a run to repeat. Leave it empty for a random one.

permissions:
  contents: read

jobs:
  properties:
    name: Property tests on a random seed
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/rust
      - name: Run the library's tests
        env:
          SEED: ${{ inputs.seed }}
          PROPTEST_CASES: 2000
        run: |
          export WEIR_TEST_SEED=${SEED:-$SRANDOM}
          echo "WEIR_TEST_SEED=$WEIR_TEST_SEED PROPTEST_CASES=$PROPTEST_CASES" | tee -a "$GITHUB_STEP_SUMMARY"
          scripts/test --lib

  sizes:
    name: The largest imports and rule files
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/rust
      - run: scripts/test --release --test service admin::sizes -- --ignored --test-threads 1

  advisories:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: EmbarkStudios/cargo-deny-action@v2
        with: { command: check advisories }
