// The matrix types of the reference, and the few operations that the equations name.
#pragma once

#include <Eigen/Core>

#include "reference/product.hpp"

namespace chunkwise::reference {

using Index = Eigen::Index;

/// Row-major, because tokens are rows.
template <class Real>
using Matrix = Eigen::Matrix<Real, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// A column.
template <class Real>
using Vector = Eigen::Matrix<Real, Eigen::Dynamic, 1>;

/// The matrix product A B. Each factor is a Matrix or the transpose() of one.
template <class Left, class Right, class Real = Left::Scalar>
Matrix<Real> product(const Left& A, const Right& B) {
  eigen_assert(A.cols() == B.rows());
  if (A.cols() == 0) return Matrix<Real>::Zero(A.rows(), B.cols());
  Matrix<Real> AB(A.rows(), B.cols());
  multiply<Real>({A.data(), A.rows(), A.cols(), A.rowStride(), A.colStride()},
                 {B.data(), B.rows(), B.cols(), B.rowStride(), B.colStride()}, AB.data());
  return AB;
}

/// The lower triangle with its diagonal. What lay above is dropped, even if it was not finite. A
/// wide X stands for the last rows of a square matrix.
template <class Real>
Matrix<Real> lower(Matrix<Real> X) {
  X.rightCols(X.rows()).template triangularView<Eigen::StrictlyUpper>().setZero();
  return X;
}

/// The strictly lower triangle.
template <class Real>
Matrix<Real> strict_lower(Matrix<Real> X) {
  X.template triangularView<Eigen::Upper>().setZero();
  return X;
}

/// rowsum(X * Y): the dot product of each row of X with the same row of Y.
template <class Real>
Vector<Real> row_dots(const Matrix<Real>& X, const Matrix<Real>& Y) {
  return X.cwiseProduct(Y).rowwise().sum();
}

/// Entry t is the sum of x_s over s >= t.
template <class Real>
Vector<Real> sums_from(Vector<Real> x) {
  for (Index t = x.size() - 2; t >= 0; --t) x(t) += x(t + 1);
  return x;
}

/// Entry t is the sum of x_s over s > t.
template <class Real>
Vector<Real> sums_after(const Vector<Real>& x) {
  Vector<Real> sums = Vector<Real>::Zero(x.size());
  for (Index t = x.size() - 2; t >= 0; --t) sums(t) = sums(t + 1) + x(t + 1);
  return sums;
}

/// Entry t is the sum of x_s over s < t.
template <class Real>
Vector<Real> sums_before(const Vector<Real>& x) {
  Vector<Real> sums = Vector<Real>::Zero(x.size());
  for (Index t = 1; t < x.size(); ++t) sums(t) = sums(t - 1) + x(t - 1);
  return sums;
}

}  // namespace chunkwise::reference
