## A bucket as the destination of store.sh.
# shellcheck disable=SC2086,SC2154 # store.sh sets $destination and $series, and take.sh the number $size.
remote=@REMOTE@
authorities=@TRUSTED_CAS@
# A bucket has no rename, and a copy would be locked and billed a second time.
# shellcheck disable=SC2034 # store.sh reads it.
draft_suffix=
load_credentials() {
@CREDENTIALS@
}
s3() (
  # A subshell, so that the key is in no other program's environment.
  unset @PROXY_VARIABLES@
  unset AWS_CA_BUNDLE AWS_PROFILE AWS_DEFAULT_PROFILE AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN
  unset GOOGLE_APPLICATION_CREDENTIALS
  # Only the cluster file chooses the credentials, and not a login that someone left in root's home.
  export HOME=/nonexistent AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null RCLONE_S3_ENV_AUTH=false
  load_credentials
  # By a descriptor, since a backup before a change comes before the change's files.
  [ -z "$authorities" ] || export SSL_CERT_FILE=/dev/fd/5
  # Under KMS an ETag is no digest. Content-MD5 and the SHA-256 of what is read back check the bytes instead.
  exec @RCLONE@/rclone --config /dev/null --s3-no-check-bucket --ignore-checksum --s3-use-multipart-etag=false -q \
    --contimeout 10s --timeout 2m --retries 1 --low-level-retries 4 "$@" 5<<END
$authorities
END
)
prepare() { must "list $destination@WITH_WHAT@" list; }
check_room() { require_room @STATE@ $size; }
# Without the slash rclone asks for an object of that name, which a policy for the prefix denies.
list() { s3 lsf --files-only "$remote/"; }
# Into a file first: rclone would take the end of a pipe that broke for the end of the backup.
## How well it compresses is known only now. The number is paths.SPARE_BYTES.
put() {
  free=$(($(stat -f -c '%a * %S' .))) && room=$((free > 268435456 ? free - 268435456 : 0))
  head -c $room >sealed || return
  [ "$(stat -c %s sealed)" -lt $room ] ||
    fail "@STATE@ has $((free >> 20)) MB free, and a backup needs $((((free + $(wc -c)) >> 20) + 1)) MB there"
}
# A HEAD before would need leave to list the whole bucket, and the one after would need s3:GetObjectVersion.
send() { s3 copyto --no-check-dest --s3-no-head --multi-thread-streams 0 sealed "$remote/$1"; }
get() { s3 cat "$remote/$1"; }
# Aborts this cluster's uploads that are more than a day old, if the store and the policy let it.
finalize() { s3 backend cleanup --s3-no-head-object -o max-age=24h "$remote/$series-" || :; }
delete() { s3 deletefile "$remote/$1"; }
