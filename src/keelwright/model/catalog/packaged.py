"""The builds that `source: packages` has."""

# What `source: packages` takes from Debian's stable release follows Debian's own updates.
DEBIAN_BUILD = "debian13"
# Each etcd release, with the Debian release that has it.
PACKAGED_ETCD = {"3.4.23": 12, "3.5.16": 13}
PACKAGED_COREDNS = "1.8.4"
# The release that Debian 13's build began as, which decides what plugins it has.
PACKAGED_CNI_PLUGINS = "1.1.1"

# Debian 13's runc needs a glibc, and conda-forge's a libseccomp, that Debian 12 lacks.
PACKAGED_RUNC = "debian12"
