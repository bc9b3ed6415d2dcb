## A host's facts and Keelwright's state on it. Each line of output is a tag and a value, which observe/host.py parses.
## It needs the functions `fingerprints`, `pod_pid` and `patch_run`.
## Every program that is started here runs on every host in every round, so the shell does what it can itself.
tag() { sed "s|^|$1 |"; }
## For a few short lines, since `read` takes one byte at a time.
tag_lines() { while IFS= read -r line || [ -n "$line" ]; do printf '%s %s\n' "$1" "$line"; done; }
## An unreadable file fails the script, so that it is never taken for an absent one.
tag_file() { if [ -e "$2" ]; then content=$(base64 -w0 "$2"); echo "$1 $content"; fi; }

if [ ! -d /run/systemd/system ]; then echo "it does not run systemd" >&2; exit 1; fi
if findmnt --fstab "$STATE" >/dev/null 2>&1 && ! mountpoint -q "$STATE"; then
  echo "$STATE is in /etc/fstab but is not mounted" >&2; exit 1
fi

## The operating system.
echo "clock $(date +%s)"
echo "system $(uname -nm)"
tag_lines boot </proc/sys/kernel/random/boot_id
if read -r id </etc/machine-id; then echo "machine $id"; fi 2>/dev/null
# shellcheck source=/dev/null
(. /etc/os-release && echo "distribution ${ID:-}${VERSION_ID:-}") 2>/dev/null || true
for binary in apt-get dnf; do if command -v $binary >/dev/null; then echo "installer ${binary%-get}"; fi; done
getconf GNU_LIBC_VERSION 2>/dev/null || true
awk '/^cpu[0-9]/ { processors++ } /^MemTotal:/ { print "memory", $2 } /^Hugetlb:/ { print "huge-pages", $2 }
  /^CapBnd/ { print "capabilities", $0 } END { print "processors", processors }' /proc/stat /proc/meminfo /proc/1/status
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then echo "cgroups 2"; fi
## A container has no securityfs, and must load no profiles into the kernel that it shares.
if [ -d /sys/kernel/security/apparmor ] && grep -qs ^Y /sys/module/apparmor/parameters/enabled; then
  echo "apparmor enabled"
fi
if [ -d "$STATE" ]; then disk=$STATE; else disk=/var/lib; fi
if [ -d "$BINARIES" ]; then opt=$BINARIES; elif [ -d /opt ]; then opt=/opt; else opt=/; fi
stat -f -c 'free %a %S' "$disk" "$opt"

## The network. A host that has no `ip` yet is read through /proc.
if command -v ip >/dev/null; then
  addresses=$(ip -o address show)
  echo "$addresses" | sed '/ scope link/d; s/^/address /'
else
  sed 1d /proc/net/route | tag route
  awk '/32 host LOCAL/ { print last } { last = $2 }' /proc/net/fib_trie | tag local
  cat /proc/net/if_inet6 2>/dev/null | tag inet6
