#!/usr/bin/env bash
# Times embtrain beside TorchRec and PyTorch, on the same cores, data, model and optimizer.
#
#   scripts/benchmark.sh [WORKLOAD...] [--uniform] [--rounds N] ...     --help lists the rest
#
#   EMBTRAIN_PEERS   the Python environment of the peers (default .venv-peers, made when needed; about 6 GB)

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

peers=${EMBTRAIN_PEERS:-.venv-peers}

scripts/install-deps.sh bench
scripts/install-peers.sh "$peers"
scripts/build.sh embtrain embtrain_bench mkl_any_vendor

exec "$peers/bin/python" benchmarks/compare.py --build "$EMBTRAIN_BUILD_DIR" "$@"
