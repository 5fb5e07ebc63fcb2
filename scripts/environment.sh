# Sourced by `demo` and `test`: makes .venv in the checkout, with the package and the given extras.
prepare() {
    local extras=$1 wanted
    cd "$(dirname "${BASH_SOURCE[0]}")/.."
    [ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
    wanted="$PWD $(cksum < pyproject.toml)"
    if [ "$(cat ".venv/ready-$extras" 2> /dev/null)" != "$wanted" ]; then
        echo "Setting up .venv. The first time, this takes a few minutes." >&2
        # The release that the benchmarks ran on, unless you have put your own build there.
        .venv/bin/python -m pip show --quiet torch 2> /dev/null \
            || .venv/bin/python -m pip install --quiet torch==2.13.0
        .venv/bin/python -m pip install --quiet --editable ".[$extras]"
        .venv/bin/python -m compileall -q bayesinr  # As pip does for any other install.
        echo "$wanted" > ".venv/ready-$extras"
    fi
    export PATH="$PWD/.venv/bin:$PATH"
}
