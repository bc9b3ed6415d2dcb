## The sysctls, modules and packages that the cluster file has asked this host for. It needs the function `tag`.
if [ -e "$SYSCTLS_FILE" ]; then
  sed -n 's/^\([a-z][^ ]*\) =.*/\1/p' "$SYSCTLS_FILE" | tr ./ /. |
    (cd "$SYSCTLS" && xargs -r -d '\n' grep -asH '' --) | tag sysctl
fi
[ ! -d "$RESULTS/sysctls" ] || cat "$RESULTS"/sysctls/* 2>/dev/null | tag sysctl-result
[ ! -d "$EARLIER_VALUES" ] || cat "$EARLIER_VALUES"/* 2>/dev/null | tag sysctl-earlier
[ ! -e "$MODULES_FILE" ] || grep -s '^[A-Za-z0-9_]' "$MODULES_FILE" | while read -r name; do
  if [ -d "$LOADED_MODULES/$(printf %s "$name" | tr - _)" ] || [ -e "$RESULTS/modules/$name" ]; then
    echo "module-loaded $name"
  fi
done
# shellcheck disable=SC2046 # It is a list of names.
if [ -s "$ASKED_PACKAGES" ]; then installed_of $(cat "$ASKED_PACKAGES") | tag package; fi
