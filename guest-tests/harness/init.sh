#!/bin/sh
# The test guest's init: a shell that takes its commands from the harness, over a virtio port.
export PATH=/run/virtgpud:/usr/sbin:/usr/bin HOME=/root XDG_RUNTIME_DIR=/run/user LANG=C.UTF-8
mkdir -m 700 /run/user

until port=$(echo /dev/vport*) && [ -c "$port" ]; do sleep 0.05; done
exec 3<>"$port"
printf '\n@@ booted\n' >&3
exec sh <&3 >&3 2>&3
