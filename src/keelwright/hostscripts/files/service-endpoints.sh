# Takes a dead API server out of the `kubernetes` Service, which Kubernetes itself does only after 15 to 25 s.
#   ended  for this host's own server, once its process is gone
#   watch  for the others, whenever this host's balancer fails to connect to one
# A server that is alive after all puts itself back within 10 s.
api() {
  curl -qfs --noproxy '*' -m 2 -A keelwright --cacert @CA@ --cert @CERT@ --key @KEY@ "$@" \
    https://127.0.0.1:@BALANCER_PORT@/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes
}
listed() { api | grep -o '"addresses":\["[^"]*' | cut -d '"' -f 4; }

## The other servers would otherwise list it again. Without a lease, it is somebody else who keeps the list.
delete_lease() {
  key=$(printf %s @LEASES@"$1" | base64 -w0)
  # shellcheck disable=SC2043 # It is a list.
  for member in @ETCD_URLS@; do
    if answer=$(curl -qfs --noproxy '*' -m 2 @ETCD_TLS@ -d "{\"key\":\"$key\"}" "$member/v3/kv/deleterange"); then
      case $answer in *'"deleted"'*) return 0 ;; *) return 1 ;; esac
    fi
  done
  return 1
}

## The patch fails unless another address stays, also if two hosts remove each other.
unlist() {
  index=0 own='' other=''
  for each in $(listed); do
    check="{\"op\":\"test\",\"path\":\"/endpoints/$index/addresses/0\",\"value\":\"$each\"}"
    if [ "$each" = "$1" ]; then own="$check,{\"op\":\"remove\",\"path\":\"/endpoints/$index\"}"; else other=$check; fi
    index=$((index + 1))
  done
  [ -n "$own" ] && [ -n "$other" ] &&
    api -o /dev/null -X PATCH -H 'Content-Type: application/json-patch+json' -d "[$other,$own]"
}

remove() {
  delete_lease "$1" && { unlist "$1" || unlist "$1"; } && echo "took $1 out of the kubernetes Service"
}

## The kernel accepts a connection, however busy the server is.
accepts() {
  case $1 in *:*) set -- "[$1]" ;; esac
  case $(curl -qsg --noproxy '*' -m 1 -o /dev/null -w '%{time_connect}' "http://$1:@PORT@") in
    *[1-9]*) return 0 ;;
  esac
  return 1
}

remove_dead_peers() {
  ## etcd may be electing a leader, if the dead host had that too.
  addresses=$(listed)
  [ -n "$addresses" ] || addresses=$(listed)
  for address in $addresses; do
    [ "$address" = @ADDRESS@ ] || accepts "$address" || remove "$address"
  done
}

case $1 in
  ended)
    ## After a graceful stop it has no lease. While the API is blocked, etcd is being copied and must not change.
    [ ! -e @FENCE@ ] && listed | grep -qxF @ADDRESS@ && remove @ADDRESS@ || exit 0
    # A server answers 403 while it starts, so every balancer must have found it dead by then.
    sleep 2
    ;;
  watch)
    journalctl -q -f -n 0 -o cat -u api-balancer | while read -r line; do
      case $line in 'Server '*' is DOWN, reason: Layer4 '* | 'Server '*' is DOWN, reason: Health analyze'*)
        [ -e @FENCE@ ] || remove_dead_peers </dev/null ;;
      esac
    done
    ;;
  *) exit 2 ;;
esac
