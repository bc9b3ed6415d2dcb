## Answers one HTTP request, on its standard input, with this host's certificate and backup metrics.
is_master=@IS_MASTER@ is_scheduled=@IS_SCHEDULED@
export LC_ALL=C TZ=UTC0
# Closing a socket with unread data would reset it.
while read -r line && [ ${#line} -gt 1 ]; do :; done
printf 'HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n'
# shellcheck disable=SC2086 # A metric's name is one word.
gauge() { printf '# HELP keelwright_%s %s\n# TYPE keelwright_%s gauge\n' $1 "$2" $1; }

# Hosts need not have openssl. In DER the two dates are digits and a Z, two bytes apart.
expiry() {
  sed -n '/BEGIN CERT/,/END CERT/p; /END CERT/q' "$1" | grep -v ^- | base64 -d | tr -c 0-9Z ' ' |
    grep -oE '[0-9]{12}Z  [0-9]{12,14}Z' | head -n 1 |
    sed -E 's/.* //; s/^.{13}$/20&/; s/(.{8})(..)(..)(..)Z/\1 \2:\3:\4/'
}
gauge certificate_expiry_timestamp_seconds 'When a certificate on this host expires.'
# shellcheck disable=SC2013,SC2015,SC2086 # The paths have no spaces, and any failure skips the certificate.
for path in $(cat @CONFIG@/*/manifest | grep -E '^@PKI@/.*\.(crt|pem)$' | sort -u); do
  until=$(expiry $path) && [ -n "$until" ] && seconds=$(date -u -d "$until" +%s) || continue
  echo "keelwright_certificate_expiry_timestamp_seconds{file=\"${path#@PKI@/}\"} $seconds"
done

[ -n "$is_master" ] || exit 0
## Each pass of `reconcile` leaves its own here.
cat @REPAIR_METRICS@ 2>/dev/null
taken=$(sed -n 's/^"good": {"time": "\([^"]*\)".*/\1/p' @LAST_BACKUP@ 2>/dev/null)
gauge backup_last_success_timestamp_seconds 'When the last good backup that this master knows of was taken, or 0.'
echo "keelwright_backup_last_success_timestamp_seconds $(date -u -d "${taken:-@0}" +%s)"
gauge backup_failing 'Whether a backup has failed here since the last good one.'
if grep -qs '^"failure": {' @LAST_BACKUP@; then failing=1; else failing=0; fi
echo "keelwright_backup_failing $failing"
gauge backup_scheduled 'Whether the masters take backups on a schedule.'
echo "keelwright_backup_scheduled $is_scheduled"
