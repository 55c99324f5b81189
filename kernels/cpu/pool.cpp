#include "kernels/cpu/ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/pool.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embtrain::cpu::HWY_NAMESPACE {
namespace {

// Cache lines of rows, and of results, that are kept on their way. Many ids hit the cache, so these are more
// than the core's miss buffers hold.
constexpr int64_t kRowLines = 192, kResultLines = 64;

template <typename D>
HWY_INLINE hn::Vec<D> load_floats(D d, const float* from) {
  return hn::LoadU(d, from);
}

template <typename D, typename Stored>
HWY_INLINE hn::Vec<D> load_floats(D d, const Stored* from) {
  return hn::PromoteTo(d, hn::LoadU(hn::Rebind<Stored, D>(), from));
}

// One block of columns of some bags. A bag's sum stays in registers, and takes its ids in order.
template <typename Stored, typename Block>
HWY_NOINLINE void pool_block(const TableShard& shard, const BagList list, Slice bags, Block block) {
  const typename Block::Tag d;
  const Stored* table = static_cast<const Stored*>(shard.weights) + block.first;
  const int64_t columns = shard.region.columns;
  const int64_t last_id = int64_t{list.ids} - 1;
  constexpr int64_t kRowBytes = Block::kColumns * sizeof(Stored),
                    kResultBytes = Block::kColumns * sizeof(float);
  constexpr int64_t kIdsAhead = rows_ahead(kRowLines, kRowBytes),
                    kBagsAhead = rows_ahead(kResultLines, kResultBytes);
  int64_t id = list.offsets != nullptr ? list.offsets[bags.begin] : bags.begin;
  for (int64_t i = id; i < std::min(id + kIdsAhead, last_id); ++i)
    prefetch(table + list.rows[i] * columns, kRowBytes);
  for (int64_t bag = bags.begin; bag < bags.end; ++bag) {
    prefetch(list.vectors.row(std::min(bag + kBagsAhead, bags.end - 1)) + block.first, kResultBytes);
    hn::Vec<decltype(d)> sums[Block::kVectors];
    for (auto& sum : sums) sum = hn::Zero(d);
    for (const int64_t end = list.offsets != nullptr ? list.offsets[bag + 1] : bag + 1; id < end; ++id) {
      prefetch(table + list.rows[std::min(id + kIdsAhead, last_id)] * columns, kRowBytes);
      const Stored* row = table + list.rows[id] * columns;
      const auto weight = hn::Set(d, list.weights != nullptr ? list.weights[id] : 1.0f);
      for (int i = 0; i < Block::kVectors; ++i) {
        sums[i] = hn::MulAdd(weight, load_floats(d, row + i * Block::kStep), sums[i]);
      }
    }
    float* out = list.vectors.row(bag) + block.first;
    for (int i = 0; i < Block::kVectors; ++i) hn::StoreU(sums[i], d, out + i * Block::kStep);
  }
}

void pool_bags(const TableShard& shard, const BagList& list, Slice bags) {
  for_column_blocks(shard.region.columns, [&](auto block) {
    switch (shard.type) {
      case ElementType::fp32:
        return pool_block<float>(shard, list, bags, block);
      case ElementType::bf16:
        return pool_block<hwy::bfloat16_t>(shard, list, bags, block);
      case ElementType::fp16:
        return pool_block<hwy::float16_t>(shard, list, bags, block);
    }
  });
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
  team.for_items(lists.size(), bags_of, [&](Slice bags) {
    const BagList& list = lists[bags.item];
    HWY_DYNAMIC_DISPATCH(pool_bags)(shards[list.shard], list, bags);
  });
}

}  // namespace embtrain::cpu
#endif
