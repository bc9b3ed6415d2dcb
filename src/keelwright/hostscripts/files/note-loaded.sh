# Notes which files the component $1 is about to read, so that a later look can tell if it is up to date.
@FINGERPRINTS@

umask 077
mkdir -p @RUN@/loaded/
# shellcheck disable=SC2086 # A component's name is one word.
fingerprints <@CONFIG@/$1/manifest >@RUN@/loaded/$1
