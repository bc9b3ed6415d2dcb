#!/bin/sh
# Moves containers back into their own `devices` cgroups, before containerd starts on a host with cgroup v1.
# runc lists a container's processes from there, and containerd kills every container that seems to have none.
for own in /sys/fs/cgroup/devices/kubepods.slice/*/cri-containerd-*.scope \
  /sys/fs/cgroup/devices/kubepods.slice/*/*/cri-containerd-*.scope; do
  [ -d "$own" ] || continue
  # One with groups of its own has placed its processes itself.
  [ -z "$(find "$own" -name cgroup.procs -exec cat {} +)" ] || continue
  find "/sys/fs/cgroup/systemd/${own#/sys/fs/cgroup/devices/}" -name cgroup.procs -exec cat {} + |
    while read -r process; do echo "$process" >"$own/cgroup.procs"; done
done
exit 0
