#!/usr/bin/env bash
# Builds the committed source as users would get it, and runs it on other CPUs under emulation.
# shellcheck disable=SC2181,SC2329  # Checks are called by name, and outside any condition.
set -euo pipefail

ALL_CHECKS=(neon wheel audit old-cpus git clang)

usage() {
    cat <<'END'
usage: tools/check_platforms.sh [all | CHECK | PYTHON]...

With no argument, or `all`, runs every check. Each works on a temporary clone of HEAD.

  neon      cross-compile for arm64 and run the kernels' tests under qemu
  wheel     build the sdist, build a wheel from it, install that, run the quickstart, and build
            the example Cython package against it
  audit     have auditwheel confirm that the wheel needs no library outside manylinux
  old-cpus  train with the wheel under qemu, on CPUs without AVX, AVX2 and AVX-512
  git       install from a git URL and run the quickstart
  clang     build the sdist with clang, and run the quickstart and the kernels' tests
  PYTHON    the path or name of another Python, such as python3.13: the same with that one

Needs x86-64 Debian 12 or later with: clang gcc-aarch64-linux-gnu git python3-venv qemu-user.
The variable PYTHON picks the main interpreter (default: python3).
END
}

PYTHON=${PYTHON:-python3}
KERNEL_TESTS=(tests/test_{kernels,known_answers,elementary}.py)
TEST_TOOLS=(pytest hypothesis)

# pip_in ENVIRONMENT ARGUMENT...
pip_in() { "$work/$1/bin/python" -m pip --quiet --disable-pip-version-check "${@:2}"; }

prepare() {
    git clone --quiet "$checkout" "$work/clone"
    "$PYTHON" -m venv "$work/tools"
    pip_in tools install auditwheel build
    # Everything runs from here, where no source tree can hide the installed package.
    mkdir "$work/outside"
    cp -r "$work"/clone/{examples,tests} "$work/outside"
    cd "$work/outside"
}

need_sdist() {
    [[ -d $work/sdist ]] ||
        "$work/tools/bin/python" -m build --quiet --sdist --outdir "$work/sdist" "$work/clone"
}

