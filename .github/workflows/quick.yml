name: Benchmark machinery
on: pull_request
permissions:
  contents: read
jobs:
  quick:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./
        with:
          command: quick
          config: .github/benchmarks.toml
          minio: true
