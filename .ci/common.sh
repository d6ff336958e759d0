# What the steps share. They need Debian 12 on x86-64, with apt, pip and micromamba.
#
# All that they make, but for apt's packages, goes in CI_SCRATCH. Set it to keep that for another run.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
repo=$PWD
if [ -z "${CI_SCRATCH:-}" ]; then
    CI_SCRATCH=$(mktemp -d)
    trap 'rm -rf "$CI_SCRATCH"' EXIT
fi
export CI=true CI_SCRATCH VENV=$CI_SCRATCH/venv XDG_CACHE_HOME=$CI_SCRATCH/cache
export PIP_CACHE_DIR=$CI_SCRATCH/pip PIP_ROOT_USER_ACTION=ignore
here=$CI_SCRATCH/$(basename "$0")  # the step's own folder
mkdir -p "$here"

# Usage: locked NAME COMMAND... Steps run side by side, and some things take one at a time.
locked() {
    (flock 9 && "${@:2}" 9>&-) 9>"$CI_SCRATCH/$1.lock"
}

apt_install() {
    local as_root
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    locked apt $as_root apt-get update -qq
    locked apt $as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# Usage: conda_create FOLDER PACKAGE...
conda_create() {
    locked conda micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

# Makes $VENV, which has this checkout installed. Usage: make_venv base|test
make_venv() {
    locked venv make --silent "$VENV/.$1"
}

# What setup.cfg requires, or what one of its extras adds, one a line. Usage: requirements [EXTRA]
requirements() {
    python3 -c 'import sys
from configparser import ConfigParser
setup = ConfigParser()
setup.read("setup.cfg")
if sys.argv[1:]:
    print(setup["options.extras_require"][sys.argv[1]].strip())
else:
    print(setup["options"]["install_requires"].strip())' "$@"
}

# Makes $reference: the digests of all cases, from this machine's own Python and CPU.
reference=$CI_SCRATCH/reference.txt
make_reference() {
    make_venv base
    locked reference _write_reference
}
_write_reference() {
    [ -f "$reference" ] && return
    "$VENV/bin/python" .ci/digests.py >"$reference.part" && mv "$reference.part" "$reference"
}

# Runs a command that prints digests, and fails unless each is the reference's.
same_bits() {
    PYTHONPATH=$repo "$@" | tr -d '\r' >"$here/digests.txt"
    make_reference
    if grep -vxFf "$reference" "$here/digests.txt"; then
        echo "These cases differ from the reference."
        return 1
    fi
    if ! grep --quiet --fixed-strings "'float32', saturate=True)" "$here/digests.txt"; then
        echo "The first case, a saturating cast to float32, did not run."
        return 1
    fi
    echo "$(wc -l <"$here/digests.txt") of $(wc -l <"$reference") cases ran, with the same bits."
}
