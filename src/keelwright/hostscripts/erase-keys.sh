# shellcheck shell=sh
# Erases a cluster's keys from a host that is no longer one of its control-plane nodes. It needs delete.sh.
# etcd's data stays: the Secrets in it are encrypted. So do backups that age has encrypted.
: "${STATE:?}" "${CLUSTER_UID:?}" "${SERIES:?}" "${BACKUPS:?}"

erase_backups() {
  [ -d "$1" ] || return 0
  case $(stat -f -L -c %T "$1") in
    ext* | xfs | btrfs | zfs | f2fs | tmpfs | overlay*)
      find "$1/" -xdev -type f \( -name "$SERIES-*.tar.zst" -o -name "$SERIES-*.tar.zst.partial" \) -delete
      ;;
    # Other hosts may keep theirs in the same place.
    *) printf '%s\n' "$1" ;;
  esac
}

if [ -d "$STATE/kubeadm" ]; then
  for name in admin super-admin controller-manager scheduler; do rm -f "/etc/kubernetes/$name.conf"; done
fi
for folder in "$STATE" "$STATE"/set-aside/*; do
  [ -d "$folder" ] || continue
  for copy in "$folder"/record* "$folder"/.record*; do
    if grep -qsF "\"clusterUid\":\"$CLUSTER_UID\"" "$copy"; then rm -f "$copy"; fi
  done
  erase_backups "$folder/backups"
  delete_trees "$folder/backup-work" "$folder/kubeadm" "$folder/last-backup"
  [ "$folder" = "$STATE" ] || delete_trees "$folder/pki" "$folder"/*.conf
done
[ "$BACKUPS" = "$STATE/backups" ] || erase_backups "$BACKUPS"
[ ! -d "$STATE" ] || sync -f "$STATE"
