# shellcheck shell=bash
# Functions that install what the tests and the benchmark need. Source this from the repository's root.
# Each returns non-zero, and says why, if it cannot.

target=${CARGO_TARGET_DIR:-$PWD/target}
tools=$target/tools

install_debian_packages() {
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  if ! command -v apt-get >/dev/null; then
    echo "Cannot install $*: this system has no apt-get." >&2
    return 1
  fi
  echo "Installing $*" >&2
  "${sudo[@]}" apt-get update -qq >&2 &&
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >&2
}

# need_program PROGRAM DEBIAN_PACKAGE...
need_program() {
  command -v "$1" >/dev/null || install_debian_packages "${@:2}"
}

# need_python_packages NAME REQUIREMENTS_FILE: a virtual environment in $tools/NAME.
need_python_packages() {
  local folder=$tools/$1
  cmp -s "$2" "$folder/installed.txt" && return
  python3 -c 'import ensurepip' 2>/dev/null || install_debian_packages python3 python3-venv || return
  python3 -m venv --clear "$folder" && "$folder/bin/pip" install --quiet --requirement "$2" >&2 &&
    cp "$2" "$folder/installed.txt"
}

# need_postgres: sets $postgres to the folder whose bin/ has the server's programs, which Debian keeps off the PATH.
need_postgres() {
  local program
  compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || need_program initdb postgresql || return
  program=$(PATH=$(printf '%s:' /usr/lib/postgresql/*/bin)$PATH command -v initdb) || return
  # shellcheck disable=SC2034 # It is for the caller.
  postgres=$(dirname "$(dirname "$(realpath "$program")")")
}

# need_conda_package NAME PACKAGE: a program from conda-forge, in $tools/NAME.
need_conda_package() {
  [ -f "$tools/$1/conda-meta/installed" ] && return
  if ! command -v micromamba >/dev/null; then
    echo "Cannot install $2: this system has no micromamba." >&2
    return 1
  fi
  micromamba create --quiet --yes --prefix "$tools/$1" --channel conda-forge "$2" >&2 && touch "$tools/$1/conda-meta/installed"
}

# need_brokers: what sinks and sources are tested on, apart from PostgreSQL.
need_brokers() {
  PATH=$PATH:/usr/sbin
  need_program nats-server nats-server && need_program mariadbd mariadb-server && need_program kcat kcat &&
    need_program socat socat && need_program openssl openssl &&
    need_program javac default-jdk-headless && { [ -d /usr/share/activemq/lib ] || install_debian_packages activemq; } &&
    need_conda_package rabbitmq 'rabbitmq-server=4'
}

# need_opensearch: OpenSearch and its Java from conda-forge, in $tools/opensearch.
need_opensearch() {
  need_conda_package opensearch 'opensearch=3' && mkdir -p "$tools/opensearch/libexec/opensearch/plugins"
}

# need_node_packages FOLDER: what FOLDER/package-lock.json lists, in FOLDER/node_modules.
need_node_packages() {
  cmp -s "$1/package-lock.json" "$1/node_modules/installed.json" && return
  need_program npm nodejs npm && (cd "$1" && npm ci --silent --ignore-scripts --no-audit --no-fund >&2) &&
    cp "$1/package-lock.json" "$1/node_modules/installed.json"
}
