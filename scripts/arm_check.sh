#!/usr/bin/env bash
# Runs the back ends' contract tests on aarch64, under qemu. It needs Debian 12, but not root, and installs nothing
# outside the user's cache folder. Arguments take the place of the tests' path, and go to pytest.
#
#   scripts/arm_check.sh [PYTEST ARGUMENTS]
set -euo pipefail
cd "$(dirname "$0")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/kmbackend-arm
python_version=3.11
processor=neoverse-n1

# Unpacks Debian's packages for an architecture, with what they depend on, into a folder of that name.
unpack() {
    local architecture=$1 target=$cache/$2
    shift 2
    [ -d "$target" ] && return
    local state=$target.apt
    mkdir -p "$state"/{lists,archives}/partial
    touch "$state/status"
    local apt=(apt-get -qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
        -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state" -o APT::Sandbox::User=root)
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends "$@"
    for package in "$state"/archives/*.deb; do
        dpkg -x "$package" "$state/root"
    done
    mv "$state/root" "$target"
    rm -rf "$state"
}

unpack "$(dpkg --print-architecture)" qemu qemu-user-static
unpack arm64 root "python$python_version" libstdc++6 libgomp1

requirements=$(python3 -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], "pytest", sep="\n")')
wheels=$cache/wheels-$(sha256sum <<<"$requirements" | cut -c1-12)
if [ ! -d "$wheels" ]; then
    rm -rf "$wheels.draft"
    python3 -m pip install -qq --target "$wheels.draft" --only-binary=:all: --python-version "$python_version" \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 -r <(echo "$requirements")
    mv "$wheels.draft" "$wheels"
fi

export PYTHONHOME=$cache/root/usr
export PYTHONPATH=$wheels
export KMB_TEST_BACKENDS=reference,cpu
# qemu shows the host's /proc/cpuinfo, from which Numba would otherwise take the processor.
export NUMBA_CPU_NAME=$processor
export NUMBA_CPU_FEATURES=+neon,+fp-armv8,+lse,+dotprod
export NUMBA_CACHE_DIR=$cache/kernels
exec "$cache/qemu/usr/bin/qemu-aarch64-static" -cpu "$processor" -L "$cache/root" \
    "$cache/root/usr/bin/python$python_version" -m pytest "${@:-kmbackend/contract}"
