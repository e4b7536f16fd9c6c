# Finding and installing what a build needs. ./run and .ci/run source this file.

# The Debian and Ubuntu packages that are wanted and not yet installed.
missing=()

has() { command -v "$1" >/dev/null; }

# need_program <program> <package>
need_program() { has "$1" || missing+=("$2"); }

# need_header <header> <package>
need_header() {
  printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" |
    "${CXX:-c++}" -E -x c++ - >/dev/null 2>&1 || missing+=("$2")
}

apt_get() {
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"
}

# Installs the missing packages. Where it cannot, it names them and fails.
install_missing() {
  ((${#missing[@]})) || return 0
  local packages=("${missing[@]}")
  missing=()
  if has apt-get; then
    echo "Installing ${packages[*]}"
    apt_get update || true # One unreachable source need not matter.
    apt_get install -y --no-install-recommends "${packages[@]}" >/dev/null && return
  fi
  echo "Could not install these, which Debian and Ubuntu call: ${packages[*]}" >&2
  return 1
}

# Prints the path of nvcc, or fails.
find_nvcc() {
  command -v "${CUDACXX:-nvcc}" || command -v "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc"
}

# Asks for a CUDA compiler that suits the driver, from NVIDIA's apt repository where that is set up.
# The distributions' own toolkit is left alone: it may replace the driver.
need_nvcc() {
  find_nvcc >/dev/null && return
  local oldest=12-5 prefix=cuda-minimal-build- driver version chosen=
  # The banner says "CUDA Version: 13.0", or from driver 610 on "CUDA UMD Version: 13.3".
  driver=$(nvidia-smi | sed -nE 's/.*CUDA (UMD )?Version: *([0-9]+)\.([0-9]+).*/\2-\3/p') || true
  [[ $driver ]] || return 0
  if is_before "$driver" "${oldest%-*}"; then
    echo "This driver runs CUDA ${driver/-/.} at most. The kernels need one for CUDA ${oldest%-*}."
    return
  fi

  # The newest that the driver names. If that is too old, then the oldest that will do: a driver
  # also runs the machine code of a later toolkit with the same major version.
  for version in $(apt-cache pkgnames $prefix 2>/dev/null | sed "s/^$prefix//" | sort -V); do
    is_before "$version" $oldest && continue
    if ! is_before "$driver" "$version" || [[ ! $chosen && $version == "${driver%-*}"-* ]]; then
      chosen=$version
    fi
  done
  if [[ $chosen ]]; then missing+=("$prefix$chosen"); fi
}

# is_before <version> <version>
is_before() { ! printf '%s\n' "$2" "$1" | sort -V -C; }
