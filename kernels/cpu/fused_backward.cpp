#include "kernels/cpu/group.h"
#include "kernels/cpu/ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/fused_backward.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embtrain::cpu::HWY_NAMESPACE {
namespace {

// Cache lines of gradients that a sum keeps on their way.
constexpr int64_t kGradientLines = 64;
// Terms that are added one after the other. The error of a sum of like terms grows with their number.
constexpr int64_t kStretch = 128;

// At most two windows of sorted occurrences, with their sources looked up beforehand: no load in a sum then
// waits for another.
class Terms {
 public:
  Terms(const ShardGroups& groups, int64_t begin, int64_t end, int64_t columns)
      : ahead_(rows_ahead(kGradientLines, columns * sizeof(float))) {
    const Source* sources = groups.sources.data();
    const Occurrence* sorted = groups.sorted + begin;
    for (int64_t i = 0; i < end - begin; ++i) terms_[i] = sources[sorted[i].source];
    std::fill_n(terms_ + (end - begin), ahead_, terms_[end - begin - 1]);
    for (int64_t i = 0; i < ahead_; ++i) prefetch(terms_[i].vector, columns * sizeof(float));
  }

  // `out` becomes the sum of terms [first, last), of which there is at least one.
  template <bool kAligned>
  HWY_INLINE void sum(int64_t first, int64_t last, int64_t columns, float* out) const {
    sum_stretch<kAligned, false>(first, std::min(first + kStretch, last), columns, out);
    if (HWY_UNLIKELY(last - first > kStretch)) add_stretches(first + kStretch, last, columns, out);
  }

 private:
  HWY_NOINLINE void add_stretches(int64_t first, int64_t last, int64_t columns, float* out) const {
    for (; first < last; first += kStretch)
      sum_stretch<false, true>(first, std::min(first + kStretch, last), columns, out);
  }

  template <bool kAligned, bool kAdds>
  HWY_INLINE void sum_stretch(int64_t first, int64_t last, int64_t columns, float* out) const {
    for_column_blocks(columns, [&]<typename Block>(Block block) HWY_ATTR __attribute__((always_inline)) {
      const typename Block::Tag d;
      hn::Vec<decltype(d)> sums[Block::kVectors];
      for (auto& sum : sums) sum = hn::Zero(d);
      const Source* term = terms_ + first;
      do {
        prefetch<kAligned>(term[ahead_].vector + block.first, Block::kColumns * sizeof(float));
        const auto weight = hn::Set(d, term->weight);
        for (int k = 0; k < Block::kVectors; ++k) {
          sums[k] = hn::MulAdd(weight, hn::LoadU(d, term->vector + block.first + k * Block::kStep), sums[k]);
        }
      } while (++term != terms_ + last);
      for (int k = 0; k < Block::kVectors; ++k) {
        float* to = out + block.first + k * Block::kStep;
        hn::StoreU(kAdds ? hn::Add(hn::LoadU(d, to), sums[k]) : sums[k], d, to);
      }
    });
  }

  int64_t ahead_;
  Source terms_[2 * kWindow + kMostRowsAhead];
};

void sum_later_chunk(const ShardGroups& groups, int64_t index, int64_t columns) {
  const auto [begin, end] = groups.later_chunks[index];
  Terms(groups, begin, end, columns)
      .sum<false>(0, end - begin, columns, groups.chunk_sums.data() + index * columns);
}

// The rows that a window owns, at least one, each with the start of its run of occurrences.
struct Runs {
  Row rows[kWindow];
  uint32_t starts[kWindow + 1];  // from the window's; the last run ends with its first chunk
  int64_t count = 0;

