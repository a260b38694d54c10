# shellcheck shell=bash
# Sourced by the gate's scripts: finds chunkbench, and judges a result.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

say() { printf '%s\n' "$*" >&2; }

chunkbench=${CHUNKBENCH:-$root/target/release/chunkbench}
[ -n "${CHUNKBENCH:-}" ] || [ -x "$chunkbench" ] || chunkbench=$(command -v chunkbench) || {
  say "error: there is no chunkbench in target/release or on PATH"
  say "  build it with scripts/run --version"
  exit 2
}

has_results() { [ -d "$1" ] && [ -n "$(find "$1" -maxdepth 1 -name '*.json' -print -quit)" ]; }

# Prints the verdict on RESULT as Markdown, and exits as `chunkbench compare` does. The base is the
# one that the run names, or else the last result in the folder HISTORY.
judge() {
  local result=$1 history=$2 threshold=$3
  if grep -q '"baseline": *"[^"]' "$result"; then
    "$chunkbench" compare --format markdown --threshold "$threshold" -- "$result"
  elif has_results "$history"; then
    "$chunkbench" compare --format markdown --threshold "$threshold" -- "$history" "$result"
  elif [ -n "$history" ]; then
    "$chunkbench" report --format markdown -- "$result" &&
      printf '\n%s\n' "Nothing was gated: the history has no earlier result, and the config has no base."
  else
    say "error: there is nothing to compare with"
    say "  add a line such as base = \"python=old\" to the config, or give --history"
    return 2
  fi
}