fi
grep -H . /sys/class/net/*/mtu 2>/dev/null | tag mtu
if [ -e "$NFTABLES_CHOSEN" ]; then echo "nftables chosen"; fi
limit=/proc/sys/net/netfilter/nf_conntrack_max
if [ -e $limit ] && [ ! -w $limit ]; then echo "conntrack read-only"; fi
file=/etc/resolv.conf
if grep -qs '^nameserver 127.0.0.53' $file; then echo "resolver stub"; file=$RESOLVED; fi
if grep -qsF "\"resolvConf\": \"$file\"" "$CONFIG/kubelet/config.json" && grep -qs ^nameserver "$file"; then
  grep -qE '^nameserver[[:space:]]+(127[.]|::1)' "$file" || echo "resolv-conf kept"
fi
if [ -r "$DNS_FORWARD" ]; then tag_lines dns <"$DNS_FORWARD"; fi
if [ -e "$CONFIG/api-balancer/manifest" ]; then
  ss -Htn state listening state established 2>/dev/null | awk '
    $1 == "LISTEN" { listens[$4] = 1; next }
    { clients[$4]++ }
    END { for (endpoint in listens) if (endpoint in clients) print "clients", endpoint, clients[endpoint] }'
fi
if [ -d "$HANDOVER_DRAINED" ]; then echo "handover $(find "$HANDOVER_DRAINED" -mindepth 1 -printf '%f ')"; fi

## Packages.
patch_run | tag_lines patch
[ ! -d "$TRIED_PACKAGES" ] || find "$TRIED_PACKAGES" -mindepth 1 -printf 'tried %f\n' 2>/dev/null || true
for binary in apparmor_parser conntrack curl haproxy ip iptables keepalived nft tar zstd; do
  command -v $binary >/dev/null || echo "missing $binary"
done
## modprobe is of no use to a kernel whose modules are not here.
command -v modprobe >/dev/null || [ ! -d "/lib/modules/$(uname -r)" ] || echo "missing modprobe"
ldconfig -p | grep -q libseccomp.so.2 || echo "missing libseccomp.so.2"

## What other installers have left.
for path in /etc/kubernetes/manifests/kube-apiserver.yaml /etc/kubernetes/kubelet.conf /var/lib/etcd/member \
  /var/lib/rancher/k3s/agent /var/lib/rancher/rke2/agent /var/lib/k0s/pki /var/snap/microk8s/current; do
  if [ -e $path ]; then echo "remains $path"; fi
done
## `kubeadm reset` leaves the folder there, empty.
if [ ! -L "$KUBEADM_PKI" ] && [ -n "$(ls -A "$KUBEADM_PKI" 2>/dev/null)" ]; then echo "remains $KUBEADM_PKI"; fi
for name in $KUBEADM_PODS; do
  if [ -f "$STATIC_PODS/$name.yaml" ] && [ ! -L "$STATIC_PODS/$name.yaml" ]; then echo "kubeadm $name"; fi
done
if [ -e /etc/kubernetes/kubelet.conf ] && [ ! -e "$CONFIG/kubelet/manifest" ]; then echo "kubeadm kubelet"; fi
if [ -e "$UNITS/etcd.service" ] && grep -qsx "$KUBESPRAY_ETCD_SIGN" "$UNITS/etcd.service"; then
  echo "kubeadm etcd"; echo "kubespray etcd"
fi
for path in $KUBESPRAY_PROXIES; do if [ -f "$path" ]; then echo "kubespray api-balancer"; fi; done
for name in etcd api-balancer; do if [ -d "$KUBEADM_PARKED/$name" ]; then echo "kubespray $name"; fi; done
for path in "$KUBEADM_PARKED"/*; do if [ -e "$path" ] || [ -L "$path" ]; then echo "parked ${path##*/}"; fi; done

## The state disk.
tag_file identity "$IDENTITY"
tag_file record "$RECORD"
## The rest are only hints.
tag_file state-replicas "$STATE_REPLICAS" || true
tag_file backup "$LAST_BACKUP" || true
for path in "$SET_ASIDE"/*/identity.json; do tag_file set-aside "$path" || true; done
for name in $ETCD_COMPONENTS; do
  for log in "$STATE/$name"/member/wal/*.wal; do
    if [ -e "$log" ]; then echo "data $name"; break; fi
  done
  if [ -e "$STATE/$name-first-start.env" ]; then echo "may-start-empty $name"; fi
done
if [ -e "$ETCD_TOKEN" ]; then read -r token <"$ETCD_TOKEN"; echo "etcd-token $token"; fi
if [ -e "$API_BLOCKED" ]; then echo "api blocked"; fi
if [ -s "$RESERVE" ]; then echo "reserve held"; fi
for path in "$SNAPSHOTS"/*.db "$BEFORE_RESTORE"/*.tar.zst*; do
  if [ -f "$path" ]; then echo "copy $path"; fi
done
## A folder that also has an identity holds a reset host's whole state, and must never be pruned as a copy.
for path in "$SET_ASIDE"/*Z-???/etcd*; do
  if [ -d "$path/member" ] && [ ! -e "${path%/*}/identity.json" ]; then echo "copy $path"; fi
done
for note in "$SEEDS"/*.revision; do
  seed=${note%.revision}
  if [ -e "$note" ]; then echo "seed $seed $(cat "$note")"; fi
  if [ -s "$seed.lease" ]; then echo "seed-lease $seed $(base64 -w0 "$seed.lease")"; fi
done

## Binaries. A folder is intact if `stat` still says of its files what was listed when it was unpacked.
set --
for folder in "$BINARIES"/*/*; do
  if [ ! -L "$folder" ] && [ -f "$folder/.unpacked" ]; then set -- "$@" "$folder/.unpacked" "$folder"/*; fi
done
[ $# = 0 ] || stat -c '%n %s %Y %a' "$@" 2>/dev/null | awk '
  function report() { if (folder && now == listed) print "artifact", folder }
  $1 ~ /\/\.unpacked$/ {
    report()
    folder = substr($1, 1, length($1) - length("/.unpacked")); now = listed = ""
    while ((getline line <$1) > 0) listed = listed folder "/" line "\n"
    close($1)
    next
  }
  { now = now $0 "\n" }
  END { report() }'
if [ -s "$CONTAINERD_VERSION" ]; then read -r version <"$CONTAINERD_VERSION"; echo "containerd $version"; fi
set --
# shellcheck disable=SC2086 # It is a list of units.
for pid in $(systemctl show --value -p MainPID $KUBERNETES_UNITS || true); do set -- "$@" "/proc/$pid/exe"; done
## The readlink of uutils would stop at the first process that does not run.
[ $# = 0 ] || find "$@" -maxdepth 0 -printf 'binary %l\n' 2>/dev/null || true
for note in "$POD_NOTES"/kube-*; do
  if [ -e "$note" ] && pid=$(pod_pid "${note##*/}"); then
    tr '\0' '\n' <"/proc/$pid/environ" | sed -n "s/^$BINARY_VARIABLE=/binary /p"
  fi
