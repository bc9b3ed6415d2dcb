"""Comments on the variables that were not imported. They give names, and never a value."""

import re

from keelwright.importers.ansible import variables
from keelwright.importers.ansible.tickets import Tickets
from keelwright.importers.findings import Findings, nearest, some

_MOST_NAMES = 200
_REASONS = {
    r"ansible_(ssh_)?pass(word)?": "no password is copied. Log in with a key",
    r"ansible_(become|sudo|su)_pass(word)?": "no password is copied. It is asked for, or set ssh.sudoPassword",
    r"ansible_ssh_(common_|extra_)?args": "put SSH options, such as ProxyJump, in ~/.ssh/config",
}
_IN_ANY_CASE = {name.lower(): name for name in sorted(variables.KNOWN)}
_OFTEN_TYPED = (*variables.SSH_HOST, *variables.SSH_PORT, *variables.SSH_USER, *variables.SSH_KEY, "access_ip")


def note(tickets: Tickets, findings: Findings) -> None:
    others: list[str] = []
    for name, value in sorted(tickets.unknown.items()):
        if reason := next((reason for pattern, reason in _REASONS.items() if re.fullmatch(pattern, name)), None):
            value.leave_out(reason)
        elif meant := _IN_ANY_CASE.get(name.lower()):
            value.leave_out(f"to Ansible, this is not `{meant}`")
        elif len(others) < _MOST_NAMES and (meant := nearest(name, (*_OFTEN_TYPED, "kube_version"), 0.91)):
            value.leave_out(f"it may be a misspelt `{meant}`")
        elif re.fullmatch(r"\w{1,80}", name):
            others.append(name)
    if others:
        findings.left_out.append(f"Variables that were not imported: {some(others, _MOST_NAMES)}.")
