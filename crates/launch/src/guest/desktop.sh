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
    if [ -n "$has_user" ]; then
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
    [ -z "$hides_cursor" ] || export XCURSOR_PATH=/run/virtgpud/icons
    # Weston's log quotes each text that is copied, so it must not go to the console, which a failed run saves.
    server_log=/run/weston.log
    serve /run/user/wayland-0 weston --shell=kiosk --renderer="$renderer" --socket=wayland-0 --config=/run/weston.ini \
        --log="$server_log"
    unset WESTON_DISABLE_ATOMIC
    # Xwayland itself starts with its first client.
    wait_for_socket /tmp/.X11-unix/X0 $! weston
    server_log=/dev/null
    [ -z "$has_user" ] || chmod 777 /tmp/.X11-unix/X0
}

start_xorg() {
    : >/run/has-xorg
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

# Exports the variables by which programs find the desktop.
export_desktop() {
    export DISPLAY=:0 XDG_SESSION_TYPE="$desktop" DBUS_SESSION_BUS_ADDRESS=unix:path=/run/user/bus
    [ "$desktop" = x11 ] || export WAYLAND_DISPLAY=wayland-0
}

start_bus() {
    (
        export_desktop
        exec ${user:+setpriv --reuid "$uid" --regid "$gid" --clear-groups} \
            dbus-daemon --session --nosyslog --address=unix:path=/run/user/bus 3>&-
    ) &
    bus=$!
}

wait_for_bus() {
    wait_for_socket /run/user/bus "$bus" dbus-daemon
}

# Starts $desktop and the clipboard's agent, as root, and the session bus unless that comes later.
start_desktop() {
    [ -n "$is_bus_late" ] || start_bus
    if [ "$desktop" = x11 ]; then start_xorg; else start_weston; fi
    [ -n "$is_bus_late" ] || wait_for_bus
    export_desktop
    # The agent's port follows that of the notices.
    /run/virtgpud/executor agent "${notices%2}3" 3>&- &
}
