"""The script that takes a backup on a master, whoever asks for it and wherever it goes."""

import json
import shlex
from pathlib import PurePosixPath

from keelwright.model import paths
from keelwright.model.spec.cluster import S3, Host
from keelwright.model.spec.syntax.backup import S3_SCHEME
from keelwright.model.state import backups
from keelwright.model.state.backups import (
    CLUSTER_FILE,
    ENCRYPTED,
    LAST_BACKUP,
    MANIFEST,
    PARTIAL,
    PLAIN,
    RECORD,
    SNAPSHOT,
)
from keelwright.render.context import RenderContext
from keelwright.render.outbound import PROXY_VARIABLES, TRUST_VARIABLE

WORK = f"{paths.STATE}/backup-work"
LOCK = f"{paths.RUN}/backup.lock"
# The line after which `streaming_script` prints the archive.
ARCHIVE_FOLLOWS = "archive follows"
_SECONDS_FOR_LOCK = 600
# The bounds on backups that the file did not ask for: their share of the state disk, and what they leave free.
_MOST_PERCENT, _LEAST_FREE_BYTES = 10, 2 << 30

_BASICS = rf"""
set -eu
umask 077
export LC_ALL=C
cause= said=
fail() {{ cause=$1; printf '%s\n' "$cause" >&2; exit 1; }}
last_words() {{ printf '%s\n' "$said" | grep '^[^[:space:]]' | tail -n 1 | cut -c 1-400; }}
# `must ACTIVITY COMMAND...` leaves what the command printed in $said.
must() {{ activity=$1; shift; said=$("$@" 2>&1) || fail "could not $activity: $(last_words)"; }}
json_string() {{ printf '"%s"' "$(printf %s "$1" | tr -c '[:print:]' ' ' | sed 's/[\\"]/\\&/g')"; }}
digest() {{ sha256sum | cut -d ' ' -f 1; }}
# The `date` of uutils does not shorten %3N.
now_as() {{ date -u "+$1.%N" | sed 's/\(\....\).*/\1Z/'; }}
time_of() {{ echo "$1" | sed 's/\(....\)\(..\)\(..T..\)\(..\)/\1-\2-\3:\4:/'; }}
# sh hears only of the last command of a pipeline, so the others leave word that they ended well.
stage() {{ "$@" && : >"{WORK}/${{1##*/}}.done"; }}
"""

# A line for each part, so that a failure can keep the last good one without parsing JSON.
_NOTES = rf"""
noted() {{ sed -n "/^\"$1\": [^n]/ {{ s/^[^ ]* //; s/.$//; p; }}" {LAST_BACKUP} 2>/dev/null || :; }}
note() {{
  since=${{3:-$(noted scheduledSince)}}
  printf '{{"format": 1,\n"scheduledSince": %s,\n"good": %s,\n"failure": %s}}\n' \
    "${{since:-null}}" "${{1:-null}}" "${{2:-null}}" >{LAST_BACKUP}.$$ &&
    sync {LAST_BACKUP}.$$ && mv -T {LAST_BACKUP}.$$ {LAST_BACKUP} || {{ rm -f {LAST_BACKUP}.$$; return 1; }}
}}
note_good() {{ note "{{\"time\": \"$1\", \"location\": $2}}" null; }}
note_failure() {{ note "$(noted good)" "{{\"time\": \"$(now_as %FT%T)\", \"cause\": $(json_string "$1")}}"; }}
"""

NOTE_SCHEDULED = rf"""{_NOTES}
if [ -z "$(noted scheduledSince)" ] && [ -e {paths.IDENTITY} ]; then
  note "$(noted good)" "$(noted failure)" "\"$(date -u +%FT%TZ)\"" || :
fi
"""

