name: Benchmark report
on:
  workflow_run:
    workflows: [Benchmarks]
    types: [completed]
permissions:
  actions: read
  contents: write
  pages: write
  pull-requests: write
jobs:
  report:
    if: github.event.workflow_run.conclusion != 'skipped'
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      # With no `ref`, this is the default branch. Never check out the pull request here.
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./
        with:
          command: report
