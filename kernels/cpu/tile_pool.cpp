#include "kernels/cpu/tile_pool.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/denormals.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/tile_pool.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/pool-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embtrain::cpu::HWY_NAMESPACE {
namespace {

// One block of columns of the listed bags. The first block fetches whole rows ahead.
template <typename Stored, bool kIsWhole, typename Block>
HWY_NOINLINE void pool_block(const TilePool::Listing& listing, Block block, int64_t columns) {
  const std::span<const void* const> rows = listing.rows;
  const int64_t count = std::ssize(rows), bytes = (kIsWhole ? Block::kColumns : columns) * sizeof(Stored);
  int64_t at = 0;
  const auto fetch = [&](int64_t id) {
    if (kIsWhole || block.first == 0) {
      const Burst burst = burst_at(at + id, count);
      for (int64_t i = burst.begin; i < burst.end; ++i) prefetch_from_memory<true>(rows[i], 1);
      prefetch_from_memory<kIsWhole>(rows[std::min(at + id + kIdsAhead, count - 1)], bytes);
    }
    return static_cast<const Stored*>(rows[at + id]) + block.first;
  };
  for (const TilePool::Bag& bag : listing.bags) {
    sum_bag<Block>(0, bag.ids, bag.weights, fetch, bag.vector + block.first);
    at += bag.ids;
  }
}

// Lists samples from `sample` on, and advances it: so few that their rows stay in the cache through all
// passes.
void list_samples(std::span<const TableShard> shards, std::span<const BagList> lists, int64_t& sample,
                  int64_t end, TilePool::Listing& listing) {
  constexpr size_t kMostRows = 2048, kMostBytes = 256 << 10;
  const TableShard& any = shards[lists.front().shard];
  const size_t row_bytes = any.region.columns * element_size(any.type);
  const size_t enough = std::clamp<size_t>(kMostBytes / row_bytes, 1, kMostRows);
  listing.bags.clear();
  listing.rows.clear();
  for (; sample < end && listing.rows.size() < enough; ++sample) {
    for (const BagList& list : lists) {
      const auto* table = static_cast<const std::byte*>(shards[list.shard].weights);
      const int64_t first = first_id(list, sample), ids = first_id(list, sample + 1) - first;
      listing.bags.emplace_back(list.vectors.row(sample),
                                list.weights != nullptr ? list.weights + first : nullptr, ids);
      for (const Row row : std::span(list.rows + first, ids)) listing.rows.push_back(table + row * row_bytes);
    }
  }
}

// Lists whose rows have one width and type.
void pool_alike(std::span<const TableShard> shards, std::span<const BagList> lists, int64_t first,
                int64_t end, TilePool::Listing& listing) {
  const TableShard& any = shards[lists.front().shard];
  const int64_t columns = any.region.columns;
  while (first < end) {
    list_samples(shards, lists, first, end, listing);
    for (int64_t i = 0; i < std::min(kBurstLead, std::ssize(listing.rows)); ++i)
      prefetch_from_memory<true>(listing.rows[i], 1);
    with_stored_type(any, [&]<typename Stored>(Stored) {
      if (!as_one_block<Stored>(columns,
                                [&](auto block) { pool_block<Stored, true>(listing, block, columns); }))
        for_passes(columns, [&](auto block) { pool_block<Stored, false>(listing, block, columns); });
    });
  }
}

}  // namespace
}  // namespace embtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embtrain::cpu {

HWY_EXPORT(pool_alike);

std::pair<ElementType, int64_t> TilePool::kind_of(const BagList& list) const {
  return {shards_[list.shard].type, shards_[list.shard].region.columns};
}

void TilePool::set_lists(std::span<const TableShard> shards, std::span<const BagList> lists) {
  shards_ = shards;
  lists_.assign(lists.begin(), lists.end());
  std::ranges::sort(lists_, {},
                    [&](const BagList& list) { return std::pair(kind_of(list), list.vectors.data); });
}

void TilePool::pool(int64_t first, int64_t count) {
  const FlushDenormals flush;
  for (auto begin = lists_.begin(), end = begin; begin != lists_.end(); begin = end) {
    while (end != lists_.end() && kind_of(*end) == kind_of(*begin)) ++end;
    HWY_DYNAMIC_DISPATCH(pool_alike)(shards_, {begin, end}, first, first + count, listing_);
  }
}

}  // namespace embtrain::cpu
#endif
