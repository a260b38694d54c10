name: Benchmarks
on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:
  pull_request:
    types: [labeled]
# This runs a pull request's code, so it must never have a write token. report.yml does the writing.
permissions:
  contents: read
jobs:
  gate:
    if: github.event_name != 'pull_request' || github.event.label.name == 'run-benchmarks'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./
        with:
          config: .github/benchmarks.toml
          minio: true
