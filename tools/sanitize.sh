#!/usr/bin/env bash
# Runs the tests on a build with Cython's bounds checks, AddressSanitizer and UBSan.
# It works on a temporary copy, and needs gcc on Linux and a Python that has bpcore's test extra.
# Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
git ls-files -z --cached --others --exclude-standard | tar --create --null --files-from - |
    tar --extract --directory "$copy"
cd "$copy"

BPCORE_SANITIZE=1 CC=gcc python setup.py --quiet build_ext --inplace

# Python itself is not instrumented, so the runtime has to be loaded first, with the C++ library
# whose exceptions it intercepts. Python does not free everything at exit, so leaks are not reported.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc PYTHONPATH="$copy" \
    python -m pytest --capture=sys "$@"
