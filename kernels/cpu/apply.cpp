#include "kernels/cpu/ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/apply.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embtrain::cpu::HWY_NAMESPACE {
namespace {

void measure_slots(const ColumnSquares& task, int64_t begin, int64_t end) {
  for (int64_t slot = begin; slot < end; ++slot)
    task.squares[slot] =
        task.rows[slot] != kNone ? tree_of_squares(task.values.row(slot), task.values.columns) : 0;
}

// Steps distinct rows by their gradients, which lie `stride` apart, and their squares.
void update_batch(const ShardUpdate& update, std::span<const Row> rows, const float* values, int64_t stride,
                  const float* squares, int64_t step, float gradient_scale) {
  with_stepper(update, [&]<typename Stepper>() HWY_ATTR {
    const Stepper stepper(update, step, gradient_scale);
    stepper.start_fetching(rows);
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      stepper.fetch_ahead(rows, i);
      stepper.step_row(rows[i], values + i * stride, stepper.is_rowwise() ? squares[i] : 0);
    }
  });
}

}  // namespace
}  // namespace embtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embtrain::cpu {

HWY_EXPORT(measure_slots);
HWY_EXPORT(update_batch);

namespace {

// Calls body(first slot, count) for each stretch of touched slots within [begin, end).
template <typename F>
void for_touched(const RowGradients& gradients, int64_t begin, int64_t end, const F& body) {
  const Row* last = gradients.rows + end;
  for (const Row* first = gradients.rows + begin; first != last;) {
    first = std::find_if(first, last, [](Row row) { return row != kNone; });
    const Row* gap = std::find(first, last, kNone);
    if (gap != first) body(first - gradients.rows, gap - first);
    first = gap;
  }
}

void apply_slots(const ShardUpdate& update, int64_t begin, int64_t end, int64_t step, float gradient_scale) {
  const RowGradients& gradients = update.gradients;
  const int64_t columns = update.shard.region.columns;
  for_touched(gradients, begin, end, [&](int64_t first, int64_t count) {
    const float* squares = gradients.squares != nullptr ? gradients.squares + first : nullptr;
    HWY_DYNAMIC_DISPATCH(update_batch)(update, {gradients.rows + first, static_cast<size_t>(count)},
                                       gradients.values + first * columns, columns, squares, step,
                                       gradient_scale);
  });
}

// Steps every row in the slice: the touched ones by their slots, then the others with a zero gradient.
void apply_all_rows(Team& team, const ShardUpdate& update, Slice slice, int64_t step, float gradient_scale) {
  constexpr int64_t kBatch = 64;
  const RowGradients& gradients = update.gradients;
  const auto slot_of = [&](int64_t row) -> int64_t {
    if (gradients.table_shaped) return std::min(row, gradients.slots);
    return std::lower_bound(gradients.rows, gradients.rows + gradients.slots, row) - gradients.rows;
  };
  const int64_t end = slot_of(slice.end);
  int64_t slot = slot_of(slice.begin);
  apply_slots(update, slot, end, step, gradient_scale);

  const int64_t zero_count = std::max(update.shard.region.columns, kBatch);
  float* zeros = team.scratch(slice.thread, zero_count);
  std::fill_n(zeros, zero_count, 0.0f);
  for (int64_t row = slice.begin; row < slice.end;) {
    Row untouched[kBatch];
    int64_t count = 0;
    for (; row < slice.end && count < kBatch; ++row) {
      const bool touched = slot < end && gradients.rows[slot] == row;
      if (touched || gradients.table_shaped) ++slot;
      if (!touched) untouched[count++] = static_cast<Row>(row);
    }
    HWY_DYNAMIC_DISPATCH(update_batch)(update, {untouched, static_cast<size_t>(count)}, zeros, 0, zeros, step,
                                       gradient_scale);
  }
}

}  // namespace

void measure_columns(Team& team, std::span<const ColumnSquares> tasks) {
  const auto slots_of = [&](size_t item) {
    return Extent{tasks[item].values.rows, tasks[item].values.columns};
  };
  team.for_items(tasks.size(), slots_of, [&](Slice slice) {
    HWY_DYNAMIC_DISPATCH(measure_slots)(tasks[slice.item], slice.begin, slice.end);
  });
}

void summarize_rows(Team& team, std::span<const RowSummary> summaries) {
  int64_t work = 0;
  for (const RowSummary& summary : summaries) work += 8 * summary.gradients.slots;
  run_tasks(team.threads(), std::ssize(summaries), work, [&](int64_t task, int) {
    const RowGradients gradients = summaries[task].gradients;
    TableSummary& out = *summaries[task].out;
    for (int64_t slot = 0; slot < gradients.slots; ++slot) out.squares.add(gradients.squares[slot]);
    const int64_t untouched = std::count(gradients.rows, gradients.rows + gradients.slots, kNone);
    out.touched_rows.add(static_cast<double>(gradients.slots - untouched));
  });
}

void apply_rows(Team& team, std::span<const ShardUpdate> updates, int64_t step, float gradient_scale) {
  const auto rows_of = [&](size_t item) {
    const ShardUpdate& update = updates[item];
    if (update.gradients.slots > 0 && update.gradients.values == nullptr) return Extent{};
    return Extent{update.all_rows ? update.shard.region.rows : update.gradients.slots,
                  2 * update.shard.region.columns};
  };
  team.for_items(updates.size(), rows_of, [&](Slice slice) {
    const ShardUpdate& update = updates[slice.item];
    if (update.all_rows) {
      apply_all_rows(team, update, slice, step, gradient_scale);
    } else {
      apply_slots(update, slice.begin, slice.end, step, gradient_scale);
    }
  });
}

}  // namespace embtrain::cpu
#endif
