// The sum of a bag, for both orders of pooling. Compiled once for each instruction set.
#if defined(EMBTRAIN_CPU_POOL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBTRAIN_CPU_POOL_INL_H
#undef EMBTRAIN_CPU_POOL_INL_H
#else
#define EMBTRAIN_CPU_POOL_INL_H
#endif

#include "kernels/cpu/vectors-inl.h"
#include "kernels/embedding_ops.h"
#include "kernels/math/pooling.h"

HWY_BEFORE_NAMESPACE();
namespace embtrain::cpu::HWY_NAMESPACE {

// Many ids hit the cache, so these are more rows than the core's miss buffers hold.
inline constexpr int64_t kIdsAhead = 24;

HWY_INLINE int64_t first_id(const BagList& list, int64_t bag) {
  return list.offsets != nullptr ? list.offsets[bag] : bag;
}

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
inline constexpr int kWideLanes = hn::MaxLanes(hn::ScalableTag<double>());

template <typename D, typename V>
HWY_INLINE void store_sums(D d, V sums, float* to) {
  hn::StoreU(hn::DemoteTo(d, sums), d, to);
}

template <typename D, typename V>
HWY_INLINE void store_sums(D, V sums, double* to) {
  hn::StoreU(sums, hn::Rebind<double, D>(), to);
}

// One block of columns of one bag, whose sums stay in registers. row_of(id) gives those columns of a row.
template <typename Block, typename F, typename Out>
HWY_INLINE void sum_bag(int64_t begin, int64_t end, const float* weights, const F& row_of, Out* out) {
  const typename Block::Tag d;
  const hn::Rebind<double, decltype(d)> wide;
  const auto origin = hn::Set(wide, kPoolOrigin), one = hn::Set(wide, pool_weight(1));
  hn::Vec<decltype(wide)> sums[Block::kVectors];
  for (auto& sum : sums) sum = origin;
  for (int64_t id = begin; id < end; ++id) {
    const auto* row = row_of(id);
    const auto weight = weights != nullptr ? hn::Set(wide, pool_weight(weights[id])) : one;
    for (int i = 0; i < Block::kVectors; ++i)
      sums[i] =
          add_product(wide, weight, hn::PromoteTo(wide, load_floats(d, row + i * Block::kStep)), sums[i]);
  }
  for (int i = 0; i < Block::kVectors; ++i) store_sums(d, hn::Sub(sums[i], origin), out + i * Block::kStep);
}

// Calls body(block) if a row is one block. Its size is then known, and the loop is little more than loads and
// sums. AVX2 keeps a few of sixteen sums on the stack, which costs less than a second pass.
template <typename Stored, typename F>
HWY_INLINE bool as_one_block(int64_t columns, const F& body) {
  if constexpr (std::is_same_v<Stored, float> && kWideLanes >= 4) {
    const auto as = [&]<int kVectors>(ColumnBlock<kWideLanes, kVectors> block) {
      if (columns == block.kColumns) body(block);
      return columns == block.kColumns;
    };
    return as(ColumnBlock<kWideLanes, 4>()) || as(ColumnBlock<kWideLanes, 8>()) ||
           as(ColumnBlock<kWideLanes, 16>()) || (kWideLanes == 8 && as(ColumnBlock<kWideLanes, 2>()));
  }
  return false;
}

template <typename F>
HWY_INLINE void for_passes(int64_t columns, const F& pass) {
  for_column_blocks<kWideLanes>(columns, pass, take_blocks<ColumnBlock<kWideLanes, 16>>(0, columns, pass));
}

// Calls body(a value of the type that the shard stores).
template <typename F>
HWY_INLINE void with_stored_type(const TableShard& shard, const F& body) {
  switch (shard.type) {
    case ElementType::fp32:
      return body(float{});
    case ElementType::bf16:
      return body(hwy::bfloat16_t{});
    case ElementType::fp16:
      return body(hwy::float16_t{});
  }
}

}  // namespace embtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
