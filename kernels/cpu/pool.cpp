#include "kernels/cpu/ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/pool.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/pool-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embtrain::cpu::HWY_NAMESPACE {
namespace {

// A row wider than the registers takes several passes, each over so few ids that their pages stay in the TLB.
constexpr int64_t kIdsOfPass = 64;

// Bags ahead whose vectors are fetched for writing: the processor does not foresee their long stride.
constexpr int64_t kBagsAhead = 8;

// One block of columns of some bags.
template <typename Stored, bool kIsWhole, typename Block>
HWY_NOINLINE void pool_block(const TableShard& shard, const BagList list, Slice bags, Block block,
                             int64_t end_id) {
  const Stored* table = static_cast<const Stored*>(shard.weights) + block.first;
  const int64_t columns = kIsWhole ? Block::kColumns : shard.region.columns;
  const auto row_of = [&](int64_t id) { return table + list.rows[id] * columns; };
  // Each pass fetches its own columns, and the few that no wide pass has.
  const bool is_first = kIsWhole || block.first == 0, fetches = is_first || Block::kColumns >= 8;
  const int64_t fetched = kIsWhole ? columns : std::min(Block::kColumns + columns % 8, columns - block.first);
  for (int64_t bag = bags.begin; bag < bags.end; ++bag) {
    if (fetches && list.partial_sums == nullptr)
      prefetch<kIsWhole>(list.vectors.row(std::min(bag + kBagsAhead, list.vectors.rows - 1)) + block.first,
                         fetched * sizeof(float));
    const auto fetch = [&](int64_t id) {
      const Burst burst = is_first ? burst_at(id, end_id) : Burst{};
      for (int64_t i = burst.begin; i < burst.end; ++i) prefetch_from_memory<true>(row_of(i), 1);
      if (fetches)
        prefetch_from_memory<kIsWhole>(row_of(std::min(id + kIdsAhead, end_id - 1)),
                                       fetched * sizeof(Stored));
      return row_of(id);
    };
    const int64_t begin = first_id(list, bag), end = first_id(list, bag + 1);
    if (list.partial_sums != nullptr) {
      sum_bag<Block>(begin, end, list.weights, fetch, list.partial_sums + bag * columns + block.first);
    } else {
      sum_bag<Block>(begin, end, list.weights, fetch, list.vectors.row(bag) + block.first);
    }
  }
}

template <typename Stored>
void pool_stored(const TableShard& shard, const BagList& list, Slice bags) {
  const int64_t columns = shard.region.columns;
  const int64_t begin = first_id(list, bags.begin), end = first_id(list, bags.end);
  for (int64_t id = begin; id < std::min(round_up(begin, kBurstRows) + kBurstLead, end); ++id)
    prefetch_from_memory<true>(static_cast<const Stored*>(shard.weights) + list.rows[id] * columns, 1);
  const auto whole = [&](auto block) { pool_block<Stored, true>(shard, list, bags, block, end); };
  if (as_one_block<Stored>(columns, whole)) return;
  for (Slice some{.end = bags.begin}; some.end < bags.end;) {
    some.begin = some.end++;
    while (some.end < bags.end && first_id(list, some.end) - first_id(list, some.begin) < kIdsOfPass)
      ++some.end;
    for_passes(columns, [&](auto block) { pool_block<Stored, false>(shard, list, some, block, end); });
  }
}

void pool_bags(const TableShard& shard, const BagList& list, Slice bags) {
  with_stored_type(shard, [&]<typename Stored>(Stored) { pool_stored<Stored>(shard, list, bags); });
}

}  // namespace
}  // namespace embtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embtrain::cpu {

HWY_EXPORT(pool_bags);

void pool(Team& team, std::span<const TableShard> shards, std::span<const BagList> lists) {
  const auto bags_of = [&](size_t item) {
    const Matrix& vectors = lists[item].vectors;
    const int64_t rows_per_bag = 1 + lists[item].ids / std::max<int64_t>(vectors.rows, 1);
    return Extent{vectors.rows, rows_per_bag * std::max<int64_t>(vectors.columns, 16)};
  };
  team.for_whole_items(lists.size(), bags_of, [&](Slice bags) {
    const BagList& list = lists[bags.item];
    HWY_DYNAMIC_DISPATCH(pool_bags)(shards[list.shard], list, bags);
  });
}

}  // namespace embtrain::cpu
#endif
