// A tensor that owns its memory, and the few operations on views that the harness needs.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "chunkwise/tensor.hpp"
#include "core/convert.hpp"

namespace chunkwise::harness {

using Shape = std::vector<std::int64_t>;

/// From the finest to the coarsest.
inline constexpr std::array kFloatTypes{DType::float64, DType::float32, DType::float16,
                                        DType::bfloat16};

/// Memory filled with this byte reads as NaN in every floating-point type, and as -1 in the others.
inline constexpr std::byte kPoison{0xff};

/// A dense, row-major tensor on the CPU. Copies are deep.
class Tensor {
 public:
  Tensor() = default;

  /// Every element starts as NaN, so one that is never written cannot pass a comparison.
  Tensor(DType dtype, Shape shape);

  /// A dense copy of a view on the CPU.
  explicit Tensor(const ConstView& source);

  Tensor(const Tensor& other);
  Tensor& operator=(const Tensor& other) { return *this = Tensor(other); }
  Tensor(Tensor&&) noexcept = default;
  Tensor& operator=(Tensor&&) noexcept = default;
  ~Tensor() = default;

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::int64_t size() const { return size_; }

  std::span<std::byte> bytes() { return {data_.get(), size_ * size_of(dtype_)}; }
  std::span<const std::byte> bytes() const { return {data_.get(), size_ * size_of(dtype_)}; }

  View view() { return dense_view(static_cast<void*>(data_.get()), dtype_, shape_); }
  ConstView view() const { return dense_view(static_cast<void*>(data_.get()), dtype_, shape_); }

  /// Element i, counting in row-major order.
  double operator[](std::int64_t i) const { return core::load(dtype_, data_.get(), i); }

  /// Rounds x into element i.
  void set(std::int64_t i, double x) { core::store(dtype_, data_.get(), i, x); }

  /// The same values, rounded to another type.
  Tensor as(DType dtype) const;

  /// Gives the same elements another shape. Throws std::invalid_argument if their number differs.
  void reshape(Shape shape);

  /// Whether the types, the shapes and all the bits are the same.
  bool operator==(const Tensor& other) const;

 private:
  DType dtype_ = DType::float32;
  Shape shape_;
  std::int64_t size_ = 0;
  std::unique_ptr<std::byte[]> data_;
};

/// A map whose keys are the names that case files use: "q", "do", "dh0".
template <class T>
using ByName = std::map<std::string, T, std::less<>>;

using Tensors = ByName<Tensor>;
using Shapes = ByName<Shape>;

Tensor zeros(DType dtype, Shape shape);

Shape shape_of(const ConstView& view);

/// The product of the extents.
std::int64_t element_count(const Shape& shape);

/// The part of a view whose index along `dimension` lies in [begin, end).
template <class Void>
BasicView<Void> slice(BasicView<Void> view, int dimension, std::int64_t begin, std::int64_t end) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  const auto step = view.strides[dimension] * static_cast<std::int64_t>(size_of(view.dtype));
  view.data = static_cast<Byte*>(view.data) + begin * step;
  view.shape[dimension] = end - begin;
  return view;
}

/// The view with two of its dimensions exchanged.
template <class Void>
BasicView<Void> transposed(BasicView<Void> view, int first, int second) {
  std::swap(view.shape[first], view.shape[second]);
  std::swap(view.strides[first], view.strides[second]);
  return view;
}

/// Copies between views on the CPU that have the same type and shape, and any strides.
void copy(const ConstView& from, const View& to);

/// The sum of the products of the elements of two tensors that have as many.
double dot(const Tensor& a, const Tensor& b);

/// The square root of the sum of the squares of the elements.
double norm(const Tensor& tensor);

/// Whether no element is NaN or infinite.
bool is_finite(const Tensor& tensor);

/// Whether no element lies outside [low, high].
bool all_within(const Tensor& tensor, double low, double high);

}  // namespace chunkwise::harness
