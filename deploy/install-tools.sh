#!/bin/sh
# Installs the Debian packages whose files are missing: install-tools.sh PACKAGE:PATTERN…
set -eu
missing=
for tool in "$@"; do
    # shellcheck disable=SC2086 # the pattern is meant to expand
    ls ${tool#*:} >/dev/null 2>&1 || missing="$missing ${tool%%:*}"
done
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "Install what Debian calls:$missing" >&2
    exit 1
fi
echo "Installing:$missing"
[ "$(id -u)" -eq 0 ] && sudo= || sudo=sudo
$sudo apt-get update
# shellcheck disable=SC2086 # each package must be a separate argument
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $missing
