"""What a host's kernel has now, and what its next boot will bring."""

from keelwright.model.catalog.os_packages import EXTRA_MODULES

# The kernel's command line wins over the file, its last word over an earlier one, and the file's first line.
_SELINUX = r"""
if grep -qsw selinuxfs /proc/filesystems && [ -f /etc/selinux/config ]; then
  mode=$(tr 'A-Z' 'a-z' </etc/selinux/config | sed -n 's/^selinux=[[:space:]]*\([a-z]*\).*/\1/p' | sed -n 1p)
  [ "$mode" = disabled ] || for word in $(tr ' ' '\n' </proc/cmdline | grep -E '^(selinux|enforcing)=[01]$'); do
    case $word in selinux=0) mode=disabled; break ;; enforcing=0) mode=permissive ;; enforcing=1) mode=enforcing ;; esac
  done
  echo "selinux-at-boot $mode"
fi
"""

# By the lists on the disk, since what happens to be loaded differs from one run to the next.
# Where there are none, as in a container, nothing is known to be missing.
SCRIPT = rf"""
kernel=$(uname -r); modules=/lib/modules/$kernel
echo "kernel $kernel"
if [ -f $modules/modules.dep ]; then
  cat $modules/modules.dep $modules/modules.builtin 2>/dev/null |
    grep -oE '^[^:]*/({"|".join(EXTRA_MODULES)})\.ko' | sed 's|.*/|has-module |; s|\.ko$||'
  echo "modules listed"
fi
{_SELINUX}"""
