# shellcheck shell=sh
# Functions that delete folders. `rm --one-file-system` is no protection: it descends into a bind mount of its own disk.

# Prints what is mounted below the folder $1, the deepest first, with the kernel's escapes. It lists real paths.
mounts_below() {
  [ -d "$1" ] || return 0
  real=$(cd -P "$1" && pwd -P) || return
  table=$(cut -d ' ' -f 5 /proc/self/mountinfo) || return
  printf '%s\n' "$table" | LC_ALL=C sort -r | while read -r target; do
    case $target in *\\*) plain=$(unescaped "$target") ;; *) plain=$target ;; esac
    case $plain in "${real%/}"/*) printf '%s\n' "$target" ;; esac
  done
}

unescaped() { printf %b "$(printf %s "$1" | sed 's/\\/\\0/g')"; }

# Unmounting one mount may also unmount its peer, so errors are ignored. What stays mounted stops the deletion.
unmount_below() {
  mounts_below "$1" | while read -r target; do umount "$(unescaped "$target")" 2>/dev/null || true; done
}

require_no_mount_below() {
  mounted=$(mounts_below "$1") || exit 1
  [ -n "$mounted" ] || return 0
  first=$(unescaped "$(printf '%s\n' "$mounted" | head -n 1)")
  printf '%s is mounted, so nothing in %s was deleted. Unmount it, and run this again\n' "$first" "$1" >&2
  exit 1
}

# The folder itself stays, and may be a symlink or a mount point.
empty_folder() {
  [ -d "$1" ] || return 0
  require_no_mount_below "$1"
  find "$1/" -mindepth 1 -maxdepth 1 ! -name lost+found -exec rm -rf --one-file-system {} +
}

# A symlink is deleted without its target, and a mount point is emptied.
delete_trees() {
  for tree; do
    if [ -L "$tree" ] || [ ! -d "$tree" ]; then
      rm -f "$tree"
    else
      empty_folder "$tree"
      mountpoint -q "$tree" || rm -rf --one-file-system "$tree"
    fi
  done
}
