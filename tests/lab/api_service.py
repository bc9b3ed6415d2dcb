"""Which API servers the `kubernetes` Service sends its clients to."""

_LOG = "journalctl -q -o cat -u kube-apiserver -u keelwright-watchdog@kube-apiserver"


def listed(lab):
    return {each["addresses"][0] for each in lab.get("endpointslice", "kubernetes")["endpoints"]}


def times_taken_out(lab, host, by):
    """By the hooks on the hosts `by`, which come long before the lease expires."""
    line = f"took {lab.address(host)} out of the kubernetes Service"
    return sum(lab.ssh(each, _LOG).count(line) for each in by)
