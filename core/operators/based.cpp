// Based's schema.
#include "chunkwise/based.hpp"

#include "core/declaration.hpp"

namespace chunkwise::core {

template <>
const Declaration<BasedArgs>& declaration_of<BasedArgs>() {
  using namespace words;
  using A = BasedArgs;
  // clang-format off
  static const Declaration<A> declaration({
    .name = "based",
    .kernels = {.max_K = 128, .max_V = 256, .max_chunked_K = 16, .has_parallel_form = true},
    .has_scalar_transition = true,
  }, {
    {"q",          input,  &A::q,          &A::dq,  {B, T, H, K}, working, query},
    {"k",          input,  &A::k,          &A::dk,  {B, T, H, K}, working, key},
    {"v",          input,  &A::v,          &A::dv,  {B, T, H, V}, working, value},
    {"h0",         input,  &A::h0,         &A::dh0, {N, H, F, V_plus_1}, float32, state, optional},
    {"cu_seqlens", input,  &A::cu_seqlens, {},      {N_plus_1}, indices, offsets, optional},
    {"o",          output, &A::o,          &A::d_o, {B, T, H, V}, working, readout},
    {"z",          output, &A::z,          &A::dz,  {B, T, H}, working_or_float32, normalizer,
     extra},
    {"ht",         output, &A::ht,         &A::dht, {N, H, F, V_plus_1}, float32, state, optional},
  });
  // clang-format on
  return declaration;
}

}  // namespace chunkwise::core