# build_wheel NAME PYTHON: leaves a wheel in NAME/dist, installed in a new environment NAME.
build_wheel() {
    need_sdist
    "$2" -m venv "$work/$1"
    # A wheel in pip's cache could come from another check's compiler.
    pip_in "$1" wheel --no-cache-dir --no-deps --wheel-dir "$work/$1/dist" "$work"/sdist/*.tar.gz
    pip_in "$1" install "$work/$1"/dist/*.whl
}

need_wheel() { [[ -d $work/wheel/dist ]] || build_wheel wheel "$PYTHON"; }

run_quickstart() {
    pip_in "$1" install scikit-learn
    "$work/$1/bin/python" "$work/clone/examples/quickstart.py"
}

check_wheel() {
    need_wheel
    local missing
    missing=$(comm -23 <(git -C "$work/clone" ls-files ':!.*' | sort) \
        <(tar -tf "$work"/sdist/*.tar.gz | cut -d/ -f2- | sort))
    if [[ $missing ]]; then
        echo "missing from the sdist: $missing"
        return 1
    fi
    run_quickstart wheel
    pip_in wheel install Cython setuptools "${TEST_TOOLS[@]}"
    "$work/wheel/bin/python" -m pytest -q tests/test_capi.py
}

check_audit() {
    need_wheel
    "$work/tools/bin/auditwheel" show "$work"/wheel/dist/*.whl | tee "$work/audit.txt"
    tr '\n' ' ' <"$work/audit.txt" | grep -q 'following platform tag: *"manylinux_'
}

check_git() {
    "$PYTHON" -m venv "$work/git"
    pip_in git install "git+file://$work/clone"
    run_quickstart git
}

# check_build NAME PYTHON
check_build() {
    build_wheel "$1" "$2"
    run_quickstart "$1"
    pip_in "$1" install "${TEST_TOOLS[@]}"
    "$work/$1/bin/python" -m pytest -q "${KERNEL_TESTS[@]}"
}

check_clang() {
    CC=clang check_build clang "$PYTHON"
    for module in "$work"/clang/lib/*/site-packages/bpcore/_kernels/*.so; do
        grep -q "clang version" "$module"
    done
}

# expect_instruction_set NAME COMMAND...: COMMAND is a Python.
expect_instruction_set() {
    "${@:2}" -c "import bpcore; bpcore.show_config()" | grep -x "instruction set: $1"
}

check_old_cpus() {
    need_wheel
    pip_in wheel install "${TEST_TOOLS[@]}"
    # If set, this would make NumPy's BLAS use instructions that the emulated CPU lacks.
    unset OPENBLAS_CORETYPE
    # Nehalem is the oldest that NumPy runs on. Sandy Bridge has AVX alone. The last has AVX2 under
    # a system that does not save its registers.
    for pair in Nehalem=sse2 SandyBridge=sse2 Haswell=avx2 Haswell,-xsave=sse2; do
        echo "-- ${pair%=*}"
        local python=(qemu-x86_64 -cpu "${pair%=*},check=off" "$work/wheel/bin/python")
        expect_instruction_set "${pair#*=}" "${python[@]}"
        "${python[@]}" -m pytest -q tests/test_known_answers.py -k "${pair#*=}"
    done
}

# Unpacks Debian's arm64 Python. apt keeps its state in the temporary folder, so this needs no
# root and changes nothing on the machine.
unpack_arm_python() {
    local state=$work/apt
    mkdir -p "$state"/{lists,archives}/partial
    touch "$state/status"
    local apt=(
        apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state"
        -o Debug::NoLocking=true -o APT::Sandbox::User="$(id -un)"
    )
    # The machine's hooks would act on its own cache.
    printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >"$state/config"
    "${apt[@]}" -c "$state/config" update
    "${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
    for package in "$state"/archives/*.deb; do
        dpkg -x "$package" "$1"
    done
    # Debian 13 keeps the loader under /usr/lib only.
    [[ -e $1/lib ]] || ln -s usr/lib "$1/lib"
}

check_neon() {
    local root=$work/arm64 version
    unpack_arm_python "$root"
    local python=(env PYTHONPATH="$root/packages" qemu-aarch64 -L "$root" "$root/usr/bin/python3")
    version=$("${python[@]}" -c "import sysconfig; print(sysconfig.get_python_version())")
    pip_in tools install --target "$root/packages" --python-version "$version" --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        Cython numpy setuptools tqdm "${TEST_TOOLS[@]}"
    # Cython is slow under emulation, so the main Python translates and the arm64 one only builds.
    pip_in tools install --upgrade Cython numpy setuptools
    git clone --quiet "$work/clone" "$work/neon"
    cd "$work/neon"
    "$work/tools/bin/python" setup.py --quiet egg_info
    CC="aarch64-linux-gnu-gcc --sysroot=$root" "${python[@]}" setup.py --quiet build_ext --inplace
    expect_instruction_set neon "${python[@]}"
    "${python[@]}" -m pytest "${KERNEL_TESTS[@]}" -k neon
}

is_check() { [[ " ${ALL_CHECKS[*]} " == *" $1 "* ]]; }

named=() pythons=()
for argument in "$@"; do
    if is_check "$argument"; then
        named+=("$argument")
    elif [[ $argument == all ]]; then
        named+=("${ALL_CHECKS[@]}")
    elif [[ $argument == -h || $argument == --help ]]; then
        usage
        exit
    elif [[ ${argument##*/} == python* ]] && path=$(command -v "$argument"); then
        pythons+=("$(realpath --no-symlinks "$path")")
    else
        echo "'$argument' is neither a check nor a Python" >&2
        usage >&2
        exit 2
    fi
done
(($#)) || named=("${ALL_CHECKS[@]}")

checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset BPCORE_ISA PYTHONPATH
prepare

summary=() status=0
for check in "${named[@]}" "${pythons[@]}"; do
    echo "== $check"
    started=$SECONDS
    # Not in an `if`, where bash would ignore a failure inside the check.
    set +e
    (
        set -e
        if is_check "$check"; then
            "check_${check//-/_}"
        else
            check_build "python-${#summary[@]}" "$check"
        fi
    )
    if (($? == 0)); then verdict=passed; else verdict=FAILED status=1; fi
    set -e
    summary+=("$verdict  $check ($((SECONDS - started)) s)")
done
printf '%s\n' "${summary[@]}"
exit $status
