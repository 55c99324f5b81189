#pragma once

#include <cstddef>

// What each back end's group_rows takes, for planning memory. The back ends assert their figures.
namespace embtrain {

struct GroupingSizes {
  size_t bytes_per_id = 0;
  size_t bytes_per_source = 0;  // a bag, or an id that has a weight
  bool counts_rows = false;     // RowGroups::row_bound is exact, and not just the least of ids and rows
};

inline constexpr GroupingSizes kCpuGrouping{16, 16, true};
inline constexpr GroupingSizes kCudaGrouping{72, 0, false};

}  // namespace embtrain
