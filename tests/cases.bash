# shellcheck shell=bash
# For test scripts, which nonic_script_tests runs as: SCRIPT BUILD_FOLDER CASE. A case is a function
# named test_CASE. Source this file first, and end with run_case.
set -euo pipefail

build=$(realpath "$1")
case_name=$2
# shellcheck disable=SC2034 # For the scripts.
nonic=$build/nonic

work=$(realpath "$(mktemp -d -t nonic-XXXXXXXX)")
trap 'rm -rf "$work"' EXIT
cd "$work"

unset LD_PRELOAD LD_LIBRARY_PATH ASAN_OPTIONS NONIC_{MEMORY,NET,PORT,PATH,FAULT,CAPTURE}
export LC_ALL=C NONIC_FABRIC=${work##*/}

fail() {
    echo "$case_name: $1" >&2
    exit 1
}

skip() {
    echo "skipped: $1"
    exit 77
}

# expect STATUS PATTERN COMMAND...: the pattern is a wildcard for all that the command prints.
expect() {
    local wanted=$1 pattern=$2 output status=0
    shift 2
    output=$("$@" 2>&1) || status=$?
    # shellcheck disable=SC2053
    [[ $status == "$wanted" && $output == $pattern ]] ||
        fail "$*"$'\n'"wanted status $wanted and: $pattern"$'\n'"got status $status and: $output"
}

# Sets `unshare` to a command that runs its arguments as root of the given new namespaces.
need_namespaces() {
    unshare=(unshare --map-root-user "$@")
    "${unshare[@]}" true 2>/dev/null || skip "this host allows no user namespaces"
}

run_case() {
    "test_$case_name"
}
