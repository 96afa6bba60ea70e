# Shared by .ci/run and scripts/cross-check, which run from the root of the checkout.

# apt_install PACKAGE...: does nothing, and needs no privileges, when all are there.
apt_install() {
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# conda_install FOLDER PACKAGE...
conda_install() {
    if ! command -v micromamba >/dev/null; then
        echo "micromamba is needed to install ${*:2}, and is not on PATH" >&2
        return 1
    fi
    micromamba create --quiet --yes --channel conda-forge --prefix "$@"
}

# copy_checkout FOLDER: the files as they are now, with their times, and nothing that was built.
copy_checkout() {
    mkdir -p "$1"
    git ls-files -z --cached --others --exclude-standard |
        tar --create --null --ignore-failed-read --format=posix --files-from=- | tar --extract -C "$1"
}

# attempt COMMAND...: runs it in a subshell that stops at its first error, and sets `outcome`.
attempt() {
    local start=$SECONDS status
    # Not `COMMAND || ...`, which would switch off `set -e` inside it.
    set +e
    (set -e; "$@")
    status=$?
    set -e
    # shellcheck disable=SC2034
    outcome="$( ((status)) && echo FAILED || echo passed) in $((SECONDS - start)) s"
}
