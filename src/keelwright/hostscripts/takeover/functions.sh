## The functions that execute/takeover.py calls. Each goes on from wherever a killed one stopped.
# shellcheck disable=SC2153 # execute/takeover.py sets the variables.

## `copy_into TARGET FOLDER NAME`. The cp of uutils, copying a link in a folder, changes the mode of the link's target.
copy_into() {
  mkdir -p "$1" "$RUN"; packed=$(mktemp -p "$RUN")
  tar -C "$2" -cf "$packed" "$3"; tar -C "$1" -xpf "$packed"; rm "$packed"
}

keep_unit() {
  if [ ! -d "$PARKED/$1" ]; then
    rm -rf "$PARKED/.new"; mkdir -p "$PARKED/.new"
    for name in "$1.service" "$1.service.d"; do
      [ ! -e "$UNITS/$name" ] || copy_into "$PARKED/.new" "$UNITS" "$name"
    done
    sync -f "$PARKED"; mv -T "$PARKED/.new" "$PARKED/$1"; sync "$PARKED"
  fi
}

restore_unit() {
  rm -rf "$UNITS/$1.service" "$UNITS/$1.service.d" "$CONFIG/$1/manifest"
  for path in "$PARKED/$1"/*; do
    [ ! -e "$path" ] || copy_into "$UNITS" "$PARKED/$1" "${path##*/}"
  done
  systemctl daemon-reload
  systemctl reenable "$1" 2>/dev/null
  sync -f "$UNITS"
}

## Other programs may read a folder that is not kubeadm's usual one, so only a reset of the host sets it aside.
leave_keys_in() { grep -qsxF "$1" "$LEFT_KEYS" || echo "$1" >>"$LEFT_KEYS"; }

park_kubelet() {
  keep_unit kubelet
  ## The drop-in of kubeadm's package would put its own command line over ours.
  drop_ins=$UNITS/kubelet.service.d; rm -rf "$drop_ins"
  for path in /usr/lib/systemd/system/kubelet.service.d/*.conf /lib/systemd/system/kubelet.service.d/*.conf; do
    if [ -e "$path" ]; then mkdir -p "$drop_ins"; ln -sf /dev/null "$drop_ins/${path##*/}"; fi
  done
  systemctl daemon-reload
}

## `unpark_kubelet KUBECONFIG...`, which are those of the static pods. It needs files/originals.sh.
unpark_kubelet() {
  undo_unlisted
  for kubeconfig; do
    if is_listed "$kubeconfig" || original_of "$kubeconfig"; then
      remove_file "$kubeconfig"; sync "${kubeconfig%/*}/"
    fi
  done
  restore_unit kubelet
  ## Only now that they are no longer listed. A rerun would otherwise take the host's own for ours.
  sync -f "$CONFIG"
  for kubeconfig; do forget_original "$kubeconfig"; done
  systemctl restart kubelet
}

## `park_pod COMPONENT [TENTHS_OF_A_SECOND]`
park_pod() {
  manifest=$STATIC_PODS/$1.yaml
  if [ -f "$manifest" ] && [ ! -L "$manifest" ]; then
    mkdir -p "$PARKED"; cp -a "$manifest" "$PARKED"; sync -f "$PARKED"; rm "$manifest"; sync "$STATIC_PODS"
  fi
  systemctl start kubelet
  systemctl stop "$1"
  ## kubeadm's API server would wait a minute for its watches. Its other requests end well within these 4 s.
  tries=0
  while pid=$(kubeadm_pid "$1"); do
    tries=$((tries + 1))
    [ $tries -le "${2:-40}" ] || kill -KILL "$pid" || true
    sleep 0.1
  done
}

