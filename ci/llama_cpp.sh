#!/usr/bin/env bash
# Gives a virtual environment conda-forge's llama-cpp-python, since PyPI's takes minutes to compile.
# That build uses no vector instructions past SSE3: it suits tests, and no measurement.
# Usage: ci/llama_cpp.sh VENV
set -euo pipefail
venv=$(cd "$1" && pwd)
python=$venv/bin/python
prefix=$venv/llama-cpp

"$python" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("llama_cpp"))' && exit
if ! command -v micromamba > /dev/null; then
  echo "Neither micromamba nor llama-cpp-python is here: the tests of llama.cpp are skipped." >&2
  exit
fi

from_conda_forge=(-y -q -p "$prefix" --override-channels -c conda-forge)
rm -rf "$prefix"
micromamba create "${from_conda_forge[@]}" 'llama.cpp=6191=cpu*'
# The package is plain Python, so this build suits every version. Its dependencies are in dev.txt.
micromamba install "${from_conda_forge[@]}" --no-deps 'llama-cpp-python=0.3.16=py311*'
packages=$prefix/lib/python3.11/site-packages
ln -s ../../.. "$packages/llama_cpp/lib"

# The folder goes last on the path, so a build that pip installs later is the one imported.
site=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
echo "$packages" > "$site/llama-cpp.pth"
