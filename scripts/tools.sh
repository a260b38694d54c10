# shellcheck shell=bash
# Sourced by the other scripts: finds each tool on PATH, or installs it into the ignored .tools/.

root=$(cd -P "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${CHUNKBENCH_TOOLS:-$root/.tools}
# Python comes from PATH or from conda-forge, like every other tool.
export UV_PYTHON_DOWNLOADS=never

say() { printf '%s\n' "$*" >&2; }

# Succeeds if the first version number that a command prints is at least $1.
has_version() {
  local least=$1 found
  shift
  found=$("$@" 2>/dev/null | grep -oE '[0-9]+\.[0-9]+' | head -n 1) || return 1
  [ -n "$found" ] && [ "$(printf '%s\n' "$least" "$found" | sort -t. -k1,1n -k2,2n | head -n 1)" = "$least" ]
}

# Installs one group of scripts/conda-packages.txt into $tools/GROUP, unless it is there already.
install_group() {
  local prefix=$tools/$1 wanted installer
  wanted=$(awk -v group="$1" '$1 == group { print $2 }' "$root/scripts/conda-packages.txt" | xargs)
  [ "$(cat "$prefix/.installed" 2>/dev/null)" = "$wanted" ] && return
  installer=$(command -v micromamba || command -v mamba || command -v conda) || {
    say "error: these are missing, and there is no micromamba, mamba or conda to install them with: $wanted"
    say "  install micromamba (https://mamba.readthedocs.io), or put those tools on PATH"
    return 2
  }
  say "installing $wanted into $prefix"
  rm -rf "$prefix"
  # shellcheck disable=SC2086 # One word for each package.
  "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge $wanted >&2 || return 2
  printf '%s\n' "$wanted" >"$prefix/.installed"
}

# Puts a program on PATH, from its group if it is not there yet.
need() {
  command -v "$1" >/dev/null && return
  install_group "$2" && PATH=$PATH:$tools/$2/bin
}

need_compilers() {
  command -v cc >/dev/null || {
    say "error: there is no C compiler"
    say "  install one: apt-get install build-essential, or xcode-select --install"
    return 2
  }
  if ! has_version 3.26 cmake --version || ! command -v make >/dev/null; then
    install_group build || return
    PATH=$tools/build/bin:$PATH
  fi
  if ! has_version 1.91 cargo --version; then
    install_group wasm || return
    PATH=$tools/wasm/bin:$PATH
  fi
}

need_node() {
  has_version 20.0 node --version && command -v npm >/dev/null && return
  install_group node && PATH=$tools/node/bin:$PATH
}

# Every cargo command takes these, since another profile would build the C libraries again.
cargo_flags=(--release --workspace --locked)

# Builds target/release/chunkbench. Cargo's progress is shown only if there is likely to be some.
build() {
  local binary=target/release/chunkbench verbosity=--quiet
  cd "$root" || return
  export CARGO_TARGET_DIR=$root/target
  [ -x $binary ] || say "building chunkbench and its C libraries: the first time takes about ten minutes on two cores"
  if [ ! -x $binary ] || [ -n "$(find Cargo.* cli dataset kernel model python report storage -type f \( -name '*.rs' -o -name '*.py' -o -name 'Cargo.*' \) -newer $binary)" ]; then
    verbosity=
  fi
  cargo build "${cargo_flags[@]}" $verbosity >&2 || return 2
}

# Installs tests/NAME.txt into the virtual environment $tools/FOLDER, unless it is there already.
# The third argument is the group of scripts/conda-packages.txt that gives the version of Python.
need_python() {
  local requirements=$root/tests/$1.txt prefix=$tools/$2 group=${3:-python} version wanted python
  version=$(awk -v group="$group" '$1 == group && sub(/^python=/, "", $2) { print $2 }' "$root/scripts/conda-packages.txt")
  wanted=$(echo "# Python $version" && cat "$requirements")
  [ -x "$prefix/bin/python" ] && [ "$(cat "$prefix/.installed" 2>/dev/null)" = "$wanted" ] && return
  need uv test
  python=$(uv python find --no-project --system "$version" 2>/dev/null) || {
    install_group "$group"
    python=$tools/$group/bin/python
  }
  say "installing tests/$1.txt into $prefix"
  # Made anew, so that neither another Python nor a package that is no longer wanted stays behind.
  uv venv --quiet --clear --python "$python" "$prefix"
  uv pip install --quiet --compile-bytecode --python "$prefix/bin/python" --requirement "$requirements"
  printf '%s\n' "$wanted" >"$prefix/.installed"
}
