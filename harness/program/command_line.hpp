// The command line.
#pragma once

#include <vector>

#include "harness/files/archive.hpp"

namespace chunkwise::program {

/// Runs the command that the words spell, of which the first is the program's name. Prints any
/// error, and returns the exit status. `open_foreign`, unless null, reads .pt and .npz files.
int run_command(const std::vector<const char*>& words, const harness::Opener& open_foreign);

}  // namespace chunkwise::program