# Prints the record's `spec` with a line for each value. JSON is YAML, so it loads as a cluster file.
_CLUSTER_FILE_AWK = r"""
function line_break(  n) { printf "\n"; for (n = 0; n < depth; n++) printf "  " }
NR == 2 {
  size = length($0)
  for (at = index($0, "\"spec\":{") + 7; at <= size; at++) {
    c = substr($0, at, 1)
    if (quoted) {
      if (c == "\\") c = c substr($0, ++at, 1); else if (c == "\"") quoted = 0
      printf "%s", c
    } else if (substr($0, at, 2) == "{}" || substr($0, at, 2) == "[]") printf "%s", substr($0, at++, 2)
    else if (c == "{" || c == "[") { printf "%s", c; depth++; line_break() }
    else if (c == "}" || c == "]") { depth--; line_break(); printf "%s", c; if (!depth) break }
    else if (c == ",") { printf ","; line_break() }
    else if (c == ":") printf ": "
    else { printf "%s", c; quoted = c == "\"" }
  }
  printf "\n"
}
"""

_TAKING = rf"""
ctl() {{ etcdctl --endpoints="$endpoint" --dial-timeout=2s "$@"; }}
number() {{ printf %s "$said" | grep -o "\"$1\":[0-9]*" | head -n 1 | cut -d : -f 2 | grep . || echo 0; }}

# A linearizable read proves a quorum. `endpoint health` would also turn down a member that is only full.
is_healthy() {{
  said=$(ctl --command-timeout=3s get health 2>&1) && said=$(ctl endpoint status -w json 2>&1) || return
  size=$(number dbSize) revision=$(number revision)
  etcd_version=$(printf %s "$said" | grep -o '"version":"[0-9.]*' | head -n 1 | cut -d '"' -f 4)
}}

require_room() {{
  free=$(($(stat -f -c '%a * %S' "$1"))) needed=$(($2 + {paths.SPARE_BYTES}))
  [ $free -ge $needed ] || fail "$1 has $((free >> 20)) MB free, and a backup needs $((needed >> 20)) MB there"
}}

begin() {{
  mkdir -p {paths.RUN}
  exec 7>>{LOCK}
  flock -w {_SECONDS_FOR_LOCK} 7 || fail "another backup has been running here for {_SECONDS_FOR_LOCK} s"
  has_lock=1
  rm -rf {WORK}
  must "make {WORK}" mkdir {WORK}
  cd {WORK}
}}

# Prints "VERSION/COMPACTION HASH" of the member $1 up to the revision $2. Hashes compare only if the first words do.
hash_at() (
  endpoint=$1
  is_healthy && said=$(ctl --command-timeout=10m endpoint hashkv --rev="$2" -w json 2>&1) || exit 0
  echo "$etcd_version/$(number compact_revision) $(number hash)"
)

# A value that has rotted on a member's disk passes every check of that member alone.
agrees_with_peers() {{
  [ $# -gt 1 ] || return 0
  for _ in 1 2 3; do
    own=$(hash_at "$endpoint" $revision) same=1 differing=0 unclear=
    for peer; do
      [ "$peer" != "$endpoint" ] || continue
      case $(hash_at "$peer" $revision) in
        "") ;;
        "$own") same=$((same + 1)) ;;
        "${{own% *}} "*) differing=$((differing + 1)) ;;
        "$etcd_version/"*) unclear=1 ;;
      esac
    done
    # A compaction came in between.
    [ -n "$unclear" ] && [ $((2 * same)) -le $# ] && is_healthy || break
  done
  [ $same -le $differing ] || return 0
  said="its data differs from that of $differing other members, so it may be damaged"
  [ -z "${{only_if_sound:-}}" ] || fail "$endpoint: $said"
  return 1
}}

take_snapshot() {{
  complaints=
  for endpoint; do
    if is_healthy && agrees_with_peers "$@"; then
      check_room
      stamp=$(now_as %Y%m%dT%H%M%S)
      if said=$(ctl snapshot save {SNAPSHOT} 2>&1); then return; fi
      rm -f {SNAPSHOT}.part
    fi
    complaints="$complaints; $endpoint: $(last_words)"
  done
  fail "no etcd member gave a snapshot${{complaints}}"
}}

check_snapshot() {{
  [ "$(head -c -32 {SNAPSHOT} | digest)" = "$(tail -c 32 {SNAPSHOT} | od -An -v -tx1 | tr -d ' \n')" ] ||
    fail "the snapshot from $endpoint does not match its checksum"
  if [ -x $programs/etcdutl ]; then tool=etcdutl; else tool=etcdctl; fi
  must "read the snapshot from $endpoint" env -i $programs/$tool snapshot status {SNAPSHOT} -w json
  # That is the revision of its newest key, which compaction may have put behind the member's.
  [ "$(number revision)" -le $revision ] || revision=$(number revision)
}}

copy_record() {{
  must "copy the record" cp {paths.RECORD} {RECORD}
  head -n 1 {RECORD} | grep -qF "\"$(sed 1d {RECORD} | tr -d '\n' | digest)\"" || fail "{paths.RECORD} is damaged"
  grep -qF "\"clusterUid\":\"$cluster_uid\"" {RECORD} || fail "{paths.RECORD} is that of another cluster"
  awk '{_CLUSTER_FILE_AWK}' {RECORD} >{CLUSTER_FILE}
}}

member() {{ printf '"%s": {{"bytes": %s, "sha256": "%s"}}' $1 "$(stat -c %s $1)" "$(digest <$1)"; }}
# While an upgrade is under way, the record's file is ahead of the data.
kubernetes_version() {{
  for start in '"subject":"kubernetes","old":"' '"kubernetes":{{"version":"'; do
    grep -o "${{start}}[^\"]*" {RECORD} || true
  done | head -n 1 | sed 's/.*"//'
}}
write_manifest() {{
  cat >{MANIFEST} <<END
{{
  "format": {backups.FORMAT},
  "taken": "$(time_of $stamp)",
  "clusterName": "$cluster_name",
  "clusterUid": "$cluster_uid",
  "host": "$host",
  "kubernetesVersion": "$(kubernetes_version)",
  "etcdVersion": "$etcd_version",
  "revision": $revision,
  "files": {{
    $(member {RECORD}),
    $(member {CLUSTER_FILE}),
    $(member {SNAPSHOT})
  }}
}}
END
}}

gather() {{ begin; take_snapshot "$@"; check_snapshot; copy_record; write_manifest; }}
pack() {{
  stage tar -b 256 -cf - {MANIFEST} {RECORD} {CLUSTER_FILE} {SNAPSHOT} | zstd -q -c --check && [ -e tar.done ]
}}

has_lock=
finish() {{
  status=$?
  trap '' HUP INT TERM PIPE
  set +e
  cd /
  [ -z "$has_lock" ] || rm -rf {WORK}
  [ $status = 0 ] || on_failure
  exit $status
}}
trap finish EXIT
trap 'cause="it was interrupted"; exit 1' HUP INT TERM PIPE
"""

