## Finishes the root file system at $1 for lab hosts that are made of namespaces.

set -e
# shellcheck disable=SC2043 # The placeholder becomes a list.
for unit in @MASKED_UNITS@; do ln -sf /dev/null "$1/etc/systemd/system/$unit"; done
