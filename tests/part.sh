#!/usr/bin/env bash
# part.sh NAME COMMAND... runs one part of `make test`. Parts run side by side, so each line gets
# its part's name. The outcome and the times go to build/times.
set -o pipefail
name=$1
shift
unset MAKEFLAGS # or the builds inside would take make's limit on jobs for their own
TIMEFORMAT='%0R %0U %0S'
exec 3>&1
times=$({ time env "$@" 2>&1 | sed -u "s/^/[$name] /" >&3; } 2>&1)
status=$?
read -r elapsed user system <<< "$times"
outcome=passed
((status)) && outcome=FAILED
mkdir -p build
printf '%-26s %s %5d s, %5d s of CPU time\n' "$name" $outcome "$elapsed" $((user + system)) >> build/times
exit $status
