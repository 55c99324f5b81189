// Vector helpers. Like all of Highway's users, this file is compiled once for each instruction set.
#if defined(EMBTRAIN_CPU_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBTRAIN_CPU_VECTORS_INL_H
#undef EMBTRAIN_CPU_VECTORS_INL_H
#else
#define EMBTRAIN_CPU_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/math/optimizer.h"

HWY_BEFORE_NAMESPACE();
namespace embtrain::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
inline constexpr int64_t kLanes = hn::MaxLanes(Floats());

// Columns whose sums fit in registers: kCount vectors of at most kMaxLanes.
template <int kMaxLanes, int kCount>
struct ColumnBlock {
  using Tag = hn::CappedTag<float, kMaxLanes>;
  static constexpr int kVectors = kCount;
  static constexpr int64_t kStep = hn::MaxLanes(Tag());
  static constexpr int64_t kColumns = kStep * kCount;
  int64_t first = 0;
};

template <typename Block, typename F>
HWY_INLINE int64_t take_blocks(int64_t first, int64_t columns, const F& body) {
  for (; first + Block::kColumns <= columns; first += Block::kColumns) body(Block{first});
  return first;
}

// Covers any width with the widest blocks that fit. A usual width is one block.
template <int kWidest = kLanes, typename F>
HWY_INLINE void for_column_blocks(int64_t columns, const F& body, int64_t first = 0) {
  first = take_blocks<ColumnBlock<kWidest, 8>>(first, columns, body);
  first = take_blocks<ColumnBlock<kWidest, 4>>(first, columns, body);
  first = take_blocks<ColumnBlock<kWidest, 2>>(first, columns, body);
  first = take_blocks<ColumnBlock<kWidest, 1>>(first, columns, body);
  if constexpr (kWidest > 4) first = take_blocks<ColumnBlock<4, 1>>(first, columns, body);
  take_blocks<ColumnBlock<1, 1>>(first, columns, body);
}

// Unless the data is taken to start on a cache line, its last byte is named as well.
template <bool kAligned = false, int kLocality = 3>
HWY_INLINE void prefetch(const void* data, int64_t bytes) {
  const char* first = static_cast<const char*>(data);
  for (int64_t offset = 0; offset < bytes; offset += 64) __builtin_prefetch(first + offset, 0, kLocality);
  if (!kAligned) __builtin_prefetch(first + bytes - 1, 0, kLocality);
}

// For a table's rows: only into the second-level cache, which can wait for more lines at once than the first.
template <bool kAligned = false>
HWY_INLINE void prefetch_from_memory(const void* data, int64_t bytes) {
  prefetch<kAligned, 2>(data, bytes);
}

// How many rows ahead to prefetch, so that about `lines` cache lines are on their way.
inline constexpr int64_t kMostRowsAhead = 48;
constexpr int64_t rows_ahead(int64_t lines, int64_t row_bytes) {
  return std::clamp<int64_t>(lines / (1 + (row_bytes - 1) / 64), 2, kMostRowsAhead);
}

// Most rows of a large table miss the TLB, all the more under a hypervisor, and a prefetch holds up what
// follows it until its page is found. Such waits overlap only if they lie close together. So a loop over rows
// asks for the first lines of kBurstRows at once, well ahead of its steady prefetches.
inline constexpr int64_t kBurstRows = 64, kBurstLead = 40;

struct Burst {
  int64_t begin = 0, end = 0;
};

// The burst that is due at row `at` of `count`. Mostly it is empty.
HWY_INLINE Burst burst_at(int64_t at, int64_t count) {
  if (HWY_LIKELY(at % kBurstRows != 0)) return {};
  return {at + kBurstLead, std::min(at + kBurstLead + kBurstRows, count)};
}

HWY_INLINE float inner_product(const float* a, const float* b, int64_t count) {
  const Floats d;
  auto sums = hn::Zero(d);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) sums = hn::MulAdd(hn::LoadU(d, a + i), hn::LoadU(d, b + i), sums);
  float sum = hn::GetLane(hn::SumOfLanes(d, sums));
  for (; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

HWY_INLINE float sum_of(const float* values, int64_t count) {
  const Floats d;
  auto sums = hn::Zero(d);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) sums = hn::Add(sums, hn::LoadU(d, values + i));
  float sum = hn::GetLane(hn::SumOfLanes(d, sums));
  for (; i < count; ++i) sum += values[i];
  return sum;
}

// Of at least one value. It may pass over a NaN.
HWY_INLINE float largest_of(const float* values, int64_t count) {
  const Floats d;
  auto peaks = hn::Set(d, values[0]);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) peaks = hn::Max(peaks, hn::LoadU(d, values + i));
  float peak = hn::GetLane(hn::MaxOfLanes(d, peaks));
  for (; i < count; ++i) peak = std::max(peak, values[i]);
  return peak;
}

// to += factor * from
HWY_INLINE void add_scaled(float* to, float factor, const float* from, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
}

// to = factor * from
HWY_INLINE void set_scaled(float* to, float factor, const float* from, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = factor * from[i];
}

HWY_INLINE void put_scaled(float* to, float factor, const float* from, int64_t count, bool add) {
  add ? add_scaled(to, factor, from, count) : set_scaled(to, factor, from, count);
}

inline void softmax(float* values, int64_t count) {
  if (count == 0) return;
  const float largest = *std::max_element(values, values + count);
  float sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += values[i] = expf(values[i] - largest);
  set_scaled(values, 1 / sum, values, count);
}

// Consecutive parameters with their gradient and element-wise state.
struct Parameters {
  float* weights;
  const float* gradients;
  OptimizerState state;
  int64_t count;
};

// The element-wise state of the weights from `first` on.
template <typename Rule>
HWY_INLINE OptimizerState state_from(const OptimizerState& state, int64_t first) {
  OptimizerState later;
  for (int i = 0; i < Rule::kElementSlots; ++i) later.slot[i] = state.slot[i] + first;
  return later;
}

// The kernels are built without contraction into fused multiply-adds, so an element's bits are the same in a
// vector as in the loop's remainder.
template <typename Rule>
HWY_INLINE void step_parameters(const Rule rule, const Parameters p, float gradient_scale, float of_row) {
#pragma omp simd
  for (int64_t i = 0; i < p.count; ++i) {
    p.weights[i] = step_weight(rule, p.weights[i], p.gradients[i] * gradient_scale, of_row, p.state.slot, i);
  }
}

}  // namespace embtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
