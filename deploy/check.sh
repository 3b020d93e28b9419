#!/bin/sh
# Validates the alert rules with promtool, and the unit with systemd-analyze.
set -eu
cd "$(dirname "$0")"
promtool check rules alerts.yml
promtool test rules alerts.test.yml
systemd-analyze security --offline=true --threshold=20 sluis.service | tail -n 1 | grep -E ' (0|1)\.[0-9]| 2\.0'

# `verify` requires the executable to exist, and only prints a warning for an unknown key.
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
sed 's|/usr/bin/sluis|/bin/true|' sluis.service >"$folder/sluis.service"
if systemd-analyze verify "$folder/sluis.service" 2>&1 | grep sluis; then exit 1; fi
