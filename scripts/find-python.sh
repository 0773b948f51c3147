#!/bin/sh
# Prints the path of a Python that can make a virtual environment, or says how to get one.
#   find-python.sh any     3.10 or later, for generating
#   find-python.sh ttnn    3.12 or 3.10, the only versions that ttnn has wheels for
set -u

if [ "$1" = ttnn ]; then
    wanted="Python 3.12 or 3.10"
    condition="sys.version_info[:2] in ((3, 12), (3, 10))"
    versions="3.12 3.10 3"
    if [ "$(uname -s)" != Linux ]; then
        echo "ttnn runs on Linux only, so this needs a Linux machine or container. 'make generate' works here." >&2
        exit 1
    fi
else
    wanted="Python 3.10 or later"
    condition="sys.version_info >= (3, 10)"
    versions="3 3.14 3.13 3.12 3.11 3.10"
fi

# A candidate is run, not just found: pyenv's shim for a version that is not selected exists, and fails.
try() {
    if "$1" -c "import ensurepip, sys; assert $condition; print(sys.executable)" 2>/dev/null; then
        exit 0
    fi
}

if [ -n "${PYTHON:-}" ]; then
    try "$PYTHON"
    echo "PYTHON=$PYTHON is not $wanted with the venv module. Name another, or unset it." >&2
    exit 1
fi

for version in $versions; do
    IFS=:
    for folder in $PATH; do
        try "$folder/python$version"
    done
    for python in "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python \
        "${UV_PYTHON_INSTALL_DIR:-$HOME/.local/share/uv/python}/cpython-$version".*/bin/python3; do
        try "$python"
    done
done

cat >&2 <<MESSAGE
This needs $wanted with the venv module, and none was found. Install one, then run make again:
    uv python install 3.12
    pyenv install 3.12
    sudo apt install python3.12-venv
If you have one elsewhere, name it: PYTHON=/path/to/python3.12 make ...
MESSAGE
exit 1
