#!/bin/sh
# Prometheus reads a key only from its config or a file. METRICS_KEY may be a list; the first is used.
set -eu
key=${METRICS_KEY:-none}
(umask 077 && printf %s "${key%%,*}" >/tmp/metrics-key)
unset METRICS_KEY
exec prometheus "$@"
