// The update of one table row. The fused sweep and apply_rows share it, hence their bits. Like all of
// Highway's users, this file is compiled once for each instruction set.
#if defined(EMBTRAIN_CPU_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBTRAIN_CPU_ROWS_INL_H
#undef EMBTRAIN_CPU_ROWS_INL_H
#else
#define EMBTRAIN_CPU_ROWS_INL_H
#endif

#include "kernels/cpu/vectors-inl.h"
#include "kernels/embedding_ops.h"
#include "kernels/math/random.h"
#include "kernels/math/rounding.h"
#include "kernels/tree.h"

HWY_BEFORE_NAMESPACE();
namespace embtrain::cpu::HWY_NAMESPACE {

// Cache lines of table rows and their state that an update keeps on their way.
inline constexpr int64_t kRowLines = 32;

#if HWY_TARGET != HWY_SCALAR
// The sums of neighbouring lanes: those of `low`, then those of `high`.
HWY_INLINE hn::Vec<Floats> add_neighbours(hn::Vec<Floats> low, hn::Vec<Floats> high) {
  return hn::Add(hn::ConcatEven(Floats(), high, low), hn::ConcatOdd(Floats(), high, low));
}

// The tree over the first lanes of each four.
template <typename D>
HWY_INLINE float add_quads(D /*d*/, hn::Vec<D> sums) {
  if constexpr (hn::MaxLanes(D()) > 4) {
    const hn::Half<D> half;
    return add_quads(half, hn::LowerHalf(half, sums)) + add_quads(half, hn::UpperHalf(half, sums));
  } else {
    return hn::GetLane(sums);
  }
}

// Each lane has the squares of kCount / kLanes consecutive values.
template <int64_t kCount>
HWY_INLINE hn::Vec<Floats> squares_by_lane(const float* values) {
  if constexpr (kCount > kLanes) {
    return add_neighbours(squares_by_lane<kCount / 2>(values),
                          squares_by_lane<kCount / 2>(values + kCount / 2));
  } else {
    const auto loaded = hn::LoadU(Floats(), values);
    return hn::Mul(loaded, loaded);
  }
}
#endif

// The sum of squares in the order of tree.h. kCount is a power of two.
template <int64_t kCount>
HWY_INLINE float tree_of_squares(const float* values) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kCount >= kLanes) {
    auto sums = squares_by_lane<kCount>(values);
    sums = hn::Add(sums, hn::Shuffle2301(sums));
    sums = hn::Add(sums, hn::Shuffle1032(sums));
    return add_quads(Floats(), sums);
  }
#endif
  if constexpr (kCount > 1) {
    return tree_of_squares<kCount / 2>(values) + tree_of_squares<kCount / 2>(values + kCount / 2);
  } else {
    return *values * *values;
  }
}

inline float tree_of_squares(const float* values, int64_t count) {
  if (count == 64) return tree_of_squares<64>(values);
  if (count == 16) return tree_of_squares<16>(values);
  if (count == 4) return tree_of_squares<4>(values);
  if (count == 1) return tree_of_squares<1>(values);
  const int64_t left = left_terms(count);
  return tree_of_squares(values, left) + tree_of_squares(values + left, count - left);
}

template <ElementType kType>
void widen_row(const uint16_t* stored, float* values, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    values[i] = kType == ElementType::bf16 ? bf16_to_float(stored[i]) : fp16_to_float(stored[i]);
  }
}

template <ElementType kType>
void narrow_row(const float* values, uint16_t* stored, uint32_t count, uint32_t noise_of_row,
                uint32_t first_column) {
#pragma omp simd
  for (uint32_t i = 0; i < count; ++i) {
    const uint32_t noise = column_noise(noise_of_row, first_column + i);
    stored[i] =
        kType == ElementType::bf16 ? bf16_stochastic(values[i], noise) : fp16_stochastic(values[i], noise);
  }
}

// A 16-bit row is widened, stepped and rounded a stretch at a time.
template <typename Rule>
HWY_NOINLINE void step_narrow_row(const ShardUpdate& update, int64_t row, Parameters p, int64_t step,
                                  float gradient_scale, float of_row) {
  constexpr int64_t kStretch = 256;
  const TableShard& shard = update.shard;
  const Region& region = shard.region;
  const uint32_t noise = row_noise(shard.key, RandomUse::rounding, step, region.id_of(row, shard.ids));
  uint16_t* stored = static_cast<uint16_t*>(shard.weights) + row * p.count;
  const bool is_bf16 = shard.type == ElementType::bf16;
  const auto load = is_bf16 ? widen_row<ElementType::bf16> : widen_row<ElementType::fp16>;
  const auto store = is_bf16 ? narrow_row<ElementType::bf16> : narrow_row<ElementType::fp16>;
  HWY_ALIGN float weights[kStretch];
  for (int64_t first = 0; first < p.count; first += kStretch) {
    const Parameters stretch{weights, p.gradients + first, state_from<Rule>(p.state, first),
                             std::min(kStretch, p.count - first)};
    load(stored + first, weights, stretch.count);
    step_parameters(update.rule.as<Rule>(), stretch, gradient_scale, of_row);
    store(weights, stored + first, stretch.count, noise, region.first_column + first);
  }
}

