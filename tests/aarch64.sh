#!/bin/sh
# Runs the CPU kernels' tests, and tiny models on the decoder, on an emulated 64-bit ARM CPU.
# It needs Debian 12 with qemu-user-static and Python 3.11, and installs only into build/aarch64.
# Arguments replace the usual selection of tests. Emulation shows correctness, never speed.
set -eu
cd "$(dirname "$0")/.."
HOME_ARM=${AARCH64_FOLDER:-$PWD/build/aarch64}
ROOT=$HOME_ARM/root SITE=$HOME_ARM/site APT=$HOME_ARM/apt

if [ ! -e "$ROOT/usr/bin/python3.11" ]; then
    mkdir -p "$APT/lists/partial" "$APT/archives/partial"
    touch "$APT/status"
    apt_arm() {
        apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64 \
            -o Dir::State="$APT" -o Dir::State::status="$APT/status" -o Dir::Cache="$APT" "$@"
    }
    apt_arm update
    apt_arm install --download-only --no-install-recommends python3.11 libstdc++6 libgomp1
    for package in "$APT"/archives/*.deb; do dpkg-deb --extract "$package" "$ROOT"; done
    python3.11 -m compileall -q -j 0 "$ROOT/usr/lib/python3.11" >/dev/null || true
fi

if [ ! -e "$SITE/torch" ]; then
    # Later wheels of torch for ARM bring gigabytes of CUDA.
    "${PYTHON:-python3}" -m pip install --quiet --target "$SITE" --only-binary :all: \
        --python-version 3.11 --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
        --platform manylinux2014_aarch64 \
        torch==2.9.1 numba "transformers>=5.17,<6" hypothesis psutil pytest
fi

rm -rf "$HOME_ARM/package"
mkdir -p "$HOME_ARM/package/pairscore"
ln -s "$PWD"/scorer/* "$PWD/kernels" "$HOME_ARM/package/pairscore/"

if [ $# -eq 0 ]; then
    set -- tests/kernels/test_linear.py tests/kernels/test_head.py tests/machines/test_any_cpu.py \
        -k "test_linear or (awkward_shapes and numba) or tiny_model_takes_the_decoder"
fi
# A race under emulation would say nothing, so the tile is named.
PAIRSCORE_PRODUCTS=tile NUMBA_CACHE_DIR=$HOME_ARM/kernels PYTHONPATH=$HOME_ARM/package:$SITE \
    qemu-aarch64-static -cpu neoverse-n1 -L "$ROOT" "$ROOT/usr/bin/python3.11" -m pytest -q "$@"
