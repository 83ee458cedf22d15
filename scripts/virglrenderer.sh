# shellcheck shell=bash
# The part of scripts/setup that provides virglrenderer.
#
# OpenGL needs its release 1.0, and Vulkan 1.2. On a Debian with an older one, we build 1.1 with the changes
# in crates/virgl-sys/patches. That build is static and has its own libepoxy and render server, so virtgpud then runs on
# any host with a driver.

VIRGL_SOURCE=v/virglrenderer/virglrenderer_1.1.0.orig.tar.bz2:5c680ab2dec434b28252fd2353f1e212d4d87beedbf6c1e74ae7e3d0f655b1bd
EPOXY_SOURCE=libe/libepoxy/libepoxy_1.5.10.orig.tar.gz:a7ced37f4102b745ac86d6a70a9da399cc139ff168ba6b8002b4d8d43c900c15
VIRGL_PACKAGES=(binutils bzip2 meson ninja-build patch python3-yaml libdrm-dev libgbm-dev libegl-dev libvulkan-dev)
# By default, virglrenderer ends a context at any error of OpenGL, where OpenGL itself just skips the call.
VIRGL_OPTIONS=(-Dplatforms=egl -Dvenus=true -Dcheck-gl-errors=false)
VIRGL_PREFIX=/usr/local/lib/virtgpud
# pkgconf turns to this file only if the system has no virglrenderer.pc. .cargo/config.toml always finds ours.
VIRGL_FALLBACK=/usr/local/lib/pkgconfig/virtgpud-virglrenderer.pc
# There an older setup has put a file that hides the system's.
VIRGL_OLD_PC=/usr/local/lib/pkgconfig/virglrenderer.pc

# Takes a folder, a source and meson's options. Libraries in the folder's `epoxy` come first.
build_with_meson() {
    local work=$1 archive=${2%:*} name patch
    name=$(basename "$(dirname "$archive")")
    download "$archive" "${2#*:}" "$work"
    mkdir "$work/$name"
    tar -xf "$work/${archive##*/}" -C "$work/$name" --strip-components=1 --no-same-owner
    for patch in "$ROOT/crates/virgl-sys/patches/$name"/*.patch; do
        patch --silent --fuzz=0 --strip=1 --directory="$work/$name" --input="$patch"
    done
    (
        # meson's helper scripts must find the distribution's Python modules.
        export PATH=/usr/bin:/bin PKG_CONFIG_PATH=$work/epoxy/lib/pkgconfig
        meson setup "$work/$name/build" "$work/$name" --libdir=lib \
            --buildtype=release -Ddefault_library=static "${@:3}" && meson install -C "$work/$name/build"
    ) >"$work/log" 2>&1 || {
        tail -n 40 "$work/log" >&2
        die "$name did not build"
    }
}

build_epoxy() {
    build_with_meson "$1" "$EPOXY_SOURCE" --prefix="$1/epoxy" -Degl=yes -Dglx=no -Dx11=false -Dtests=false
}

describe_virglrenderer() {
    cat <<END
Name: virglrenderer
Description: virtgpud's own build of virglrenderer
Version: 1.1.0
Provides: virglrenderer = 1.1.0
Libs: -L$VIRGL_PREFIX/lib -lvirglrenderer -lvirgl-epoxy -lvulkan -ldl -lm -pthread
Cflags: -I$VIRGL_PREFIX/include/virgl
END
}

virglrenderer_fingerprint() {
    cat "${BASH_SOURCE[0]}" "$ROOT"/crates/virgl-sys/patches/*/*.patch | sha256sum
}

build_virglrenderer() {
    install_packages "${VIRGL_PACKAGES[@]}"
    say "Building a static virglrenderer in $VIRGL_PREFIX, announced by $VIRGL_FALLBACK"
    local work out pc
    work=$(mktemp -d)
    out=$work/staged$VIRGL_PREFIX
    # shellcheck disable=SC2064 # the variable is gone by the time the trap runs
    trap "rm -rf '$work'" EXIT
    build_epoxy "$work"
    DESTDIR=$work/staged build_with_meson "$work" "$VIRGL_SOURCE" --prefix="$VIRGL_PREFIX" "${VIRGL_OPTIONS[@]}"
    # build.rs links the server into virtgpud. It shares no symbol, so any virglrenderer can be beside it.
    ld --relocatable -o "$work/render-server.o" "$work"/virglrenderer/build/server/*.p/*.o "$out/lib/libvirglrenderer.a"
    objcopy --redefine-sym main=virgl_render_server_main --keep-global-symbol virgl_render_server_main "$work/render-server.o"

    as_root install -D -m 644 -t "$VIRGL_PREFIX/lib" "$out/lib/libvirglrenderer.a" "$work/render-server.o"
    as_root install -D -m 644 "$work/epoxy/lib/libepoxy.a" "$VIRGL_PREFIX/lib/libvirgl-epoxy.a"
    as_root install -D -m 644 -t "$VIRGL_PREFIX/include/virgl" "$out"/include/virgl/*
    as_root install -D -s -t "$VIRGL_PREFIX/libexec" "$out/libexec/virgl_render_server"
    (cd "$work" && tail -n +1 {libepoxy,virglrenderer}/COPYING) | as_root install -m 644 /dev/stdin "$VIRGL_PREFIX/notices"
    for pc in "$VIRGL_PREFIX/lib/pkgconfig/virglrenderer.pc" "$VIRGL_FALLBACK"; do
        describe_virglrenderer | as_root install -D -m 644 /dev/stdin "$pc"
    done
    if grep -qsx "prefix=$VIRGL_PREFIX" "$VIRGL_OLD_PC"; then as_root rm "$VIRGL_OLD_PC"; fi
    virglrenderer_fingerprint | as_root install -m 644 /dev/stdin "$VIRGL_PREFIX/fingerprint"
}

# A build with AddressSanitizer, for scripts/test sanitizers.
ensure_sanitized_virglrenderer() {
    virglrenderer_fingerprint | cmp -s - "$SANITIZED_VIRGL/fingerprint" && return
    install_packages "${VIRGL_PACKAGES[@]}"
    say "Building virglrenderer with AddressSanitizer in $SANITIZED_VIRGL"
    local work
    work=$(mktemp -d)
    build_epoxy "$work"
    build_with_meson "$work" "$VIRGL_SOURCE" --prefix="$SANITIZED_VIRGL" "${VIRGL_OPTIONS[@]}" \
        -Db_sanitize=address -Db_lundef=false -Dc_args='-O1 -g'
    cp "$work/epoxy/lib/libepoxy.a" "$SANITIZED_VIRGL/lib/libvirgl-epoxy.a"
    virglrenderer_fingerprint >"$SANITIZED_VIRGL/fingerprint"
    rm -rf "$work"
}

ensure_virglrenderer() {
    virglrenderer_fingerprint | cmp -s - "$VIRGL_PREFIX/fingerprint" && return
    if [[ ! $(installed_version virgl-server) ]]; then refresh_package_lists; fi
    if [[ $(debian_mirror) ]] && ! at_least "$(candidate_version libvirglrenderer-dev)" 1.2.0; then
        build_virglrenderer
    else
        install_packages libvirglrenderer-dev virgl-server
    fi
}
