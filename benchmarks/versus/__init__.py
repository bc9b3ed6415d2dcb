"""Keelwright and the kubeadm procedure in turn, on lab hosts and under one witness. Needs root."""
