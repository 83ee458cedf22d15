#!/bin/sh
# The test guest's init: a shell that takes its commands from the harness, over a virtio port.
export PATH=/run/virtgpud:/usr/sbin:/usr/bin HOME=/root XDG_RUNTIME_DIR=/run/user LANG=C.UTF-8
mkdir -m 700 /run/user

# The kernel's command line may name a terminal instead.
find_port() {
    for folder in /sys/class/virtio-ports/*; do
        read -r name <"$folder/name" && [ "$name" = shell ] && echo "/dev/${folder##*/}"
    done 2>/dev/null
}
until port=${terminal:-$(find_port)}; [ -c "$port" ]; do sleep 0.05; done
exec 3<>"$port"
[ -z "${terminal:-}" ] || stty raw -echo <&3
mkfifo /run/next-init
printf '\n@@ booted\n' >&3
# Through a pipe, so that the shell is never interactive.
cat <&3 | sh 2>&1 | cat >&3 &

# A test may name another init here. The shell goes on beside it.
read -r program </run/next-init
exec "$program" 3>&-
