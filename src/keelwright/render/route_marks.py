"""What identifies the built-in pod network's routes and firewall rules."""

from keelwright.model import paths
from keelwright.model.services import POD_NETWORK

TABLE = paths.config(POD_NETWORK, "routes")
# No routing daemon uses this number, and NetworkManager leaves routes of a protocol that it does not know alone.
PROTOCOL = 75
NFT_TABLE = "inet keelwright"
