#include "kernels/retrieval.h"

#include <numbers>

#include "kernels/cpu/ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/retrieval.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embtrain::cpu::HWY_NAMESPACE {
namespace {

void softmax_of_target(const SampledSoftmax& task, int64_t row, float* /*scratch*/) {
  using enum SampledSoftmax::Part;
  const int64_t width = task.queries.columns;
  const float *query = task.queries.row(row), *candidate = task.candidates.row(row);
  RunningSoftmax& state = task.state(row);
  if (task.part == begin) {
    const float own = task.scale * inner_product(query, candidate, width) - task.corrections[row];
    state = {own, own, 0, 0};
  } else if (task.part == finish) {
    task.losses[row] = task.is_skipped(row) ? 0 : state.loss();
  } else {
    const float gradient = task.is_skipped(row) ? 0 : state.begin_backward(task.losses[row], task.scale);
    set_scaled(task.dqueries.row(row), gradient, candidate, width);
    set_scaled(task.dcandidates.row(row), gradient, query, width);
  }
}

// e^x for x <= 0. A whole catalogue takes so many that this has fused multiply-adds, unlike decay().
template <typename Tag>
HWY_INLINE hn::Vec<Tag> power_of(Tag d, hn::Vec<Tag> x) {
  const auto rounder = hn::Set(d, 0x1.8p23f + 127);  // leaves a float's exponent in the low bits
  const auto twos = hn::Mul(x, hn::Set(d, std::numbers::log2e_v<float>)), rounded = hn::Add(twos, rounder);
  const auto rest = hn::Sub(twos, hn::Sub(rounded, rounder));
  auto series = hn::Set(d, 1.5403530e-4f);  // of 2^rest: ln(2)^k / k!
  for (const float term : {1.3333558e-3f, 9.6181291e-3f, 5.5504109e-2f, 0.24022651f, 0.69314718f, 1.0f})
    series = hn::MulAdd(series, rest, hn::Set(d, term));
  const auto whole = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Tag>(), rounded)));
  return hn::IfThenZeroElse(hn::Lt(twos, hn::Set(d, -125.0f)), hn::Mul(series, whole));
}

HWY_INLINE void hide_copies(uint64_t target, const uint64_t* negatives, float* products, int64_t count) {
  const hn::ScalableTag<uint64_t> d;
  constexpr int64_t kStep = hn::MaxLanes(d);
  auto found = hn::FirstN(d, 0);
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep)
    found = hn::Or(found, hn::Eq(hn::LoadU(d, negatives + i), hn::Set(d, target)));
  for (i = hn::AllFalse(d, found) ? i : 0; i < count; ++i) {
    if (negatives[i] == target) products[i] = -HUGE_VALF;
  }
}

// Calls take(d, i, e^(scale * values[i] - peak)) for whole vectors, and then for single values.
template <typename Take>
HWY_INLINE void for_each_power(const float* values, int64_t count, float scale, float peak,
                               const Take& take) {
  int64_t i = 0;
  const auto cover = [&](auto d) HWY_ATTR {
    for (const auto step = static_cast<int64_t>(hn::MaxLanes(d)); i + step <= count; i += step)
      take(d, i,
           power_of(d, hn::Sub(hn::Mul(hn::LoadU(d, values + i), hn::Set(d, scale)), hn::Set(d, peak))));
  };
  cover(Floats());
  cover(hn::CappedTag<float, 1>());
}

void softmax_of_tile(const SampledSoftmax& task, int64_t row, float* scratch) {
  const int64_t count = task.products.columns;
  float* products = task.products.row(row);
  if (task.is_skipped(row)) {
    std::fill_n(products, count, 0.0f);
    return;
  }
  hide_copies(task.targets[row], task.negatives, products, count);
  const bool is_corrected = task.negative_corrections != nullptr;
  if (is_corrected) {
    set_scaled(scratch, task.scale, products, count);
    add_scaled(scratch, -1, task.negative_corrections, count);
  }
  const float *values = is_corrected ? scratch : products, scale = is_corrected ? 1 : task.scale;
  RunningSoftmax& state = task.state(row);
  if (task.part == SampledSoftmax::Part::tile_backward) {
    return for_each_power(values, count, scale, state.peak,
                          [products, factor = state.factor](auto d, int64_t i, auto power)
                              HWY_ATTR { hn::StoreU(hn::Mul(power, hn::Set(d, factor)), d, products + i); });
  }
  state.raise_peak(scale * largest_of(values, count));
  auto sums = hn::Zero(Floats());
  float sum = 0;
  for_each_power(values, count, scale, state.peak, [&]<typename Tag>(Tag, int64_t, auto power) HWY_ATTR {
    if constexpr (std::is_same_v<Tag, Floats>) {
      sums = hn::Add(sums, power);
    } else {
      sum += hn::GetLane(power);
    }
  });
  state.others += sum + hn::GetLane(hn::SumOfLanes(Floats(), sums));
}

// Most stretches have no score that could enter the list.
void keep_best_of_row(const KeepBest& task, int64_t query, float* /*scratch*/) {
  const Floats d;
  const float* scores = task.scores.row(query);
  int64_t first = 0;
  for (auto bar = hn::Set(d, task.bar(query)); first + kLanes <= task.scores.columns; first += kLanes) {
    if (hn::AllFalse(d, hn::Ge(hn::LoadU(d, scores + first), bar))) continue;
    task.merge(query, first, first + kLanes);
    bar = hn::Set(d, task.bar(query));
  }
  task.merge(query, first, task.scores.columns);
}

}  // namespace
}  // namespace embtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embtrain::cpu {

HWY_EXPORT(softmax_of_target);
HWY_EXPORT(softmax_of_tile);
HWY_EXPORT(keep_best_of_row);

namespace {

void align_row(const AlignEnds& task, int64_t row, float* /*scratch*/) {
  const int64_t source = task.source_of(row);
  source >= 0 ? std::copy_n(task.from.row(source), task.to.columns, task.to.row(row))
              : std::fill_n(task.to.row(row), task.to.columns, 0.0f);
}

}  // namespace

void align_ends(Team& team, const AlignEnds& task) { for_each_row(team, task.to, align_row, task); }

void sampled_softmax(Team& team, const SampledSoftmax& task) {
  task.takes_tile() ? for_each_row(team, task.products, HWY_DYNAMIC_DISPATCH(softmax_of_tile), task)
                    : for_each_row(team, task.queries, HWY_DYNAMIC_DISPATCH(softmax_of_target), task);
}

void keep_best(Team& team, const KeepBest& task) {
  for_each_row(team, task.scores, HWY_DYNAMIC_DISPATCH(keep_best_of_row), task);
}

}  // namespace embtrain::cpu
#endif
