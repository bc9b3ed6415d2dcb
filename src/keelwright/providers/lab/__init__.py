"""Hosts with their own systemd, sshd, address and disks, made of namespaces on the workstation."""