publish_manifest() {
  hidden=$STATIC_PODS/.${1##*/}
  cp -a "$1" "$hidden"; sync "$hidden"; mv -T "$hidden" "$STATIC_PODS/${1##*/}"
}

unpark_pod() {
  publish_manifest "$PARKED/$1.yaml"
  systemctl start kubelet
}

## `forget_once_ready PARKED_NAME SECONDS PROBE...`
forget_once_ready() {
  parked=$PARKED/$1 tries=$(($2 * 2)); shift 2
  until "$@" >/dev/null 2>&1; do
    tries=$((tries - 1))
    [ $tries -gt 0 ] || { echo "it is not ready: keelwright logs prints the kubelet's log" >&2; exit 1; }
    sleep 0.5
  done
  rm -rf "$parked"; sync "$PARKED"
}

## `copy_etcd_data SOURCE TARGET`. The source stays, under a name that no member would start from.
copy_etcd_data() {
  if [ -d "$1/member" ] && [ ! -d "$2/member" ]; then
    # shellcheck disable=SC2174 # Only the data folder itself is private.
    mkdir -p -m 700 "$2"; rm -rf "$2/.incoming"
    cp -a --reflink=auto "$1/member" "$2/.incoming"; sync -f "$2"
    mv "$1/member" "$1/member.$(date -u +%Y%m%dT%H%M%SZ)"; sync "$1"
  fi
  if [ -d "$2/.incoming" ]; then mv -T "$2/.incoming" "$2/member"; sync "$2"; fi
}

## `return_etcd_data OURS KUBEADMS`. kubeadm's first member would bootstrap a new cluster if it found no data.
return_etcd_data() {
  if [ -d "$1/.incoming" ] && [ ! -d "$2/member" ]; then mv -T "$1/.incoming" "$1/member"; fi
  copy_etcd_data "$1" "$2"
  ls "$2"/member/wal/*.wal >/dev/null 2>&1 || { echo "its member has no data" >&2; exit 1; }
}

## kubeadm's folder is copied, since the state may be on another disk. Kubespray has a link to its own folder there.
park_certificates() {
  beside=${KUBEADM_PKI%/*}/.pki
  if [ -L "$KUBEADM_PKI" ] && [ "$(readlink "$KUBEADM_PKI")" != "$PKI" ]; then
    mkdir -p "$PARKED"; leave_keys_in "$(readlink -f "$KUBEADM_PKI")"
    rm -rf "$PARKED/pki"; ln -s "$(readlink "$KUBEADM_PKI")" "$PARKED/pki"; sync -f "$PARKED"
    rm "$KUBEADM_PKI"
  elif [ -d "$KUBEADM_PKI" ] && [ ! -L "$KUBEADM_PKI" ]; then
    rm -rf "$PARKED/pki" "$beside"; copy_into "$PARKED/pki" "$KUBEADM_PKI" .; sync -f "$PARKED"
    mv -T "$KUBEADM_PKI" "$beside"
  fi
  [ -L "$KUBEADM_PKI" ] || ln -s "$PKI" "$KUBEADM_PKI"
  rm -rf "$beside"
}

unpark_certificates() {
  beside=${KUBEADM_PKI%/*}/.pki
  if [ -L "$PARKED/pki" ]; then
    rm -f "$KUBEADM_PKI"; ln -s "$(readlink "$PARKED/pki")" "$KUBEADM_PKI"
  elif [ -L "$KUBEADM_PKI" ] || [ ! -e "$KUBEADM_PKI" ]; then
    rm -rf "$beside"; copy_into "$beside" "$PARKED/pki" .; sync -f "$beside"
    rm -f "$KUBEADM_PKI"; mv -T "$beside" "$KUBEADM_PKI"
  fi
  sync "${KUBEADM_PKI%/*}"; rm -rf "$PARKED/pki"
}

## `withdraw COMPONENT...`. The entries of the cluster file's `files` stay, since they were kubeadm's before.
withdraw() {
  for name; do
    if grep -qsx "$UNITS/$name.service" "$CONFIG/$name/manifest"; then
      rm -f "$UNITS/multi-user.target.wants/$name.service"; systemctl stop "$name" 2>/dev/null || true
    fi
  done
  cat "$CONFIG"/*/manifest 2>/dev/null | grep "^$UNITS/" | while read -r path; do rm -f "$path"; done
  systemctl daemon-reload
  [ "$(readlink "$KUBEADM_PKI")" != "$PKI" ] || rm "$KUBEADM_PKI"
  nft delete table "$BYPASS" 2>/dev/null || true
  [ ! -e "$TOOLS_ON_PATH" ] || sh "$TOOLS_ON_PATH" remove || true
  rm -rf "$BINARIES" "$PODS" "$RUN/loaded" "$CONFIG"
  aside=$(new_place_aside)
  for path in "$STATE"/*; do
    case $path in "$SET_ASIDE" | */lost+found | "$IDENTITY" | "$RECORD") continue ;; esac
    [ ! -e "$path" ] || move_away "$path" "$aside"
  done
  ## These go last, because they tell a rerun that there is more to do.
  for path in "$IDENTITY" "$RECORD"; do [ ! -e "$path" ] || move_away "$path" "$aside"; done
  sync "$STATE"
}
