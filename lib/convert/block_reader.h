#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lib/convert/block.h"

namespace embtrain::convert {

// The inputs, one after the other, as blocks. Each input gives at least one, so that an empty one is noticed.
class BlockReader {
 public:
  BlockReader(const ConvertSchema& schema, const std::vector<std::string>& paths);

  // Returns the front of `blocks` that it filled.
  std::span<Block> read(std::span<Block> blocks);

  int64_t bytes_read() const;
  int64_t total_bytes() const { return total_bytes_; }  // -1 with a pipe

 private:
  const ConvertSchema& schema_;
  const std::vector<std::string>& paths_;
  size_t next_path_ = 0;
  std::shared_ptr<Input> input_;
  int64_t finished_bytes_ = 0, total_bytes_;
};

}  // namespace embtrain::convert
