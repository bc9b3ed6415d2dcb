"""Builds cluster files from other tools' files, without copying secrets, evaluating templates or contacting hosts."""

from keelwright.importers.ansible import from_ansible
from keelwright.importers.choices import Choices
from keelwright.importers.kubeadm import from_kubeadm
from keelwright.importers.outline import Imported

__all__ = ["Choices", "Imported", "from_ansible", "from_kubeadm"]
