# shellcheck shell=sh
# shellcheck disable=SC2154 # init.sh sets the variables
# A part of init.sh: the built-in desktops.

start_weston() {
    cat >/run/weston.ini <<END
[core]
idle-time=0
xwayland=true
[shell]
background-color=0xff000000
[keyboard]
keymap_layout=$layout
keymap_variant=$variant
END
    if [ -n "$user" ]; then
        # Xwayland would serve only root, who starts it.
        printf '#!/bin/sh\nexec Xwayland "$@" -ac\n' >/run/Xwayland && chmod +x /run/Xwayland
        printf '[xwayland]\npath=/run/Xwayland\n' >>/run/weston.ini
    fi
    renderer=pixman
    [ -z "$has_3d" ] || renderer=gl
    # Linux offers a virtual GPU's cursor plane only to the legacy KMS interface. Without that plane, weston
    # would draw the pointer into the picture.
    export WESTON_DISABLE_ATOMIC=1
    # Without OpenGL, weston draws the pointer into the picture anyway, so it gets an invisible theme.
    [ ! -d /run/virtgpud/icons ] || export XCURSOR_PATH=/run/virtgpud/icons
    serve /run/user/wayland-0 weston --shell=kiosk --renderer="$renderer" --socket=wayland-0 --config=/run/weston.ini
    unset WESTON_DISABLE_ATOMIC
    # Xwayland itself starts with its first client.
    wait_for_socket /tmp/.X11-unix/X0 $! weston
    [ -z "$user" ] || chmod 777 /tmp/.X11-unix/X0
}

start_xorg() {
    cat >/etc/X11/xorg.conf <<END
Section "InputClass"
Identifier "layout"
Option "XkbLayout" "$layout"
Option "XkbVariant" "$variant"
EndSection
END
    serve /tmp/.X11-unix/X0 Xorg :0 -noreset -br -s 0 -dpms vt1
    # This returns once Xorg serves its clients. Xorg shows no pointer until a client has chosen a shape.
    DISPLAY=:0 xsetroot -cursor_name left_ptr || fail "Xorg did not start"
}

# Starts the session bus and $desktop, and exports the variables by which programs find them.
start_desktop() {
    variables="DISPLAY=:0 XDG_SESSION_TYPE=$desktop DBUS_SESSION_BUS_ADDRESS=unix:path=/run/user/bus"
    [ "$desktop" = x11 ] || variables="$variables WAYLAND_DISPLAY=wayland-0"
    [ -z "$user" ] || chown "$uid:$gid" /run/user
    (
        # shellcheck disable=SC2086,SC2163 # a list of assignments
        export $variables
        exec ${user:+setpriv --reuid "$uid" --regid "$gid" --clear-groups} \
            dbus-daemon --session --nosyslog --address=unix:path=/run/user/bus 3>&-
    ) &
    bus=$!
    # The display servers run as root, and must leave nothing of root's in the user's home.
    home=$HOME HOME=/root
    if [ "$desktop" = x11 ]; then start_xorg; else start_weston; fi
    HOME=$home
    wait_for_socket /run/user/bus "$bus" dbus-daemon
    # shellcheck disable=SC2086,SC2163 # as above
    export $variables
}
