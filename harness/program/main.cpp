// The `chunkwise` program. The Python package has a command that runs the same code.
#include "harness/program/command_line.hpp"

int main(int argc, char** argv) {
  return chunkwise::program::run_command({argv, argv + argc}, /*open_foreign=*/nullptr);
}