done
[ ! -e "$TOOLS_ON_PATH" ] || sh "$TOOLS_ON_PATH" check 2>/dev/null | tag_lines stub

## What the kubelet is told about its pods' resources, and the policies that wrote its managers' state.
tag_file kubelet-config "$CONFIG/kubelet/config.json" || true
sed -n 's/^  "\{0,1\}--/kubelet-flag &/p' "$UNITS/kubelet.service" 2>/dev/null || true
for name in cpu_manager_state memory_manager_state; do
  grep -aso '"policyName":"[A-Za-z]\{1,\}"' "$KUBELET_ROOT/$name" |
    while IFS='"' read -r _ _ _ policy _; do echo "policy $name $policy"; done
done

## Components: their files, whether they run, and whether they are ready.
for path in "$STATIC_PODS"/*; do
  if [ -f "$path" ] && [ ! -L "$path" ] && grep -qsF "$POD_MARK" "$path"; then echo "stray $path"; fi
done
grep -H . "$CONFIG"/*/manifest 2>/dev/null | tag manifest
grep -H . "$LOADED"* 2>/dev/null | tag loaded
cat "$CONFIG"/*/manifest 2>/dev/null | fingerprints | tag file
# shellcheck disable=SC2046,SC2086 # A list of units goes in, and one word for each comes out.
set -- $(systemctl is-active $COMPONENTS || true)
running=
for name in $COMPONENTS; do
  if [ -L "$UNITS/multi-user.target.wants/$name.service" ]; then echo "enabled $name"; fi
  case $1 in active | reloading) echo "running $name"; running="$running $name" ;; esac
  shift
done

## To start curl costs more than a request does, so one curl makes those of all probes that are nothing else.
answering() {
  set --
  for name in $running; do
    [ -r "$CONFIG/$name/probe" ] || continue
    while read -r line; do
      case $line in "$CURL_PROBE "*' ;;')
        request=${line#"$CURL_PROBE"}
        eval "set -- \"\$@\" --next -s --noproxy '*' -m 1 -o /dev/null -w '%{http_code}=$name ' ${request%;;}" ;;
      esac
    done <"$CONFIG/$name/probe"
  done
  [ $# = 0 ] || { shift; curl -q "$@" 2>/dev/null || true; }
}
passed=" $(answering)"
## A probe is run by itself if it is of another kind, or to learn why it fails.
for name in $running; do
  case $passed in *" 200=$name "*) echo "ready $name"; continue ;; esac
  if output=$(sh "$CONFIG/$name/probe" ready 2>&1); then
    echo "ready $name"
  else
    ## Short enough for one write, since the probes share the pipe.
    echo "probe $name $(printf '%s\n' "$output" | grep -a '[^[:space:]]' | tail -n 1 | head -c 600 | base64 -w0)"
  fi &
done
images=
case "$running " in *' containerd '*)
  images=$(timeout 12 "$CTR" -n k8s.io images list -q "labels.\"$PINNED_LABEL\"==pinned" 2>/dev/null || true) ;;
esac
wait
echo "$images" | sed '/^sha256:/d; s/^/image /'
