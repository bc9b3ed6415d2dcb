## `live` or `ready` runs that probe of a component.
case $1 in
  live) exec @LIVENESS@ ;;
  ready) exec @READINESS@ ;;
  *) exit 2 ;;
esac
