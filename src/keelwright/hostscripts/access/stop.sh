## Ends the process group GROUP. sshd ends nothing when a session without a terminal closes.
for signal in TERM KILL; do
  kill -s $signal -- "-$GROUP" 2>/dev/null || exit 0
  for _ in $(seq 30); do
    kill -s 0 -- "-$GROUP" 2>/dev/null || exit 0
    sleep 0.1
  done
done
