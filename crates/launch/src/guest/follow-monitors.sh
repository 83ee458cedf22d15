#!/bin/sh
# udev runs this under the X11 desktop when a monitor has changed. Each gets its preferred mode, side by side.
export DISPLAY=:0 PATH=/usr/bin
# Xorg, and with it the kernel, probes the monitors again only when a client queries them.
xrandr --query >/dev/null
previous=''
for connector in /sys/class/drm/card?-*; do
    output=${connector#*/card?-}
    set -- "$@" --output "$output"
    read -r status <"$connector/status"
    if [ "$status" != connected ]; then
        set -- "$@" --off
        continue
    elif [ -n "$previous" ]; then
        set -- "$@" --auto --right-of "$previous"
    else
        set -- "$@" --auto --pos 0x0
    fi
    previous=$output
done
exec xrandr "$@"
