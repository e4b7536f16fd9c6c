# What the scripts of this folder share.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
source "$root/cmake/packages.sh"
export PIP_ROOT_USER_ACTION=ignore

# Shows what a command printed only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || { echo "$output" && return 1; }
}

# A repository at $1 that holds the working tree, committed or not.
copy_sources() {
  mkdir "$1"
  git -C "$root" ls-files -z --cached --others --exclude-standard |
    tar -C "$root" --null --ignore-failed-read -T - -c | tar -C "$1" -x
  git -C "$1" init --quiet --initial-branch=main
  git -C "$1" add --all
  git -C "$1" -c user.name=CI -c user.email=ci@localhost commit --quiet --message=Sources
}
