# shellcheck shell=bash
# Puts istp and its Python on PATH, and installs them first if they are missing. `. ./path.sh` also works interactively.

if istp_python=$("$(dirname -- "${BASH_SOURCE[0]:-$0}")/utils/setup.sh" ${extras:+"$extras"}); then
    export PATH="${istp_python%/*}:$PATH"
else
    return 1
fi