// kWidth is the width of an fp32 shard, or 0 for any width and type.
template <int64_t kWidth, typename Rule>
class RowStepper {
 public:
  RowStepper(const ShardUpdate& update, int64_t step, float gradient_scale)
      : update_(update),
        shard_(update.shard),
        rule_(update.rule.as<Rule>()),
        step_(step),
        ahead_(ahead_for(shard_.region.columns)),
        gradient_scale_(gradient_scale),
        to_mean_square_(gradient_scale * gradient_scale / static_cast<float>(shard_.dim)) {}

  static constexpr int64_t kFixedColumns = kWidth;
  HWY_INLINE int64_t columns() const { return kWidth > 0 ? kWidth : shard_.region.columns; }
  static constexpr bool is_rowwise() { return Rule::kRowwise; }

  HWY_INLINE float square_of(const float* gradient) const {
    if constexpr (kWidth > 0) {
      return tree_of_squares<kWidth>(gradient);
    } else {
      return tree_of_squares(gradient, columns());
    }
  }

  // For a loop over `rows`: once before it, and then before each row.
  HWY_INLINE void start_fetching(std::span<const Row> rows) const {
    for (int64_t i = 0; i < std::min(kBurstLead, std::ssize(rows)); ++i) fetch_row<false>(rows[i]);
    for (int64_t i = 0; i < std::min(ahead(), std::ssize(rows)); ++i) fetch_row<true>(rows[i]);
  }
  HWY_INLINE void fetch_ahead(std::span<const Row> rows, int64_t at) const {
    const Burst burst = burst_at(at, std::ssize(rows));
    for (int64_t i = burst.begin; i < burst.end; ++i) fetch_row<false>(rows[i]);
    if (at + ahead() < std::ssize(rows)) fetch_row<true>(rows[at + ahead()]);
  }

  // `square` is the whole row's sum of squared gradients, which only a row-wise rule reads.
  HWY_INLINE void step_row(int64_t row, const float* gradient, float square) const {
    const int64_t first = row * columns();
    float of_row = 1;
    if constexpr (is_rowwise()) of_row = rule_.advance_row(square * to_mean_square_, row_state()[row]);
    Parameters p{nullptr, gradient, state_from<Rule>(shard_.state, first), columns()};
    if (kWidth > 0 || shard_.type == ElementType::fp32) {
      p.weights = static_cast<float*>(shard_.weights) + first;
      step_parameters(rule_, p, gradient_scale_, of_row);
    } else {
      step_narrow_row<Rule>(update_, row, p, step_, gradient_scale_, of_row);
    }
  }

 private:
  HWY_INLINE int64_t ahead() const { return kWidth > 0 ? ahead_for(kWidth) : ahead_; }
  static constexpr int64_t ahead_for(int64_t columns) {
    return rows_ahead(kRowLines / (1 + Rule::kElementSlots), columns * sizeof(float));
  }

  // The row and its state, or only their first lines.
  template <bool kWhole>
  HWY_INLINE void fetch_row(int64_t row) const {
    constexpr bool kAligned = kWidth > 0 || !kWhole;
    const int64_t floats = columns() * sizeof(float);
    const int64_t weights = kWidth > 0 ? floats : columns() * element_size(shard_.type);
    prefetch_from_memory<kAligned>(static_cast<const char*>(shard_.weights) + row * weights,
                                   kWhole ? weights : 1);
    for (int i = 0; i < Rule::kElementSlots; ++i)
      prefetch_from_memory<kAligned>(shard_.state.slot[i] + row * columns(), kWhole ? floats : 1);
    if constexpr (is_rowwise()) prefetch<true, kWhole ? 3 : 2>(row_state() + row, 1);
  }

  HWY_INLINE float* row_state() const { return shard_.state.slot[Rule::kElementSlots]; }

  const ShardUpdate& update_;
  TableShard shard_;  // copies, which stores to the rows cannot alias
  Rule rule_;
  int64_t step_, ahead_;
  float gradient_scale_, to_mean_square_;
};

// Calls body.operator()<Stepper>() with the RowStepper that suits the shard. With the usual widths known at
// compile time, a row's loops unroll and the processor can overlap several rows.
template <typename F>
HWY_INLINE void with_stepper(const ShardUpdate& update, const F& body) {
  const TableShard& shard = update.shard;
  update.rule.visit([&]<typename Rule>(const Rule&) {
    if constexpr (kLanes > 1 && HWY_TARGET != HWY_EMU128) {
      switch (shard.type == ElementType::fp32 ? shard.region.columns : 0) {
        case 16:
          return body.template operator()<RowStepper<16, Rule>>();
        case 32:
          return body.template operator()<RowStepper<32, Rule>>();
        case 64:
          return body.template operator()<RowStepper<64, Rule>>();
        case 128:
          return body.template operator()<RowStepper<128, Rule>>();
        default:
          break;
      }
    }
    body.template operator()<RowStepper<0, Rule>>();
  });
}

}  // namespace embtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
