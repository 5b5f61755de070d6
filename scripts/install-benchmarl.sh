#!/bin/sh
# Add BenchMARL, a peer for `make bench`, to a venv that has gridfd: install-benchmarl.sh VENV
#
# BenchMARL asks for av, which it needs only for videos, and for a TorchRL that has no build for Python 3.15.
# experiments/speed/benchmarl_peer.py adapts it to the current TorchRL, and `pip check` will object.
set -eu
python=${1:?name the venv}/bin/python
constraints=$(dirname "$0")/../constraints.txt

"$python" -m pip install --quiet --constraint "$constraints" torchrl
"$python" -m pip install --quiet --constraint "$constraints" --no-deps benchmarl
