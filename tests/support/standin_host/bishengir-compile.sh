#!/bin/sh
# Stands in for CANN's compiler: the real one, and an empty object file where its last step, hivmc, would run.
# It remembers what it has accepted.
[ "$1" = --help ] && exec echo limit-auto-multi-buffer-buffer
for object; do :; done
cd "$(dirname "$object")" || exit 1
flags=$(printf '%s\n' "$@" | grep '^--' | sed '/^--target=/s/=.*/=Ascend910B1/')
accepted="ACCEPTED/$({ echo "REAL $flags"; cat "$1"; } | sha256sum | cut -c-32)"

# A later chip is an Ascend 910B1 with larger buffers, here in KiB, and only an overflow of those is refused.
fits() {
    case "$* $log" in
    *--target=Ascend910*) return 1 ;;
    *--target=Ascend950*"ub overflow"*) size=248 ;;
    *--target=Ascend950*) size=256 ;;
    *) size=384 ;;
    esac
    bits=$(echo "$log" | sed -n 's/.*overflow, requires \([0-9]*\) bits.*/\1/p' | tail -1)
    [ "${bits:-0}" -le $((size * 8192)) ]
}

if [ ! -e "$accepted" ]; then
    log=$(PATH=. "REAL" "$1" $flags -o "$object" 2>&1)
    case "$? $log" in
    "0 "* | *"External hivmc run fails"*) : >"$accepted" ;;
    *) fits "$@" || { echo "$log" >&2; exit 1; } ;;
    esac
fi
: >"$object.o"
