name: chunkbench
description: Catch slower array reads with one config file, and keep a history page

inputs:
  command:
    description: >-
      `gate` runs the config and compares it with its base. `quick` only checks that it runs.
      `report`, in a workflow_run job, comments on the pull request or publishes the history.
    default: gate
  config:
    description: The config file
    default: chunkbench.toml
  threshold:
    description: A figure that is over this many times the base's is a regression
    default: "1.10"
  minio:
    description: Whether to start MinIO, which serves the store s3://bench
    default: "false"
  history-branch:
    description: The branch that holds benchmarks/results and the history page
    default: gh-pages
  label:
    description: The label that `report` removes from the pull request
    default: run-benchmarks
  artifact:
    description: The name of the artifact that carries the result from `gate` to `report`
    default: chunkbench

# No expression is written into a script: every value reaches the shell as a variable.
runs:
  using: composite
  steps:
    - id: sources
      shell: bash
      env:
        COMMAND: ${{ inputs.command }}
      run: |
        case $COMMAND in gate | quick | report) ;; *) echo "error: command must be gate, quick or report" >&2; exit 2 ;; esac
        cd "$GITHUB_ACTION_PATH" || exit
        hash=$(find Cargo.toml Cargo.lock cli dataset kernel model python report storage viewer scripts -type f -print0 | sort -z | xargs -0 sha256sum | sha256sum)
        echo "key=chunkbench-$RUNNER_OS-$RUNNER_ARCH-${ImageOS:-}-${hash%% *}" >>"$GITHUB_OUTPUT"
        echo "binary=$PWD/target/release/chunkbench" >>"$GITHUB_OUTPUT"

    # The scripts install a missing compiler, or MinIO, from conda-forge. Newer runners have no conda.
    - uses: mamba-org/setup-micromamba@v3
      with:
        init-shell: none
        generate-run-shell: false

    # Saved at once, and not when the job ends, so that a gate that fails keeps its build.
    - id: cache
      uses: actions/cache/restore@v6
      with:
        key: ${{ steps.sources.outputs.key }}
        path: ${{ steps.sources.outputs.binary }}
    - if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: |
        "$GITHUB_ACTION_PATH/scripts/run" --version
    - if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v6
      with:
        key: ${{ steps.sources.outputs.key }}
        path: ${{ steps.sources.outputs.binary }}

    # The branch is missing until the first result is published.
    - if: inputs.command != 'quick'
      uses: actions/checkout@v7
      continue-on-error: true
      with:
        ref: ${{ inputs.history-branch }}
        path: .chunkbench-history
        sparse-checkout: benchmarks/results
        persist-credentials: false

    - if: inputs.command != 'report'
      uses: astral-sh/setup-uv@v10.0.1
    - if: inputs.command != 'report'
      shell: bash
      env:
        COMMAND: ${{ inputs.command }}
        CONFIG: ${{ inputs.config }}
        MINIO: ${{ inputs.minio }}
        THRESHOLD: ${{ inputs.threshold }}
      run: |
        gate=("$GITHUB_ACTION_PATH/scripts/gate" --threshold "$THRESHOLD" --history .chunkbench-history/benchmarks/results)
        if [ "$COMMAND" = quick ]; then gate+=(--quick); fi
        if [ "$MINIO" = true ]; then gate=("$GITHUB_ACTION_PATH/scripts/minio" "${gate[@]}"); fi
        "${gate[@]}" "$CONFIG" "$RUNNER_TEMP/chunkbench"
    - if: ${{ !cancelled() && inputs.command == 'gate' }}
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/chunkbench
        overwrite: true

    # A run that broke early left no artifact, and its label must still go.
    - if: inputs.command == 'report'
      uses: actions/download-artifact@v8
      continue-on-error: true
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/chunkbench
        run-id: ${{ github.event.workflow_run.id }}
        github-token: ${{ github.token }}
    - if: inputs.command == 'report' && github.event.workflow_run.event == 'pull_request'
      shell: bash
      env:
        GH_TOKEN: ${{ github.token }}
        GATE_HISTORY: .chunkbench-history/benchmarks/results
        GATE_LABEL: ${{ inputs.label }}
        GATE_RUN_URL: ${{ github.event.workflow_run.html_url }}
        GATE_THRESHOLD: ${{ inputs.threshold }}
        HEAD: ${{ github.event.workflow_run.head_repository.owner.login }}:${{ github.event.workflow_run.head_branch }}
      run: |
        "$GITHUB_ACTION_PATH/scripts/gate-comment" "$RUNNER_TEMP/chunkbench/result.json" "$GITHUB_REPOSITORY" "$HEAD"
    # Only events that no pull request can cause, since a fork may name its branch as the default one is named.
    - if: >-
        inputs.command == 'report'
        && contains(fromJSON('["schedule", "workflow_dispatch", "push"]'), github.event.workflow_run.event)
        && github.event.workflow_run.head_branch == github.event.repository.default_branch
      shell: bash
      env:
        GH_TOKEN: ${{ github.token }}
        BRANCH: ${{ inputs.history-branch }}
      run: |
        gh auth setup-git
        "$GITHUB_ACTION_PATH/scripts/gate-publish" "$RUNNER_TEMP/chunkbench/result.json" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$BRANCH"
        # A push with the job's token need not start a build of the site.
        gh api --silent --method POST "repos/$GITHUB_REPOSITORY/pages/builds" || echo "GitHub Pages is not set up for $BRANCH"
