#!/bin/sh
# Add learn2learn to a venv that has torch and a recent pip: install-learn2learn.sh VENV
#
# learn2learn 0.2.0 ships C files that no longer compile, so Cython regenerates them (this needs a C
# compiler). It imports gym and torchvision without using them for MAML; torchvision must be of the same
# build as torch. Its other dependencies are left out, so `pip check` will object.
set -eu
python=${1:?name the venv}/bin/python
constraints=$(dirname "$0")/../constraints.txt

pip_install() {
    "$python" -m pip install --quiet --constraint "$constraints" "$@"
}

pip_install cython setuptools wheel gym requests torchvision
unset PIP_BUILD_CONSTRAINT # pip refuses it with --no-build-isolation
export CFLAGS=-O0 # MAML uses none of the compiled modules, and this halves the build time
pip_install --no-deps --no-cache-dir --no-build-isolation learn2learn \
    --config-settings=--global-option=build_ext
# It also installs its own tests as a top-level package, which would shadow the project's.
rm -rf "$("$python" -c 'import site; print(site.getsitepackages()[0])')/tests"
