#!/bin/sh
# Installs PostgreSQL's server programs if version 15 or later is missing.
set -eu

for initdb in "$(command -v initdb || true)" /usr/lib/postgresql/*/bin/initdb /usr/pgsql-*/bin/initdb \
    /opt/homebrew/opt/postgresql*/bin/initdb /usr/local/opt/postgresql*/bin/initdb; do
    if [ -x "$initdb" ] && "$initdb" --version | grep -Eq '\) (1[5-9]|[2-9][0-9])'; then
        exit 0
    fi
done

as_root() {
    echo "PostgreSQL 15 or later is missing; running: $*"
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

if command -v apt-get >/dev/null; then
    as_root apt-get update
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends postgresql
elif command -v dnf >/dev/null; then
    as_root dnf install --assumeyes postgresql-server
elif command -v brew >/dev/null; then
    echo "PostgreSQL 15 or later is missing; running: brew install postgresql@17"
    brew install postgresql@17
else
    echo "Install PostgreSQL 15 or later, and put its initdb on the PATH." >&2
    exit 1
fi
