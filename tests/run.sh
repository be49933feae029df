#!/usr/bin/env bash
# Usage: tests/run.sh [PYTEST ARGUMENT]...
set -euo pipefail

CDPATH='' cd -- "$(dirname -- "$0")/.."
python=$(utils/setup.sh dev)
export PATH="${python%/*}:$PATH"
exec "$python" -m pytest "$@"
