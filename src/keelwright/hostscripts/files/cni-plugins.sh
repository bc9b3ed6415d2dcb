#!/bin/sh
# `install` or `remove` copies of the reference plugins in /opt/cni/bin.
# Pod networks install their own builds there, and would write through a link into our release.
set -eu
# shellcheck source=/dev/null
. "${0%/*}/settings"
: "$PLUGINS" "$FOLDER" "$NEEDED"
notes=${PLUGINS%/*}/.installed

identity_of() { stat -c '%i %s %Y' "$FOLDER/$1"; }

is_ours() {
  if [ -L "$FOLDER/$1" ]; then [ "$(readlink "$FOLDER/$1")" = "$PLUGINS/$1" ]; return; fi
  { read -r release noted <"$notes/$1"; } 2>/dev/null && [ "$noted" = "$(identity_of "$1")" ]
}

is_due() {
  [ -e "$FOLDER/$1" ] || return 0
  release=
  if is_ours "$1"; then [ "$release" != "$wanted" ]; return; fi
  # The built-in network does not run on whatever an earlier installation left.
  case " $NEEDED " in *" $1 "*) return 0 ;; esac
  return 1
}

install_plugins() {
  wanted=$(readlink "$PLUGINS")
  set --
  for plugin in "$PLUGINS"/*; do
    if [ -x "$plugin" ] && is_due "${plugin##*/}"; then set -- "$@" "$plugin"; fi
  done
  [ $# != 0 ] || return 0
  (umask 022; mkdir -p "$notes" "$FOLDER"/.keelwright)
  cp -p "$@" "$FOLDER"/.keelwright
  sync "$FOLDER"/.keelwright/*
  # Noted first, and a rename keeps what is noted. So no copy of ours is ever taken for somebody else's.
  (cd "$FOLDER"/.keelwright && stat -c '%n %i %s %Y' -- *) |
    while read -r name identity; do echo "$wanted $identity" >"$notes/$name"; done
  sync "$notes"/*
  mv -f "$FOLDER"/.keelwright/* "$FOLDER"
  rmdir "$FOLDER"/.keelwright
}

remove_plugins() {
  for plugin in "$FOLDER"/*; do
    if is_ours "${plugin##*/}"; then rm "$plugin"; fi
  done
}

[ -d "$PLUGINS" ] || exit 0
exec 9<"$PLUGINS"
flock 9
case $1 in
  install) install_plugins ;;
  remove) remove_plugins ;;
  *) exit 2 ;;
esac