  Runs(const ShardGroups& groups, int64_t begin, int64_t end) {
    const Occurrence* sorted = groups.sorted + begin;
    Row previous = begin > 0 ? sorted[-1].row : kNone;
    int64_t found = 0, i = 0;
    for (; i < end - begin; ++i) {  // without a branch, which would be a coin toss
      const Row row = sorted[i].row;
      rows[found] = row;
      starts[found] = static_cast<uint32_t>(i);
      found += std::exchange(previous, row) != row ? 1 : 0;
    }
    const int64_t chunk_end = std::min(starts[found - 1] + kWindow, groups.count - begin);
    while (i < chunk_end && sorted[i].row == previous) ++i;
    starts[found] = static_cast<uint32_t>(i);
    count = found;
  }
};

// Adds the later chunks of a window's last row, which begin in the next windows.
HWY_NOINLINE void add_later_chunks(const ShardGroups& groups, int64_t window, Row row, int64_t columns,
                                   float* sum) {
  for (++window; window < std::ssize(groups.windows); ++window) {
    const uint32_t chunk = groups.windows[window].chunk;
    if (chunk == kNone || groups.sorted[window * kWindow].row != row) return;
    add_scaled(sum, 1, groups.chunk_sums.data() + chunk * columns, columns);
  }
}

HWY_INLINE void store_row(const RowGradients& gradients, int64_t compact_slot, Row row, float square,
                          const float* values, int64_t columns) {
  const int64_t slot = gradients.table_shaped ? row : compact_slot;
  if (gradients.rows != nullptr) gradients.rows[slot] = row;
  if (gradients.squares != nullptr) gradients.squares[slot] = square;
  if (gradients.values != nullptr) std::copy_n(values, columns, gradients.values + slot * columns);
}

// Each row is updated as soon as it is summed, so the sums hide the wait for the rows that come next.
template <typename Stepper>
HWY_NOINLINE void sweep_window(const ShardGroups& groups, int64_t window, const Stepper stepper,
                               bool updating, const RowGradients gradients, float* HWY_RESTRICT sum) {
  const int64_t begin = window * kWindow, end = std::min(begin + kWindow, groups.count);
  if (begin > 0 && groups.sorted[begin - 1].row == groups.sorted[end - 1].row) return;
  const int64_t columns = stepper.columns();
  const bool measuring = gradients.squares != nullptr || (updating && stepper.is_rowwise());
  const Runs runs(groups, begin, end);
  const std::span<const Row> stepped(runs.rows, updating ? runs.count : 0);
  stepper.start_fetching(stepped);
  const Terms terms(groups, begin, begin + runs.starts[runs.count], columns);
  constexpr int64_t kInLine = 64 / sizeof(Occurrence);
  const int64_t next_lines = std::min(kWindow, groups.count - end) / kInLine;
  for (int64_t run = 0; run < runs.count; ++run) {
    const Row row = runs.rows[run];
    if (run < next_lines)
      prefetch_from_memory<true>(groups.sorted + end + run * kInLine, 1);  // the next window
    stepper.fetch_ahead(stepped, run);
    terms.sum<(Stepper::kFixedColumns > 0)>(runs.starts[run], runs.starts[run + 1], columns, sum);
    if (run + 1 == runs.count) add_later_chunks(groups, window, row, columns, sum);
    const float square = measuring ? stepper.square_of(sum) : 0;
    if (gradients.slots > 0)
      store_row(gradients, groups.windows[window].rows_before + run, row, square, sum, columns);
    if (updating) stepper.step_row(row, sum, square);
  }
}

void sweep_windows(Team& team, const ShardGroups& groups, const ShardUpdate& update, Slice windows,
                   int64_t step, StepControl control) {
  float* sum = team.scratch(windows.thread, update.shard.region.columns);
  with_stepper(update, [&]<typename Stepper>() {
    for (int64_t window = windows.begin; window < windows.end; ++window) {
      sweep_window(groups, window, Stepper(update, step, control.gradient_scale),
                   update.fused && control.fault == kNone, update.gradients, sum);
    }
  });
}

}  // namespace
}  // namespace embtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embtrain::cpu {

HWY_EXPORT(sum_later_chunk);
HWY_EXPORT(sweep_windows);

namespace {

bool is_wanted(const ShardUpdate& update) {
  const RowGradients& gradients = update.gradients;
  return update.fused || gradients.rows != nullptr || gradients.squares != nullptr ||
         gradients.values != nullptr;
}

// Marks as untouched all table-shaped slots, and the compact ones that the sweep will not reach.
void clear_slots(Team& team, Groups& groups, std::span<const ShardUpdate> updates) {
  const auto first_of = [&](size_t item) {
    return updates[item].gradients.table_shaped ? 0 : groups.row_bound(item);
  };
  const auto slots_of = [&](size_t item) {
    const RowGradients& gradients = updates[item].gradients;
    return Extent{std::max<int64_t>(gradients.slots - first_of(item), 0),
                  gradients.table_shaped ? updates[item].shard.region.columns : 2};
  };
  team.for_items(updates.size(), slots_of, [&](Slice slice) {
    const RowGradients& gradients = updates[slice.item].gradients;
    const int64_t columns = updates[slice.item].shard.region.columns;
    const int64_t first = first_of(slice.item) + slice.begin, count = slice.end - slice.begin;
    if (gradients.rows != nullptr) std::fill_n(gradients.rows + first, count, kNone);
    if (gradients.squares != nullptr) std::fill_n(gradients.squares + first, count, 0.0f);
    if (gradients.values != nullptr && gradients.table_shaped) {
      std::fill_n(gradients.values + first * columns, count * columns, 0.0f);
    }
  });
}

// Windows are the items' rows.
Extent windows_extent(const ShardGroups& groups, const ShardUpdate& update, size_t windows) {
  return {is_wanted(update) ? static_cast<int64_t>(windows) : 0,
          std::min(groups.count, kWindow) * std::max<int64_t>(update.shard.region.columns, 16)};
}

void sum_later_chunks(Team& team, Groups& groups, std::span<const ShardUpdate> updates) {
  const auto chunks_of = [&](size_t item) {
    ShardGroups& shard = groups.shard(item);
    shard.chunk_sums.reserve(shard.later_chunks.size() * updates[item].shard.region.columns);
    return windows_extent(shard, updates[item], shard.later_chunks.size());
  };
  team.for_whole_items(updates.size(), chunks_of, [&](Slice slice) {
    for (int64_t chunk = slice.begin; chunk < slice.end; ++chunk) {
      HWY_DYNAMIC_DISPATCH(sum_later_chunk)(groups.shard(slice.item), chunk,
                                            updates[slice.item].shard.region.columns);
    }
  });
}

}  // namespace

void fused_backward(Team& team, Groups& groups, std::span<const ShardUpdate> updates, int64_t step,
                    StepControl control) {
  clear_slots(team, groups, updates);
  sum_later_chunks(team, groups, updates);
  const auto windows_of = [&](size_t item) {
    return windows_extent(groups.shard(item), updates[item], groups.shard(item).windows.size());
  };
  team.for_whole_items(updates.size(), windows_of, [&](Slice slice) {
    HWY_DYNAMIC_DISPATCH(sweep_windows)(team, groups.shard(slice.item), updates[slice.item], slice, step,
                                        control);
  });
}

}  // namespace embtrain::cpu
#endif