_FOLDER = rf"""
prepare() {{ must "make $folder" mkdir -p "$folder"; }}
check_room() {{
  if [ "$(stat -L -c %d "$folder")" = "$(stat -c %d {WORK})" ]; then
    require_room "$folder" $((2 * size))
  else
    require_room {paths.STATE} $size
    require_room "$folder" $size
  fi
}}
list() {{ find "$folder/." -maxdepth 1 -type f -printf '%f\n'; }}
put() {{ cat >"$folder/$1" && sync "$folder/$1"; }}
# dd empties the cache, so that it is the disk that answers.
get() {{ dd if="$folder/$1" iflag=nocache count=0 status=none || :; cat "$folder/$1"; }}
rename() {{ mv -T "$folder/$1" "$folder/$2" && sync "$folder"; }}
delete() {{ rm -f "$folder/$1"; }}
"""

_RCLONE_FOLDER = "@rclone@"
_BUCKET = f"""
s3() (
  # A subshell, so that the key is in no other program's environment.
  unset {" ".join(PROXY_VARIABLES)}
  load_credentials
  unset AWS_CA_BUNDLE AWS_PROFILE AWS_SESSION_TOKEN
  # By a descriptor, since a backup before a change comes before the change's files.
  [ -z "$authorities" ] || export {TRUST_VARIABLE}=/dev/fd/5
  exec {_RCLONE_FOLDER}/rclone --config /dev/null --s3-env-auth=false --s3-no-check-bucket -q \\
    --contimeout 10s --timeout 2m --retries 1 --low-level-retries 4 "$@" 5<<END
$authorities
END
)
prepare() {{ must "list $destination" list; }}
check_room() {{ require_room {paths.STATE} $size; }}
list() {{ s3 lsf --files-only "$remote"; }}
put() {{ s3 rcat "$remote/$1"; }}
get() {{ s3 cat "$remote/$1"; }}
rename() {{ s3 moveto "$remote/$1" "$remote/$2"; }}
delete() {{ s3 deletefile "$remote/$1"; }}
"""

