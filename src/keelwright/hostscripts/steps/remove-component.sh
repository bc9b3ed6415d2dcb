## Stops COMPONENT and deletes its files, which are the arguments. It needs the functions of render/originals.py.
if systemctl cat "$COMPONENT" >/dev/null 2>&1; then systemctl stop "$COMPONENT"; fi
eval "$DELETE_RULES"
for path; do forget_intent "$path"; remove_file "$path"; done
rm -rf "$OWN_CONFIG" "$FINGERPRINTS"
for path; do forget_original "$path"; done
systemctl daemon-reload
