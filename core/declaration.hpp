// How an operator declares itself: a schema, tied to the members of its argument struct. Each file
// of core/operators/ holds one declaration.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/operators.hpp"
#include "core/schema.hpp"
#include "core/settings.hpp"

namespace chunkwise::core {

/// A tensor member of Args, be it a ConstView or a View. The default stands for no member.
template <class Args>
class Member {
 public:
  Member() = default;
  Member(ConstView Args::* read) : read_(read) {}
  Member(View Args::* written) : written_(written) {}

  explicit operator bool() const { return read_ || written_; }

  ConstView get(const Args& args) const { return read_ ? args.*read_ : ConstView(args.*written_); }

  void set(Args& args, const View& view) const {
    if (read_) {
      args.*read_ = view;
    } else {
      args.*written_ = view;
    }
  }

 private:
  ConstView Args::* read_ = nullptr;
  View Args::* written_ = nullptr;
};

template <class Args>
struct Declaration {
  /// A tensor of the forward pass. TensorSpec explains the fields.
  struct Row {
    std::string_view name;
    Role role;
    Member<Args> member;
    Member<Args> gradient;  ///< `{}` if it has none.
    std::initializer_list<Axis> axes;
    TypeRule type;
    Meaning meaning;
    Presence presence = Presence::required;
    std::string_view needs{};
  };

  /// `head` gives all but the tensors and the settings. List the inputs first: each size of a call
  /// is read from the first required tensor that has it.
  Declaration(Schema head, std::initializer_list<Row> rows) : schema(std::move(head)) {
    schema.settings = setting_names<Args>();
    for (const Row& row : rows) add(spec_of(row), row.member);
    for (const Row& row : rows) {
      if (row.gradient) add(gradient_of(spec_of(row)), row.gradient);
    }
  }

  Schema schema;
  std::vector<Member<Args>> members;  ///< One for each of schema.tensors.

 private:
  static TensorSpec spec_of(const Row& row) {
    return {std::string(row.name), row.role, row.axes, row.type, row.meaning, row.presence,
            std::string(row.needs)};
  }

  void add(TensorSpec spec, Member<Args> member) {
    schema.tensors.push_back(std::move(spec));
    members.push_back(member);
  }
};

/// Defined in core/operators/ for each of CHUNKWISE_CALLS.
template <class Args>
const Declaration<Args>& declaration_of();

#define CHUNKWISE_DECLARE(Args) \
  template <>                   \
  const Declaration<Args>& declaration_of<Args>();
CHUNKWISE_CALLS(CHUNKWISE_DECLARE)
#undef CHUNKWISE_DECLARE

/// The words of a declaration's table, for `using namespace`.
namespace words {
using enum Axis;
using enum Meaning;
using enum Presence;
using enum Role;
using enum TypeRule;
}  // namespace words

}  // namespace chunkwise::core
