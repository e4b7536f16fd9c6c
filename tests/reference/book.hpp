// What the tests of the book's chapters share. They run from the repository's root.
#pragma once

#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "harness/cases/random.hpp"
#include "reference/matrix.hpp"

namespace chunkwise::reference::test::book {

using Mat = Matrix<double>;

/// The words of a page, as white space divides them. A test that takes its numbers from the page
/// cannot drift from it.
inline std::vector<std::string> words_of(const std::string& page) {
  std::ifstream file(page);
  if (!file) throw std::runtime_error("cannot read " + page + "; run from the repository's root");
  std::vector<std::string> words;
  for (std::string word; file >> word;) words.push_back(word);
  return words;
}

/// Entries that are uniform between `least` and `most`. The same name gives the same matrix.
inline Mat drawn(const char* name, Index rows, Index columns, double least = -0.5,
                 double most = 0.5) {
  const harness::Random random(1, name);
  Mat X(rows, columns);
  for (Index i = 0; i < X.size(); ++i) X(i) = least + (most - least) * random.uniform(i);
  return X;
}

inline double relative_error(const Mat& X, const Mat& truth) {
  if (X.rows() != truth.rows() || X.cols() != truth.cols()) throw std::logic_error("shapes differ");
  return (X - truth).norm() / truth.norm();
}

inline bool agree(const Mat& X, const Mat& truth) { return relative_error(X, truth) < 1e-13; }

}  // namespace chunkwise::reference::test::book
