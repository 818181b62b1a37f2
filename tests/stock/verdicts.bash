# shellcheck shell=bash
# Judges what the two sides of scripts/pair.bash printed. Source this file in place of that one.

# shellcheck source=scripts/pair.bash
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/pair.bash"

skip() {
    echo "skipped: $1"
    exit 77
}

# expect SIDE PATTERN [COUNT]: that many lines of the side's output match, or at least one.
expect() {
    local count
    count=$(grep -Ec -- "$2" "$work/$1") || true
    ((${3:-0} ? count == ${3:-0} : count > 0)) || fail "$count lines of the $1 match '$2'"
}

expect_both() {
    expect server "$@"
    expect client "$@"
}

forbid() {
    ! grep -Eq -- "$1" "$work/server" "$work/client" || fail "the output matches '$1'"
}
