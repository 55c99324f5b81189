#include "kernels/cpu/ops.h"
#include "kernels/math/pooling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/pool.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embtrain::cpu::HWY_NAMESPACE {
namespace {

// Many ids hit the cache, so these are more rows than the core's miss buffers hold.
constexpr int64_t kIdsAhead = 24;
// A row wider than the registers takes several passes, each over so few ids that their pages stay in the TLB.
constexpr int64_t kIdsOfPass = 64;

// Always fused, which Highway's is only where the processor can.
template <typename D>
HWY_INLINE hn::Vec<D> add_product(D d, hn::Vec<D> a, hn::Vec<D> b, hn::Vec<D> sum) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  double lanes[3][hn::MaxLanes(D())];
  hn::StoreU(a, d, lanes[0]);
  hn::StoreU(b, d, lanes[1]);
  hn::StoreU(sum, d, lanes[2]);
  for (size_t i = 0; i < hn::MaxLanes(d); ++i) lanes[2][i] = std::fma(lanes[0][i], lanes[1][i], lanes[2][i]);
  return hn::LoadU(d, lanes[2]);
#else
  (void)d;
  return hn::MulAdd(a, b, sum);
#endif
}

template <typename D>
HWY_INLINE hn::Vec<D> load_floats(D d, const float* from) {
  return hn::LoadU(d, from);
}

template <typename D, typename Stored>
HWY_INLINE hn::Vec<D> load_floats(D d, const Stored* from) {
  return hn::PromoteTo(d, hn::LoadU(hn::Rebind<Stored, D>(), from));
}

// Sums are doubles, so a register takes half as many columns.
constexpr int kWideLanes = hn::MaxLanes(hn::ScalableTag<double>());

// Bags ahead whose vectors are fetched for writing: the processor does not foresee their long stride.
constexpr int64_t kBagsAhead = 8;

int64_t first_id(const BagList& list, int64_t bag) {
  return list.offsets != nullptr ? list.offsets[bag] : bag;
}

// One block of columns of some bags. A bag's sum stays in registers. If the block is the whole row, its size
// is known, and the loop is little more than loads and sums.
template <typename Stored, bool kIsWhole, typename Block>
HWY_NOINLINE void pool_block(const TableShard& shard, const BagList list, Slice bags, Block block,
                             int64_t end_id) {
  const typename Block::Tag d;
  const hn::Rebind<double, decltype(d)> wide;
  const auto origin = hn::Set(wide, kPoolOrigin), one = hn::Set(wide, pool_weight(1));
  const Stored* table = static_cast<const Stored*>(shard.weights) + block.first;
  const int64_t columns = kIsWhole ? Block::kColumns : shard.region.columns;
  const auto row_of = [&](int64_t id) { return table + list.rows[id] * columns; };
  // Each pass fetches its own columns, and the few that no wide pass has.
  const bool is_first = kIsWhole || block.first == 0, fetches = is_first || Block::kColumns >= 8;
  const int64_t fetched = kIsWhole ? columns : std::min(Block::kColumns + columns % 8, columns - block.first);
  int64_t id = first_id(list, bags.begin);
  for (int64_t bag = bags.begin; bag < bags.end; ++bag) {
    if (fetches && list.partial_sums == nullptr)
      prefetch<kIsWhole>(list.vectors.row(std::min(bag + kBagsAhead, list.vectors.rows - 1)) + block.first,
                         fetched * sizeof(float));
    hn::Vec<decltype(wide)> sums[Block::kVectors];
    for (auto& sum : sums) sum = origin;
    for (const int64_t end = first_id(list, bag + 1); id < end; ++id) {
      const Burst burst = is_first ? burst_at(id, end_id) : Burst{};
      for (int64_t i = burst.begin; i < burst.end; ++i) prefetch_from_memory<true>(row_of(i), 1);
      if (fetches)
        prefetch_from_memory<kIsWhole>(row_of(std::min(id + kIdsAhead, end_id - 1)),
                                       fetched * sizeof(Stored));
      const Stored* row = row_of(id);
      const auto weight = list.weights != nullptr ? hn::Set(wide, pool_weight(list.weights[id])) : one;
      for (int i = 0; i < Block::kVectors; ++i)
        sums[i] =
            add_product(wide, weight, hn::PromoteTo(wide, load_floats(d, row + i * Block::kStep)), sums[i]);
    }
    for (auto& sum : sums) sum = hn::Sub(sum, origin);
    if (list.partial_sums != nullptr) {
      double* out = list.partial_sums + bag * columns + block.first;
      for (int i = 0; i < Block::kVectors; ++i) hn::StoreU(sums[i], wide, out + i * Block::kStep);
    } else {
      float* out = list.vectors.row(bag) + block.first;
      for (int i = 0; i < Block::kVectors; ++i)
        hn::StoreU(hn::DemoteTo(d, sums[i]), d, out + i * Block::kStep);
    }
  }
}

template <typename Stored>
void pool_stored(const TableShard& shard, const BagList& list, Slice bags) {
  const int64_t columns = shard.region.columns;
  const int64_t begin = first_id(list, bags.begin), end = first_id(list, bags.end);
  for (int64_t id = begin; id < std::min(round_up(begin, kBurstRows) + kBurstLead, end); ++id)
    prefetch_from_memory<true>(static_cast<const Stored*>(shard.weights) + list.rows[id] * columns, 1);
  if constexpr (std::is_same_v<Stored, float> && kWideLanes >= 4) {
    const auto as_one = [&]<int kVectors>(ColumnBlock<kWideLanes, kVectors> block) {
      if (columns == block.kColumns) pool_block<float, true>(shard, list, bags, block, end);
      return columns == block.kColumns;
    };
    // AVX2 keeps a few of sixteen sums on the stack, which costs less than a second pass.
    if (as_one(ColumnBlock<kWideLanes, 4>()) || as_one(ColumnBlock<kWideLanes, 8>()) ||
        as_one(ColumnBlock<kWideLanes, 16>()) || (kWideLanes == 8 && as_one(ColumnBlock<kWideLanes, 2>())))
      return;
  }
  for (Slice some{.end = bags.begin}; some.end < bags.end;) {
    some.begin = some.end++;
    while (some.end < bags.end && first_id(list, some.end) - first_id(list, some.begin) < kIdsOfPass)
      ++some.end;
    const auto pass = [&](auto block) { pool_block<Stored, false>(shard, list, some, block, end); };
    for_column_blocks<kWideLanes>(columns, pass, take_blocks<ColumnBlock<kWideLanes, 16>>(0, columns, pass));
  }
}

void pool_bags(const TableShard& shard, const BagList& list, Slice bags) {
  switch (shard.type) {
    case ElementType::fp32:
      return pool_stored<float>(shard, list, bags);
    case ElementType::bf16:
      return pool_stored<hwy::bfloat16_t>(shard, list, bags);
    case ElementType::fp16:
      return pool_stored<hwy::float16_t>(shard, list, bags);
  }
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
