## Ends a handover once no run has held the lock for 45 s, which is time enough to restart a run that was killed.
idle=0
while [ $idle -lt 45 ]; do
  sleep 1
  if flock -n @RUN@/lock true; then idle=$((idle + 1)); else idle=0; fi
done
systemctl --no-block start keepalived
