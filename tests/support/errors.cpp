#include "tests/support/errors.hpp"

namespace chunkwise::tests {
namespace {

using namespace harness;

double error_in(const Tensor& result, const Tensor& truth, int dimension, std::int64_t begin,
                std::int64_t end) {
  const Tensor exact(slice(truth.view(), dimension, begin, end));
  return distance(Tensor(slice(result.view(), dimension, begin, end)), exact) / norm(exact);
}

}  // namespace

double error_in_tokens(const Case& c, const Truth& truth, std::string_view name, std::int64_t begin,
                       std::int64_t end) {
  return error_in(c[name], truth[name], 1, begin, end);
}

double error_in_head(const Case& c, const Truth& truth, std::string_view name, std::int64_t head) {
  return error_in(c[name], truth[name], 2, head, head + 1);
}

}  // namespace chunkwise::tests
