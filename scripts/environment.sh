# Sourced by the other scripts, from the repository's root.

# environment FOLDER REQUIREMENT...: makes a virtual environment once, and again when pyproject.toml changes.
environment() {
    local folder=$1 stamp
    shift
    stamp="$* $(cksum <pyproject.toml)"
    [[ $(cat "$folder/installed" 2>/dev/null) == "$stamp" ]] && return
    echo "Installing into $folder ..." >&2
    "${PYTHON:-python3}" -m venv "$folder"
    if ! "$folder/bin/python" -m pip install "$@" >"$folder/install.log" 2>&1; then
        tail -n 30 "$folder/install.log" >&2
        return 1
    fi
    echo "$stamp" >"$folder/installed"
}

main_environment() {
    environment .venv torch==2.13.0 -e "${1:-.}"
}

cuda_build_environment() {
    environment .venv-cuda torch==2.14.1 torchvision==0.29.1 -e ".[test-frameworks]"
}
