#!/usr/bin/env bash
# Usage: setup.sh [EXTRA]...
# Prints the path of a Python that has istp and those extras. If there is none, creates .venv first.
# With --espnet alone, it does the same for ESPnet's environment, .venv-espnet. With --find, it installs nothing.
set -euo pipefail

for python in "${ISTP_PYTHON:-python3}" python3 python python3.11 python3.12 python3.13 python3.14; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2> /dev/null; then
        exec "$python" "$(dirname -- "$0")/environment.py" "$@"
    fi
done
echo "error: istp needs Python 3.11 or newer. Put one on PATH, or set ISTP_PYTHON to its path." >&2
exit 1
