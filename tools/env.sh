# shellcheck shell=bash
# Sourced by the project's scripts. Creates the pinned conda-forge environment on first use and
# puts it on PATH. NFORGE_ENV_HOME moves it.

NFORGE_ROOT=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
NFORGE_ENV_HOME=${NFORGE_ENV_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/neutron-forge}

# Environments are named by their specification, so a changed pin gets a fresh one.
digest() { cat "$@" | sha256sum | cut -c1-12; }

# create_once DIR FUNCTION: an interrupted or concurrent run never leaves half an environment in use.
create_once() {
  [ -e "$1/.complete" ] && return
  mkdir -p "$NFORGE_ENV_HOME"
  (
    flock 9
    [ -e "$1/.complete" ] && exit
    echo "Setting up $1 (once)..."
    rm -rf "$1"
    "$2" "$1" || { echo "error: the set-up of $1 failed."; exit 1; }
    touch "$1/.complete"
  ) 9>"$1.lock" >&2
}

# create_conda DIR SPECIFICATION
create_conda() {
  local tool
  for tool in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
    command -v "$tool" >/dev/null || continue
    "$tool" env create --yes --prefix "$1" --file "$2" >"$1.log" 2>&1 || ! tail -n 40 "$1.log"
    return
  done
  echo "error: the build needs micromamba, mamba or conda on PATH (https://mamba.readthedocs.io)."
  return 1
}

# A second clone then builds from the first one's results.
create_toolchain() {
  create_conda "$1" "$NFORGE_ROOT/environment.yml" &&
    echo "build --disk_cache='$1/bazel-cache' --experimental_disk_cache_gc_max_size=10G" >"$1/bazelrc"
}

create_deploy_tools() { create_conda "$1" "$NFORGE_ROOT/tests/deploy/environment.yml"; }

# create_python DIR [REQUIREMENTS]
create_python() {
  "$CONDA_PREFIX/bin/python" -m venv "$1" &&
    "$1/bin/pip" install --quiet --no-compile --disable-pip-version-check -r "${2:-$NFORGE_ROOT/tests/requirements.txt}"
}

# The first pin of each package counts.
create_newest_python() {
  awk -F== '!seen[$1]++' "$NFORGE_ROOT"/tests/{python/newest-,}requirements.txt >"$1.txt" && create_python "$1" "$1.txt"
}

# Puts the Python packages that the tests and linters use on PATH.
use_python() {
  local venv
  venv=$NFORGE_ENV_HOME/python-$(digest "$NFORGE_ROOT/environment.yml" "$NFORGE_ROOT/tests/requirements.txt")
  create_once "$venv" create_python || return
  export PATH=$venv/bin:$PATH PYTHONPYCACHEPREFIX=$venv/bytecode
}

# The same, with the newest ExecuTorch.
use_newest_python() {
  local venv
  venv=$NFORGE_ENV_HOME/newest-$(digest "$NFORGE_ROOT/environment.yml" "$NFORGE_ROOT"/tests/{python/newest-,}requirements.txt)
  create_once "$venv" create_newest_python || return
  export PATH=$venv/bin:$PATH PYTHONPYCACHEPREFIX=$venv/bytecode
}

# Puts Prometheus, Kubernetes and the image tools on PATH, behind the compiler's environment.
use_deploy_tools() {
  local prefix
  prefix=$NFORGE_ENV_HOME/deploy-$(digest "$NFORGE_ROOT/tests/deploy/environment.yml")
  create_once "$prefix" create_deploy_tools || return
  export NFORGE_DEPLOY_TOOLS=$prefix PATH=${PATH/"$CONDA_PREFIX/bin:"/"$CONDA_PREFIX/bin:$prefix/bin:"}
}

toolchain=$NFORGE_ENV_HOME/toolchain-$(digest "$NFORGE_ROOT/environment.yml")
create_once "$toolchain" create_toolchain
export CONDA_PREFIX=$toolchain PATH=$toolchain/bin:$PATH
