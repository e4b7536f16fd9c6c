#include "chunkwise/cuda.hpp"

namespace chunkwise::cuda {

std::string_view name_of(Rung rung) {
  switch (rung) {
    case Rung::automatic:
      return "automatic";
    case Rung::recurrent:
      return "recurrent";
    case Rung::portable:
      return "portable";
    case Rung::hopper:
      return "hopper";
  }
  return "unknown";
}

std::string_view name_of(Form form) {
  switch (form) {
    case Form::automatic:
      return "automatic";
    case Form::recurrent:
      return "recurrent";
    case Form::chunked:
      return "chunked";
    case Form::parallel:
      return "parallel";
  }
  return "unknown";
}

}  // namespace chunkwise::cuda