_STORING = rf"""
name=
on_failure() {{
  [ -z "$name" ] || delete "$name{PARTIAL}" 2>/dev/null
  note_failure "${{cause:-it ended with status $status}}"
}}
# The names in $said that are this cluster's and end in $1, the oldest first.
ours() {{ printf '%s\n' "$said" | grep -xE "$series-{backups.STAMP}\.tar\.zst(\.age)?$1" | sort; }}
before() {{ awk -v limit="$series-$1" '$0 < limit'; }}
stamp_at() {{ TZ=UTC0 date -u -d "$1" +%Y%m%dT%H%M%S; }}
remember() {{
  at=${{1#"$series"-}}
  note_good "$(time_of "${{at%{PLAIN}*}}")" "${{destination_json%\"}}/$1\""
}}

upload() {{
  mkfifo copy
  digest <copy >written &
  stage pack | stage seal | stage tee copy | put "$name{PARTIAL}" || return
  wait
  [ -e pack.done ] && [ -e seal.done ] && [ -e tee.done ]
}}
read_back() {{ stage get "$name{PARTIAL}" | digest >read && [ -e get.done ]; }}

store() {{
  name=$series-$stamp$suffix
  must "write to $destination" upload
  must "read $name back" read_back
  [ -s read ] && [ "$(cat read)" = "$(cat written)" ] || fail "$name was not read back as it was written"
  must "rename $name" rename "$name{PARTIAL}" "$name"
  must "write {LAST_BACKUP}" remember "$name"
}}

# Only what is older than the new one, so that two runs at once cannot delete each other's.
prune() {{
  must "list $destination" list
  surplus=$(ours "" | before $stamp | head -n -$((keep - 1)))
  for old in $surplus $(ours '\{PARTIAL}' | before "$(stamp_at '1 day ago')"); do
    is_way_back "$old" || must "delete $old" delete "$old"
  done
  [ -n "$is_bounded" ] || return 0
  must "list $destination" list
  # The one before the new one stays in any case.
  for old in $(ours "" | before $stamp | head -n -1); do
    takes_too_much || break
    is_way_back "$old" || must "delete $old" delete "$old"
  done
}}
# The backup that the last upgrade or migration took.
is_way_back() {{ grep -q "\"backup\":\"[^\"]*/$1\"" {RECORD}; }}
takes_too_much() {{
  [ $(($(stat -f -c '%a * %S' "$folder"))) -lt {_LEAST_FREE_BYTES} ] ||
    [ $(($(du -sk "$folder/." | cut -f 1) * 1024)) -gt $(($(stat -f -c '%b * %S' "$folder") / 100 * {_MOST_PERCENT})) ]
}}

# Ends the script if another master stores this period's backup in time. Each rank waits longer.
yield_to_others() {{
  [ $rank -gt 0 ] || return 0
  began=$(date +%s) size=0
  period=$(stamp_at "@$((began - 10))")
  for endpoint; do if is_healthy; then break; fi; done
  while :; do
    must "list $destination" list
    # A name from the future must not stand in for every backup until then.
    newest=$(ours "" | before "$(stamp_at '1 minute')" | tail -n 1)
    if [ -n "$newest" ] && [ -z "$(echo "$newest" | before $period)" ]; then
      must "write {LAST_BACKUP}" remember "$newest"
      printf '%s\n' "$destination/$newest"
      exit 0
    fi
    [ $(($(date +%s) - began)) -lt $((rank * (turn_seconds + size / 5000000))) ] || return 0
    sleep 3
  done
}}
"""


