## Atomic writes on a host: `draft` or `draft_link` each path, then `publish` them all.
## Components share files and their steps run in parallel, so a script holds a lock from its first draft to `publish`.
lock_drafts() {
  [ -d "${DRAFTS_LOCK%/*}" ] || mkdir -p "${DRAFTS_LOCK%/*}"
  exec 6>>"$DRAFTS_LOCK"; flock 6; has_turn=yes
}
## A draft is hidden, or the kubelet would take that of a static pod for another pod.
beside() { new=${1%/*}/.${1##*/}.new~; }
prepare() {
  [ "${has_turn:-}" ] || lock_drafts
  [ -d "${1%/*}/" ] || (umask 022; mkdir -p "${1%/*}")
  beside "$1"
  if [ -e "$new" ] || [ -L "$new" ]; then rm "$new"; fi
}
## `printf` is built in, so the content never shows in argv. `publish` sets the modes, with one chmod for each.
draft() {
  prepare "$1"; printf %s "$3" >"$new"
  [ "$2" != 600 ] || return 0
  case " ${modes:=} " in *" $2 "*) ;; *) modes="$modes $2"; eval "with_mode_$2=" ;; esac
  eval "with_mode_$2=\"\$with_mode_$2 \$new\""
}
## Makes those folders of these paths that are missing, all at once.
make_folders() {
  for path; do shift; [ -d "${path%/*}/" ] || set -- "$@" "${path%/*}"; done
  [ $# = 0 ] || (umask 022; mkdir -p "$@")
}
draft_link() { prepare "$1"; [ -L "$1" ] || [ ! -d "$1" ] || rmdir "$1"; ln -s "$2" "$new"; }
replace() {
  ## The mv of uutils may take a link to a folder for the folder.
  if [ -L "$2" ] && [ -d "$2" ]; then mv -T "$1" "$2" 2>/dev/null && return; rm "$2"; fi
  mv -T "$1" "$2"
}
# shellcheck disable=SC2046,SC2086 # These are lists of paths, which hold no spaces.
publish() {
  for mode in ${modes:-}; do eval "chmod $mode \$with_mode_$mode"; done
  modes='' drafts='' folders=''
  for path; do
    beside "$path"
    [ -L "$new" ] || drafts="$drafts $new"
    folders="$folders ${path%/*}/"
  done
  [ -z "$drafts" ] || sync $drafts
  for path; do beside "$path"; replace "$new" "$path"; done
  sync $(printf '%s\n' $folders | sort -u)
  exec 6>&-; has_turn=
}
