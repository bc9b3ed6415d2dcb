## Prints the id of a new process group, waits for a line, and runs COMMAND there. LIMIT is in seconds, and 0 is none.
## Under sudo the group exists only once timeout has made it, so timeout's child prints the id.
# shellcheck disable=SC2016 # The inner shell expands them.
exec timeout -k 5 "$LIMIT" /bin/sh -c 'echo "$1"; read -r _ && exec /bin/sh -c "$2"' sh $$ "$COMMAND"