def streaming_script(context: RenderContext, host: Host, *, is_last_resort: bool = True) -> str:
    """Prints the archive, unencrypted, for the workstation to store.

    A host whose own member is damaged has a doubtful disk, and leaves the backup to another if there is one.
    """
    return f"""\
{_taking(context, host)}
only_if_sound={"1" if host.is_etcd and not is_last_resort else ""}
check_room() {{ require_room {paths.STATE} $size; }}
on_failure() {{ :; }}
gather "$@" </dev/null
echo {ARCHIVE_FOLLOWS}
pack </dev/null
"""


def storing_script(
    context: RenderContext, host: Host, to: str, keep: int, credentials: str, *, rank: int = 0, turn_seconds: int = 30
) -> str:
    """Prints the new backup's location. `credentials` is sh that does what `rclone_environment` does."""
    recipients = context.spec.backup.recipients
    backups.require_recipients(to, recipients)
    if to.startswith(S3_SCHEME):
        path = PurePosixPath(to.removeprefix(S3_SCHEME))
        destination = f"{S3_SCHEME}{path}"
        place = _variables(remote=f":s3:{path}", authorities="".join(context.spec.trust))
        bucket = _BUCKET.replace(_RCLONE_FOLDER, paths.unpacked(context.dependency("rclone")))
        place += f"load_credentials() {{\n{credentials}}}{bucket}"
    else:
        path = PurePosixPath(to)
        destination = f"{backups.HOST_SCHEME}{host.name}{path}".rstrip("/")
        place = _variables(folder=path) + _FOLDER
    if recipients:
        age = paths.unpacked(context.dependency("age"))
        seal = shlex.join((f"{age}/age", *(f"--recipient={each}" for each in recipients)))
        warning = ""
    else:
        seal, warning = "cat", "echo 'warning: the backup holds every key, and is not encrypted' >&2\n"
        warning *= not backups.is_in_state_folder(to)
    settings = _variables(
        series=backups.series_of(context.record),
        suffix=PLAIN + ENCRYPTED * bool(recipients),
        destination=destination,
        destination_json=json.dumps(destination),
        keep=keep,
        is_bounded="1" if to == backups.DEFAULT_FOLDER and not context.spec.backup.to else "",
        rank=rank,
        turn_seconds=turn_seconds,
    )
    return f"""\
{_taking(context, host)}{_NOTES}{settings}{place}{_STORING}
seal() {{ {seal}; }}
yield_to_others "$@"
prepare
gather "$@"
store
prune
{warning}printf '%s\\n' "$destination/$name"
"""


def rclone_environment(s3: S3, **proxy: str) -> str:
    settings = _variables(
        RCLONE_S3_PROVIDER="Other" if s3.endpoint else "AWS",
        RCLONE_S3_ENDPOINT=s3.endpoint or "",
        RCLONE_S3_REGION=s3.region,
        RCLONE_S3_ACCESS_KEY_ID=s3.access_key_id,
        RCLONE_S3_SECRET_ACCESS_KEY=s3.secret_access_key,
        **proxy,
    )
    return f"set -a\n{settings}set +a\n"


def noting_script(good: backups.GoodBackup) -> str:
    """For a backup that the workstation has stored."""
    return _NOTES + shlex.join(("note_good", good.time.isoformat(), json.dumps(good.location)))


def _taking(context: RenderContext, host: Host) -> str:
    """Leaves etcd's endpoints in "$@"."""
    access = context.etcd_access(host)
    files = {"cacert": access.ca, "cert": access.cert, "key": access.key}
    tls = shlex.join(f"--{flag}={path}" for flag, path in files.items() if path)
    return f"""\
{_BASICS}{_variables(cluster_name=context.spec.name, cluster_uid=context.record.cluster_uid, host=host.name)}\
set -- {shlex.join(access.endpoints)}
programs={paths.current("etcd")}
[ -x $programs/etcdctl ] || programs={paths.unpacked(context.etcd_binary)}
# A proxy or an ETCDCTL_ setting of the host's would lead it astray.
etcdctl() {{ env -i $programs/etcdctl {tls} "$@"; }}
{_TAKING}"""


def _variables(**values: object) -> str:
    return "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items())
