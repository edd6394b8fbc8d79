#!/bin/sh
# Starts Redis with a password, and leaves it in a volume that only the gateway also mounts.
# Unless REDIS_PASSWORD is set, it is a random one. The arguments are Redis's command.
set -eu
password=${REDIS_PASSWORD:-$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')}
printf '%s\n' "$password" >/run/redis/password
chmod 644 /run/redis/password
unset REDIS_PASSWORD
# On standard input, so that the password shows in no process list.
exec "$@" - <<END
requirepass "$(printf '%s\n' "$password" | sed 's/["\\]/\\&/g')"
END
