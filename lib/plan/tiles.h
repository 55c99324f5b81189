#pragma once

#include <cstdint>

#include "lib/config/config.h"
#include "lib/nn/program.h"

namespace embtrain {

// How a CPU's threads take a subtree of blocks through a small network: in tasks, one thread each, and each
// task in tiles that stay in that thread's cache. Both are subtrees too.
struct Tiles {
  static constexpr int64_t kTasksOfThread = 8;

  int64_t blocks = 0;  // in a tile; 0 if the threads share each operation instead

  int64_t task_blocks(int64_t subtree_blocks, int threads) const;
  // The flat gradient buffers of a thread's stack, and those that hold the tasks' sums.
  int64_t stack_slots(int threads) const;
  int64_t most_tasks(int threads) const;
};

Tiles choose_tiles(const ModelConfig& config, const Graph& graph, const Program& program, int64_t block_size,
                   int64_t micro_batch_size, int threads);

void warn_of_missing_tiles(const Config& config, Tiles tiles);

}  // namespace embtrain
