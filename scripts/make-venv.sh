#!/bin/sh
# Makes a virtual environment with this checkout installed in it.
#   make-venv.sh FOLDER any|ttnn REQUIREMENT
set -eu

folder=$1
python=$(sh "$(dirname "$0")/find-python.sh" "$2")
echo "Setting up $folder with $python"
"$python" -m venv --clear "$folder"

pip_install() {
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

# uv installs torch many times faster, but does not read pip's settings, such as a company's index.
if ! { pip_install uv && "$folder/bin/uv" pip install --quiet --python "$folder/bin/python" --editable "$3"; }; then
    echo "uv could not install the packages. Trying pip, which is slower." >&2
    pip_install --editable "$3"
fi
