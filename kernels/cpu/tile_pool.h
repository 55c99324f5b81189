#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "kernels/embedding_ops.h"

namespace embtrain::cpu {

// EmbeddingOps::pool for a few samples, on the calling thread, with the same bits. One list's share of them
// is too short to hide a row's latency, so it goes sample by sample and fetches ahead across the lists.
class TilePool {
 public:
  struct Bag {
    float* vector = nullptr;
    const float* weights = nullptr;  // [ids]; null means 1
    int64_t ids = 0;
  };

  // Bags and their rows, in the order of their use.
  struct Listing {
    std::vector<Bag> bags;
    std::vector<const void*> rows;
  };

  // None has partial sums. The shards, and what the lists point to, must last while they are pooled.
  void set_lists(std::span<const TableShard> shards, std::span<const BagList> lists);
  // Writes bags [first, first + count) of every list.
  void pool(int64_t first, int64_t count);

 private:
  std::pair<ElementType, int64_t> kind_of(const BagList& list) const;

  std::span<const TableShard> shards_;
  std::vector<BagList> lists_;  // by the type and width of their rows
  Listing listing_;
};

}  // namespace embtrain::cpu
