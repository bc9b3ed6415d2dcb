## Runs in a probe pod. Unlike wget, busybox's TLS client takes the token without showing it in a command line.
token=$(cat /var/run/secrets/kubernetes.io/serviceaccount/token)
case $KUBERNETES_SERVICE_HOST in *:*) host="[$KUBERNETES_SERVICE_HOST]" ;; *) host=$KUBERNETES_SERVICE_HOST ;; esac
printf 'GET /api HTTP/1.0\r\nAuthorization: Bearer %s\r\n\r\n' "$token" | ssl_client "$host:443" | head -n 1
