#include "core/operator.h"
#include "ops/list.h"
#include "pooling/operator.h"

namespace roideploy {
namespace {

template <class Op>
std::unique_ptr<Operator> make() {
  if constexpr (std::is_base_of_v<Pooling, Op>) {
    return std::make_unique<PoolingOperator<Op>>();
  } else {
    return std::make_unique<Op>();
  }
}

template <class Op>
Entry entry() {
  Attributes attributes;
  make<Op>()->attributes(attributes);
  Entry result{{}, attributes.parameters(), make<Op>};
  // Moving the entry leaves its parameters where they are.
  result.description = {Op::kName,
                        Op::kInputs,
                        std::size(Op::kInputs),
                        result.parameters.data(),
                        result.parameters.size(),
                        Op::kOutputRole};
  return result;
}

template <class... Ops>
void add(std::vector<Entry>& entries, List<Ops...>) {
  (entries.push_back(entry<Ops>()), ...);
}

}  // namespace

const std::vector<Entry>& operator_list() {
  static const std::vector<Entry> entries = [] {
    std::vector<Entry> all;
    add(all, Poolings{});
    add(all, Others{});
    return all;
  }();
  return entries;
}

}  // namespace roideploy
