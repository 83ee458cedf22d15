# shellcheck shell=bash
# What the scripts share: where things are, and how they report.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/virtgpud
# Where scripts/setup --sanitizers installs its virglrenderer, and the tests find it.
export SANITIZED_VIRGL=$CACHE/sanitized-virgl
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$CACHE/target}
# The tools and the toolchain that scripts/setup installs may not be on the caller's PATH.
export PATH=$CACHE/tools/bin:${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
# With these options, cargo also builds the optional program virtgpud-encoder.
# shellcheck disable=SC2034 # the other scripts use it
WITH_ENCODER=(--features virtgpud-encoder/libavcodec)

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

usage() {
    printf 'usage: %s\n' "$*" >&2
    exit 2
}

# Cargo goes by file times, so it would take another checkout's newer build for this one's.
claim_build_cache() {
    local owner=$CARGO_TARGET_DIR/checkout
    if [[ -f $owner && $(<"$owner") != "$ROOT" ]]; then
        cargo clean --quiet --manifest-path "$ROOT/Cargo.toml" --workspace
        cargo clean --quiet --manifest-path "$ROOT/Cargo.toml" --workspace --release
    fi
    mkdir -p "$CARGO_TARGET_DIR"
    echo "$ROOT" >"$owner"
}
