#pragma once

#include <cstdint>
#include <optional>

#include "lib/config/config.h"

namespace embtrain {

// Whether a step looks up inside its tiles. That keeps the vectors in the cache, but going table by table
// keeps each table's frequent rows there. Which is worth more depends on the machine and the data, and the
// bits are the same. So unless the config says which, the first steps take turns until one way has a clear
// lead.
class LookupTrial {
 public:
  explicit LookupTrial(std::optional<TileLookup> asked) : chosen_(asked) {}

  bool in_tiles() const;
  void end_step(double seconds);

 private:
  std::optional<TileLookup> chosen_;
  int64_t steps_ = 0;
  int lead_ = 0;  // pairs of steps that the tiles won, less those they lost
  double last_seconds_ = 0;
};

}  // namespace embtrain
