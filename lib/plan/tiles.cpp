#include "lib/plan/tiles.h"

#include <algorithm>
#include <bit>

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/nn/arena.h"

namespace embtrain {
namespace {

// Each tile packs all weights and adds to all their gradients, which only a small network repays.
constexpr int64_t kMostParameters = 1 << 18;
// Half of a usual second-level cache.
constexpr int64_t kTileFloats = 1 << 17;
// The plan must not depend on the data, so a sequence is taken to have this many ids.
constexpr int64_t kUsualLength = 16;

int64_t power_below(int64_t count) {
  return std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(count, 1)));
}

int64_t floats_of_sample(const Graph& graph, const Program& program) {
  constexpr int64_t kSamples = 64;
  std::vector<int64_t> ids;
  int64_t floats = program.pooled_width;
  for (const Feature& feature : graph.features) {
    ids.push_back(kUsualLength * kSamples);
    floats += feature.is_sequence() ? kUsualLength * feature.dim : 0;
  }
  for (const int64_t length : graph.stack_lengths) ids.push_back(length * kSamples);
  return floats + plan_arena(program.buffers, kSamples, ids).floats / kSamples;
}

}  // namespace

int64_t Tiles::task_blocks(int64_t subtree_blocks, int threads) const {
  return std::max(blocks, power_below(subtree_blocks / (threads > 1 ? kTasksOfThread * threads : 1)));
}

int64_t Tiles::stack_slots(int threads) const {
  return std::bit_width(static_cast<uint64_t>(task_blocks(kMostSubtreeBlocks, threads) / blocks));
}

int64_t Tiles::most_tasks(int threads) const {
  return std::min(kMostSubtreeBlocks / blocks, threads > 1 ? 2 * kTasksOfThread * threads : 2);
}

// A plugin is called once for a micro-batch, and a retrieval loss looks beyond a tile.
Tiles choose_tiles(const ModelConfig& config, const Graph& graph, const Program& program, int64_t block_size,
                   int64_t micro_batch_size, int threads) {
  const int64_t blocks = std::min(micro_batch_size / block_size, kMostSubtreeBlocks);
  if (graph.gradient_count > kMostParameters || blocks < 2 * int64_t{threads} || !graph.retrievals.empty() ||
      std::ranges::count(config.losses, LossType::plugin, &LossConfig::type) > 0)
    return {};
  const int64_t cached = kTileFloats / (block_size * floats_of_sample(graph, program));
  return {power_below(std::min(cached, blocks / (threads > 1 ? 2 * threads : 1)))};
}

void warn_of_missing_tiles(const Config& config, Tiles tiles) {
  if (config.runtime.tile_lookup != TileLookup::all || tiles.blocks > 0) return;
  warn(
      "{} has no effect, as this job has no tiles. They need a CPU, at most {} dense parameters, two blocks "
      "of a micro-batch for each thread, and no retrieval or plugin loss.",
      config.locate("runtime.tile_lookup"), format_count(kMostParameters));
}

}  // namespace embtrain
