## The kernel's modules, and the SELinux mode of the next boot.
kernel=$(uname -r); modules=/lib/modules/$kernel
echo "kernel $kernel"
## The lists on disk decide, since the loaded modules differ from run to run. A container has none, and lacks nothing.
if [ -f "$modules/modules.dep" ]; then
  cat "$modules/modules.dep" "$modules/modules.builtin" 2>/dev/null |
    grep -oE "^[^:]*/($MODULES_PATTERN)\.ko" | sed 's|.*/|has-module |; s|\.ko$||'
  echo "modules listed"
fi
## The file's first setting counts. The kernel's command line overrides it, and there the last setting counts.
if [ -f /etc/selinux/config ] && grep -qsw selinuxfs /proc/filesystems; then
  mode=$(tr '[:upper:]' '[:lower:]' </etc/selinux/config | sed -n 's/^selinux=[[:space:]]*\([a-z]*\).*/\1/p' | sed -n 1p)
  words=$(tr ' ' '\n' </proc/cmdline | grep -E '^(selinux|enforcing)=[01]$' || true)
  [ "$mode" = disabled ] || for word in $words; do
    case $word in selinux=0) mode=disabled; break ;; enforcing=0) mode=permissive ;; enforcing=1) mode=enforcing ;; esac
  done
  echo "selinux-at-boot $mode"
fi
