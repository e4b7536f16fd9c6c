// The schemas of PaTH and of its decode step. Here HV stands for HQ, the query heads.
#include "chunkwise/path.hpp"

#include "core/declaration.hpp"

namespace chunkwise::core {

template <>
const Declaration<PathArgs>& declaration_of<PathArgs>() {
  using namespace words;
  using A = PathArgs;
  // clang-format off
  static const Declaration<A> declaration({
    .name = "path",
    .kernels = {.max_K = 128, .max_V = 128, .saves_output = true},
  }, {
    {"q",          input,  &A::q,          &A::dq,    {B, T, HV, K}, working, query},
    {"k",          input,  &A::k,          &A::dk,    {B, T, H, K}, working, key},
    {"v",          input,  &A::v,          &A::dv,    {B, T, H, V}, working, value},
    {"w",          input,  &A::w,          &A::dw,    {B, T, H, K}, float32, direction},
    {"beta",       input,  &A::beta,       &A::dbeta, {B, T, H}, working_or_float32, strength},
    {"g",          input,  &A::g,          &A::dg,    {B, T, HV}, working_or_float32, log_decay,
     optional},
    {"cu_seqlens", input,  &A::cu_seqlens, {},        {N_plus_1}, indices, offsets, optional},
    {"o",          output, &A::o,          &A::d_o,   {B, T, HV, V}, working, readout},
    {"k_cache",    output, &A::k_cache,    {},        {B, T, H, K}, float32, cache, extra},
    {"g_cache",    output, &A::g_cache,    {},        {B, T, HV}, float32, cache, extra, "g"},
  });
  // clang-format on
  return declaration;
}

/// T stands for L, the rows in the caches.
template <>
const Declaration<PathDecodeArgs>& declaration_of<PathDecodeArgs>() {
  using namespace words;
  using A = PathDecodeArgs;
  // clang-format off
  static const Declaration<A> declaration({
    .name = "path_decode",
    .kernels = {.max_K = 128, .max_V = 128},
  }, {
    {"q",       input,   &A::q,       {}, {B, one, HV, K}, working, query},
    {"k",       input,   &A::k,       {}, {B, one, H, K}, working, key},
    {"v",       input,   &A::v,       {}, {B, one, H, V}, working, value},
    {"w",       input,   &A::w,       {}, {B, one, H, K}, float32, direction},
    {"beta",    input,   &A::beta,    {}, {B, one, H}, working_or_float32, strength},
    {"g",       input,   &A::g,       {}, {B, one, HV}, working_or_float32, log_decay, optional},
    {"lengths", input,   &A::lengths, {}, {B}, indices, lengths},
    {"k_cache", updated, &A::k_cache, {}, {B, T, H, K}, float32, cache},
    {"v_cache", updated, &A::v_cache, {}, {B, T, H, V}, working, value},
    {"g_cache", updated, &A::g_cache, {}, {B, T, HV}, float32, cache, required, "g"},
    {"o",       output,  &A::o,       {}, {B, one, HV, V}, working, readout},
  });
  // clang-format on
  return declaration;
}

}  // namespace chunkwise::core
