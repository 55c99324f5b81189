#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

// Searches among structs that have a `name`.
namespace embtrain {

// items.size() if there is none.
template <typename Named>
size_t index_by_name(const std::vector<Named>& items, std::string_view name) {
  size_t index = 0;
  while (index < items.size() && items[index].name != name) ++index;
  return index;
}

// Null if there is none.
template <typename Named>
const Named* find_by_name(const std::vector<Named>& items, std::string_view name) {
  const size_t index = index_by_name(items, name);
  return index < items.size() ? &items[index] : nullptr;
}

}  // namespace embtrain
