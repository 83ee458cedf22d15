#!/bin/sh
# The init of a guest of `virtgpud run` or `start`. It sets the guest up, and then leaves the virtio
# port to the executor. It never exits; the host ends the VM.
#
# Each program that starts costs an emulated CPU up to a tenth of a second, so this starts few, and
# prefers the initrd's busybox.
#
# Descriptor 3 is the virtio port. Servers start with `3>&-`, so that only the executor holds it.
export PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8 XDG_RUNTIME_DIR=/run/user
# The defaults of the settings, which the launcher writes in guest_setup.rs. These come with the initrd:
is_bare='' has_desktop='' network='' desktop='' has_3d='' hides_cursor='' layout='' variant='' has_user='' host_root=''
is_container='' has_root_disk=''
# These come only in wait_for_settings, so that no template depends on them:
folder='' shares='' exports='' needs_vulkan='' host_uid='' host_home=''
user='' name='' uid=0 gid=0 group_name='' has_own_group=''
server_log=/dev/null
# shellcheck source=/dev/null
. /run/virtgpud/settings
# shellcheck source=crates/launch/src/guest/files.sh
. /run/virtgpud/files.sh
# shellcheck source=crates/launch/src/guest/desktop.sh
. /run/virtgpud/desktop.sh

# Runs a program of busybox, which starts faster than the image's.
quick() { /run/busybox "$@"; }

# Tells the host what has failed, and waits for it to end the VM.
fail() {
    echo "$*" >&3
    while :; do /usr/bin/sleep 1000; done
}

# serve SOCKET COMMAND...
# Starts a server, whose output goes to the console, and waits for its socket.
serve() {
    socket=$1
    shift
    "$@" 3>&- &
    wait_for_socket "$socket" $! "$1"
}

# wait_for_socket SOCKET PID NAME
# Waits until a server has made its socket, and fails if the server ends first. The console then gets $server_log.
wait_for_socket() {
    until [ -S "$1" ]; do
        kill -0 "$2" || { quick cat "$server_log"; fail "$3 did not start"; }
        quick sleep 0.02
    done
}

# libinput and Xorg find devices through udev. Rules that only start programs are masked, and so are
# the long ones for hardware that this machine lacks.
start_udev() {
    for rules in 65-libwacom 80-drivers 80-libinput-device-groups 90-libinput-fuzz-override \
        60-autosuspend 60-persistent-storage 60-persistent-storage-mtd 60-persistent-storage-tape 60-sensor 78-sound-card; do
        : >"/run/udev/rules.d/$rules.rules"
    done
    # A program that drops its rights would otherwise render on the guest's CPU, with no warning.
    echo 'SUBSYSTEM=="drm|input|sound", MODE="0666"' >/run/udev/rules.d/99-access.rules
    echo 'SUBSYSTEM=="drm", ACTION=="change", TEST=="/run/has-xorg", RUN+="/run/virtgpud/follow-monitors"' \
        >/run/udev/rules.d/99-follow.rules
    /usr/lib/systemd/systemd-udevd --daemon --resolve-names=never --children-max=1 3>&-
}

# Tells udev of the devices that were there before it.
announce_devices() {
    for device in /sys/class/drm/card? /sys/class/drm/renderD* /sys/class/input/input* /sys/class/input/event*; do
        [ ! -e "$device" ] || echo add >"$device/uevent"
    done
}

# Waits until udev has handled the render nodes, the input devices and the sound card.
wait_for_udev() {
    for device in /sys/class/drm/renderD* /sys/class/input/event* /sys/class/sound/*; do
        [ -e "$device/dev" ] || continue
        read -r number <"$device/dev"
        until [ -e "/run/udev/data/c$number" ]; do quick sleep 0.02; done
    done
}

# A template is saved while this waits. The guest also gets the time and new random numbers here.
wait_for_settings() {
    settings=$(/run/virtgpud/executor wait "$notices" <&3) || fail "the settings did not come"
    eval "$settings"
}

# Sets the fixed addresses of QEMU's user-mode network.
start_network() {
    modprobe virtio_net &&
        quick ip address add 10.0.2.15/24 dev eth0 &&
        quick ip link set eth0 up &&
        quick ip route add default via 10.0.2.2
}

prepare_root() {
    [ -z "$host_root$is_container" ] || mount_root || fail "the root for commands did not mount"
    [ -z "$is_container" ] || complete_container || fail "the root image has no room for /etc and /tmp"
}

set_name_server() {
    quick rm -f "$root/etc/resolv.conf" && echo 'nameserver 10.0.2.3' >"$root/etc/resolv.conf"
}

until set -- /dev/vport*p[12] && [ $# = 2 ]; do quick sleep 0.02; done
exec 3<>"$1"
notices=$2
quick mkdir -p /run/udev/rules.d
quick mkdir -m 1777 /tmp/.X11-unix
quick mkdir -m 700 /run/user
start_udev
announce_devices
echo guest >/proc/sys/kernel/hostname
quick ip link set lo up
[ ! -L /run/virtgpud/modules ] && [ ! -d /run/virtgpud/modules ] || mount_modules || fail "the kernel's modules did not mount"
[ -z "$network" ] || start_network || fail "the network did not start"
serve /run/seatd.sock seatd
# A kernel of the user's own may have no such driver.
[ -z "$has_desktop$desktop" ] || modprobe --quiet virtio_snd

if [ -n "$is_bare" ]; then
    modprobe virtiofs
    # This reads Mesa into memory, and so spares each desktop the unpacking of it.
    [ -z "$has_desktop" ] || eglinfo -B -a gles -p surfaceless >/dev/null 2>&1
    # The rescan alone is to find the devices that are plugged in. ACPI's own hotplug would be slower, and give them no addresses.
    echo mask >/sys/firmware/acpi/interrupts/gpe01
    wait_for_settings
    echo 1 >/sys/bus/pci/rescan
fi
wait_for_udev
# For programs that read the keyboard without a desktop.
export XKB_DEFAULT_LAYOUT="$layout" XKB_DEFAULT_VARIANT="$variant"
# The session bus needs the user and their home, and these two options change those.
is_bus_late=$has_user$host_root
[ -z "$desktop" ] || start_desktop
# The prefix of the tree in which commands run. It is empty if that is the guest's own.
root=''
# A disk never changes, so a template can have it mounted. A folder of the host may change.
[ -z "$has_root_disk" ] || prepare_root
[ -n "$is_bare" ] || wait_for_settings

[ -n "$has_root_disk" ] || prepare_root
[ -z "$host_root" ] || HOME=$host_home
[ -z "$user" ] || add_user || fail "the user could not be added"
eval "mount_shared_folders $shares" || fail "a shared folder did not mount"
[ -z "$network" ] || set_name_server || fail "the name server could not be set"
[ -z "$user" ] || quick chown -R "$uid:$gid" /run/user /run/seatd.sock
[ -z "$desktop" ] || [ -z "$is_bus_late" ] || { start_bus && wait_for_bus; }
# Programs would otherwise take the guest's own lavapipe, on the guest's CPU.
set -- "$root"/usr/share/vulkan/icd.d/virtio_*
[ -z "$needs_vulkan" ] || [ ! -e "$1" ] || export VK_LOADER_DRIVERS_SELECT='virtio_*'

(
    eval "$exports"
    exec /run/virtgpud/executor serve "$notices" "$root/" "$folder" "$uid" "$gid" <&3 3>&-
)
fail "the program that runs commands has ended"
