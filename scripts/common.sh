# Sourced by the other scripts, from the project's root.

VENV=${VENV:-.venv}
unset FASTCACHE_PURE

# install EXTRAS: builds the package and installs it in $VENV.
install() {
    [ -x "$VENV/bin/python" ] || "${PYTHON:-python3}" -m venv "$VENV"
    rm -rf build/lib*  # setuptools would pack files that have since been removed
    "$VENV/bin/python" -m pip install --quiet ".[$1]"
}

# need_redis: installs redis-server if it is missing. Without it, the Redis tests skip.
need_redis() {
    command -v "${FASTCACHE_REDIS_SERVER:-redis-server}" >/dev/null && return
    echo "redis-server is missing, so it is being installed with the system's package manager."
    local sudo=""
    [ "$(id -u)" = 0 ] || sudo=sudo
    if command -v apt-get >/dev/null; then
        $sudo apt-get update -qq && $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq redis-server >/dev/null
    elif command -v dnf >/dev/null; then $sudo dnf install -y -q redis
    elif command -v apk >/dev/null; then $sudo apk add redis
    elif command -v brew >/dev/null; then brew install redis
    else false
    fi || echo "redis-server could not be installed." >&2
}
