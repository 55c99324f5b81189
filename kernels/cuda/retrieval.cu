#include "kernels/cuda/backend.h"
#include "kernels/cuda/quad.cuh"
#include "kernels/retrieval.h"

namespace embtrain::cuda {
namespace {

using Part = SampledSoftmax::Part;

struct AlignRows {
  __device__ __forceinline__ void operator()(const Place& at) const {
    const int64_t source = task.source_of(at.row);
    at.store(task.to, source >= 0 ? at.in_row(source).load(task.from) : Quad{});
  }

  AlignEnds task;
};

// The first lane alone reads and writes the row's state.
struct SoftmaxOfTarget {
  __device__ __forceinline__ void operator()(const TeamRow& row) const {
    const bool is_first = row.team.lane == 0, is_skipped = task.is_skipped(row.row);
    RunningSoftmax& state = task.state(row.row);
    if (task.part == Part::begin) {
      const float product =
          row.sum([&](const Place& at) { return sum_of(at.load(task.queries) * at.load(task.candidates)); });
      const float own = task.scale * product - task.corrections[row.row];
      if (is_first) state = {own, own, 0, 0};
    } else if (task.part == Part::finish) {
      if (is_first) task.losses[row.row] = is_skipped ? 0 : state.loss();
    } else {
      const float gradient = row.team.from_lane(
          0, is_first && !is_skipped ? state.begin_backward(task.losses[row.row], task.scale) : 0);
      row.for_each([&](const Place& at) {
        at.store(task.dqueries, scaled(gradient, at.load(task.candidates)));
        at.store(task.dcandidates, scaled(gradient, at.load(task.queries)));
      });
    }
  }

  SampledSoftmax task;
};

struct SoftmaxOfTile {
  __device__ __forceinline__ Quad scores(const Place& at) const {
    Quad quad = scaled(task.scale, at.load(task.products));
    for (int i = 0; i < 4; ++i) {
      if (i >= at.left || task.negatives[at.column + i] == task.targets[at.row]) {
        quad[i] = -HUGE_VALF;
      } else if (task.negative_corrections != nullptr) {
        quad[i] -= task.negative_corrections[at.column + i];
      }
    }
    return quad;
  }

  __device__ __forceinline__ Quad powers(const Place& at, float peak) const {
    Quad quad = scores(at);
    for (int i = 0; i < 4; ++i) quad[i] = decay(peak - quad[i]);
    return quad;
  }

  __device__ __forceinline__ void operator()(const TeamRow& row) const {
    if (task.is_skipped(row.row))
      return row.for_each([&](const Place& at) { at.store(task.products, Quad{}); });
    RunningSoftmax state = task.state(row.row);
    if (task.part == Part::tile_backward) {
      return row.for_each(
          [&](const Place& at) { at.store(task.products, scaled(state.factor, powers(at, state.peak))); });
    }
    float highest = state.peak;
    row.for_each([&](const Place& at) {
      const Quad quad = scores(at);
      for (int i = 0; i < 4; ++i) highest = fmaxf(highest, quad[i]);
    });
    state.raise_peak(row.team.largest(highest));
    state.others += row.sum([&](const Place& at) { return sum_of(powers(at, state.peak)); });
    row.team.sync();
    if (row.team.lane == 0) task.state(row.row) = state;
  }

  SampledSoftmax task;
};

struct MergeBest {
  __device__ __forceinline__ void operator()(int64_t query) const {
    task.merge(query, 0, task.scores.columns);
  }

  KeepBest task;
};

}  // namespace

void CudaBackend::align_ends(const AlignEnds& task) {
  for_each_quad(queue().stream(), task.to.rows, task.to.columns, AlignRows{task});
}

void CudaBackend::sampled_softmax(const SampledSoftmax& task) {
  task.takes_tile()
      ? for_each_row(queue().stream(), task.products.rows, task.products.columns, SoftmaxOfTile{task})
      : for_each_row(queue().stream(), task.queries.rows, task.queries.columns, SoftmaxOfTarget{task});
}

void CudaBackend::keep_best(const KeepBest& task) {
  for_each_item(queue().stream(), task.scores.rows, MergeBest{task});
}

}  // namespace embtrain::cuda
