#!/bin/sh
# Compiles the store's SQL statements against a private PostgreSQL with the current schema, and
# writes their descriptions to .sqlx. With --check, fails if .sqlx differs instead.
set -eu
cd "$(dirname "$0")/.."

for initdb in "$(command -v initdb || true)" /usr/lib/postgresql/*/bin/initdb /usr/pgsql-*/bin/initdb \
    /opt/homebrew/opt/postgresql*/bin/initdb /usr/local/opt/postgresql*/bin/initdb; do
    if [ -x "$initdb" ] && "$initdb" --version | grep -Eq '\) (1[5-9]|[2-9][0-9])'; then
        bin_directory=$(dirname "$(realpath "$initdb")")
    fi
done
: "${bin_directory:?PostgreSQL 15 or later is missing; run make postgres}"

directory=$(mktemp -d)
mkdir "$directory/queries"

# PostgreSQL does not run as root.
if [ "$(id -u)" -eq 0 ]; then
    chown nobody "$directory"
    run_as_owner() { (cd "$directory" && runuser -u nobody -- "$@"); }
else
    run_as_owner() { "$@"; }
fi

clean_up() {
    run_as_owner "$bin_directory/pg_ctl" stop --silent --pgdata "$directory/data" --mode immediate || true
    rm -rf "$directory"
}
trap clean_up EXIT
trap 'exit 1' HUP INT TERM

run_as_owner "$bin_directory/initdb" --pgdata "$directory/data" --username postgres --auth trust \
    --encoding UTF8 --locale C --no-sync >/dev/null
run_as_owner "$bin_directory/pg_ctl" start --silent --pgdata "$directory/data" --log "$directory/log" \
    --options "-c listen_addresses= -c port=5432 -c fsync=off -c autovacuum=off -k $directory"
database_url="postgres://postgres@localhost:5432/postgres?host=$directory&sslmode=disable"

# The definitions are applied in the order in which the binary includes them.
{
    echo 'create schema sluis; create table sluis.migrations (version bigint primary key);'
    cat migrations/*.sql
    grep -o 'migrations/definitions/[a-z_]*\.sql' crates/store/src/db/schema.rs | xargs cat
} | "$bin_directory/psql" --no-psqlrc --quiet --single-transaction --set ON_ERROR_STOP=1 --file - \
    "$database_url" >/dev/null

# The store's build script watches SQLX_OFFLINE_DIR, so every macro is expanded again.
DATABASE_URL=$database_url SQLX_OFFLINE=false SQLX_OFFLINE_DIR="$directory/queries" \
    "${CARGO:-cargo}" check --locked --workspace --message-format short

if [ "${1:-}" != --check ]; then
    rm -rf .sqlx
    cp -R "$directory/queries" .sqlx
elif ! diff -ru .sqlx "$directory/queries"; then
    echo ".sqlx is out of date; run make queries" >&2
    exit 1
fi
