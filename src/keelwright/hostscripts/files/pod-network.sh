#!/bin/sh
# Keeps the kernel settings, routes and firewall rules that pods need in place.
#   apply    sets them
#   check    names the first one that is missing, and fails
#   monitor  puts back whatever a network manager, a firewall or sysctl takes away
set -u
folder=${0%/*}
# shellcheck source=/dev/null
. "$folder/settings"
: "$RUN" "$SWITCHES" "$FAMILIES" "$ADDRESSES" "$PROTOCOL" "$NFT_TABLE" "$HAS_PROXY" "$INSTALL_PLUGINS" "$PORTMAP"

# Only builtins, since the monitor asks every few seconds. dash reads by the byte, and the kernel gives it just the first.
is_on() { value=; { read -r value <"/proc/sys/$1"; } 2>/dev/null; [ "$value" = 1 ]; }

raise() { [ ! -w "/proc/sys/$1" ] || [ "$(cat "/proc/sys/$1")" -ge "$2" ] || echo "$2" >"/proc/sys/$1"; }

set_kernel() {
  modprobe -qa overlay br_netfilter nf_conntrack 2>/dev/null
  # All containers that run as one user share these, and the usual 128 instances are gone on a full node.
  raise fs/inotify/max_user_instances 8192
  raise fs/inotify/max_user_watches 524288
  case $SWITCHES in *ipv6*)
    # A host that forwards ignores its routers' advertisements, and would lose its default route, unless told not to.
    for setting in /proc/sys/net/ipv6/conf/*/accept_ra; do
      case $setting in */all/* | */default/* | */cni0/* | */veth*) continue ;; esac
      ! is_on "${setting#/proc/sys/}" || echo 2 >"$setting"
    done
  esac
  for setting in $SWITCHES; do is_on "$setting" || echo 1 >"/proc/sys/$setting" || return; done
}

# The commands for `ip -batch` that would make the routes right.
route_changes() {
  for family in $FAMILIES; do ip "$family" route show proto "$PROTOCOL"; done |
    awk -v own=" $ADDRESSES " -v table="$folder/routes" -v protocol="$PROTOCOL" '
      { gateway[$1] = $3 }
      END {
        while ((getline <table) > 0) {
          if (index(own, " " $3 " ")) continue
          if (gateway[$1] != $3) print "route replace", $0, "proto", protocol
          delete gateway[$1]
        }
        for (range in gateway) print "route delete", range, "proto", protocol
      }'
}

# A flush of the table alone leaves its chain in place, empty.
has_masquerade() {
  case $(nft "list table $NFT_TABLE" 2>/dev/null) in *masquerade*) return 0 ;; esac
  return 1
}

apply() {
  set_kernel || return
  [ -n "$FAMILIES" ] || return 0
  # One route that cannot be set must not keep the others, or the rules, away.
  route_changes | ip -force -batch -
  routed=$?
  nft -f "$folder/rules.nft" && return $routed
}

check() {
  for setting in $SWITCHES; do
    is_on "$setting" || { echo "$(echo "$setting" | tr / .) is not 1"; return 1; }
  done
  [ -n "$FAMILIES" ] || return 0
  changes=$(route_changes)
  if [ -n "$changes" ]; then
    # shellcheck disable=SC2086
    set -- $changes
    if [ "$2" = replace ]; then echo "the route to $3 via $5 is missing"; else echo "the route to $3 is stale"; fi
    return 1
  fi
  has_masquerade || { echo "the nftables table $NFT_TABLE has lost its rules"; return 1; }
}

has_proxy_rules() {
  case $(iptables -w 5 -t nat -S PREROUTING 2>/dev/null) in *KUBE-SERVICES*)
    case $(iptables -w 5 -S FORWARD 2>/dev/null) in *KUBE-FORWARD*) return 0 ;; esac
  esac
  case $(nft list chain ip kube-proxy nat-prerouting 2>/dev/null) in *jump*) return 0 ;; esac
  return 1
}

# kube-proxy itself notices only some losses, and may take an hour for the others. Succeeds if there was a loss.
restore_proxy_rules() {
  if has_proxy_rules; then
    [ -e "$RUN/had-proxy-rules" ] || : >"$RUN/had-proxy-rules"
    return 1
  fi
  [ -e "$RUN/had-proxy-rules" ] || return 1
  echo "the rules of kube-proxy are gone: restarting it"
  rm "$RUN/had-proxy-rules"
  systemctl --no-block try-restart kube-proxy
}

# The portmap plugin writes a pod's rules once. It is called again with what the runtime told it then.
restore_host_ports() {
  grep -ls '"portMappings":\[{' /var/lib/cni/results/keelwright-*-eth0 | while read -r cached; do
    namespace=$(sed -n 's/.*"sandbox":"\([^"]*\)".*/\1/p' "$cached")
    [ -e "$namespace" ] || continue
    id=${cached##*/keelwright-}
    {
      printf '{"cniVersion":"1.0.0","name":"keelwright",%s,"runtimeConfig":' "$PORTMAP"
      sed 's/.*\("portMappings":\[[^]]*\]\).*,"result":/{\1},"prevResult":/' "$cached"
    } | CNI_COMMAND=ADD CNI_CONTAINERID=${id%-eth0} CNI_NETNS=$namespace CNI_IFNAME=eth0 CNI_PATH=/opt/cni/bin \
      /opt/cni/bin/portmap >/dev/null || echo "could not restore the host ports of the pod in $namespace"
  done
}

has_plugins() {
  for name in bridge host-local loopback portmap; do [ -x "/opt/cni/bin/$name" ] || return; done
}

monitor() {
  # A reload may have changed this script and its settings.
  trap 'exec /bin/sh "$0" monitor' HUP
  reported=
  while :; do
    was_flushed=
    if fault=$(check); then
      reported=
    else
      [ "$fault" = "$reported" ] || echo "$fault: putting it back"
      reported=$fault
      [ -z "$FAMILIES" ] || has_masquerade || was_flushed=yes
      /bin/sh "$0" apply
    fi
    if [ -n "$HAS_PROXY" ] && restore_proxy_rules; then was_flushed=yes; fi
    if [ -n "$FAMILIES" ] && [ -n "$was_flushed" ]; then restore_host_ports; fi
    if [ -e "$INSTALL_PLUGINS" ] && ! has_plugins; then /bin/sh "$INSTALL_PLUGINS" install; fi
    sleep 3
  done
}

case $1 in
  # The monitor and a reload may both want to.
  apply) { flock 9 && apply; } 9<"$folder" ;;
  check) check ;;
  monitor) monitor ;;
  *) exit 2 ;;
esac
