#!/bin/sh
# Builds a .deb package from a binary: package.sh BINARY OUTPUT_DIRECTORY
set -eu
binary=$1
version=$("$binary" --version | cut -d' ' -f2)
architecture=$(dpkg --print-architecture)
libc=$(getconf GNU_LIBC_VERSION | cut -d' ' -f2)
root=$(mktemp -d)
trap 'rm -r "$root"' EXIT
chmod 755 "$root"

install -D "$binary" "$root/usr/bin/sluis"
install -D -m 644 deploy/sluis.service "$root/lib/systemd/system/sluis.service"
install -D -m 644 -t "$root/usr/share/sluis" deploy/alerts.yml deploy/dashboard.json
install -D -m 644 -t "$root/usr/share/doc/sluis" README.md LICENSE-*
cp -r docs config "$root/usr/share/doc/sluis"
"$binary" generate schema >"$root/usr/share/sluis/schema.json"
for completion in bash:bash-completion/completions/sluis zsh:zsh/vendor-completions/_sluis \
    fish:fish/vendor_completions.d/sluis.fish; do
    "$binary" generate completions "${completion%%:*}" | install -D -m 644 /dev/stdin "$root/usr/share/${completion#*:}"
done

mkdir "$root/DEBIAN"
cat >"$root/DEBIAN/control" <<END
Package: sluis
Version: $version
Architecture: $architecture
Maintainer: The sluis project
Section: net
Priority: optional
Depends: libc6 (>= $libc), libgcc-s1, ca-certificates, passwd, procps
Recommends: postgresql (>= 15)
Description: writes to rate-limited APIs without losing or repeating one
END
install /dev/stdin "$root/DEBIAN/postinst" <<'END'
#!/bin/sh
set -e
getent passwd sluis >/dev/null || useradd --system --user-group --home-dir /var/lib/sluis --shell /usr/sbin/nologin sluis
install -d -g sluis -m 750 /etc/sluis /etc/sluis/secrets
install -d -o sluis -g sluis -m 700 /var/lib/sluis
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart sluis
fi
END
install /dev/stdin "$root/DEBIAN/prerm" <<'END'
#!/bin/sh
set -e
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then systemctl disable --now sluis; fi
END
dpkg-deb --root-owner-group --build "$root" "$2/sluis_${version}_$architecture.deb"
