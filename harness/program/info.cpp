// `chunkwise info`: the GPUs, and the kernels that each would run.
#include <iostream>

#include "harness/gpu/gpu_case.hpp"
#include "harness/program/commands.hpp"
#include "harness/support/text.hpp"

namespace chunkwise::program {
namespace {

using namespace harness;

std::string kernels_on_current_card() {
  std::vector<Row> rows{{"", "operator", "K x V", "type", "kernel"}};
  for (const Operator& op : operators_and_steps()) {
    for (const DType dtype : {DType::bfloat16, DType::float16, DType::float32}) {
      rows.push_back({"", op.name, concat(op.typical.K, " x ", op.typical.V),
                      concat(name_of(dtype)), plan_for(op, op.typical, dtype).kernel});
    }
  }
  return tabulate(rows);
}

}  // namespace

Status info() {
  std::cout << "chunkwise " << CHUNKWISE_VERSION << '\n';
  const gpu::Inventory inventory = gpu::inventory();
  if (inventory.cards.empty()) {
    std::cout << "No GPU (" << inventory.why_none << "). On the CPU, the reference runs:\n";
    for (const Operator& op : operators_and_steps()) std::cout << "  " << op.name << '\n';
    return Status::passed;
  }

  std::cout << "CUDA runtime " << inventory.runtime << ", driver " << inventory.driver << '\n';
  for (int i = 0; i < std::ssize(inventory.cards); ++i) {
    const gpu::Card& card = inventory.cards[i];
    gpu::select(i);
    std::cout << "\nGPU " << i << ": " << card.name << ", sm_" << card.architecture << ", "
              << card.multiprocessors << " SMs, " << (card.memory >> 20U) << " MiB\n"
              << kernels_on_current_card();
  }
  return Status::passed;
}

}  // namespace chunkwise::program
