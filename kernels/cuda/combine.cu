// Sums and products of a row's parts.
#include "kernels/cuda/backend.h"
#include "kernels/cuda/quad.cuh"
#include "kernels/math/combine.h"

namespace embtrain::cuda {
namespace {

// A row of either type, from a column on.
struct RowValues {
  __device__ __forceinline__ float operator[](int64_t i) const {
    return load_element(matrix, row, first + i);
  }
  __device__ __forceinline__ RowValues operator+(int64_t i) const { return {matrix, row, first + i}; }

  Matrix matrix;
  int64_t row, first = 0;
};

struct Combination {
  __device__ __forceinline__ void operator()(const Place& at) const {
    const float singles = SingleColumns(task, RowValues{task.x, at.row}).combined();
    Quad quad{singles, singles, singles, singles};
    for (int64_t part = 0; part < task.wide; ++part) {
      const Quad x = at.in_part(part, task.out.columns).load(task.x);
      quad = task.kind == Combine::Kind::add ? quad + x : quad * x;
    }
    at.store(task.out, quad);
  }

  Combine task;
};

struct CombinationGradients {
  __device__ __forceinline__ void operator()(const TeamRow& row) const {
    const SingleColumns singles(task, RowValues{task.x, row.row});
    const float factor = task.kind == Combine::Kind::multiply ? singles.combined() : 1;
    row.for_each([&](const Place& at) {
      for (int64_t part = 0; part < task.wide; ++part)
        at.in_part(part, row.columns).put(task.dx, scaled(factor, through_others(at, part)), task.add_to_dx);
    });
    if (singles.count == 0) return;
    const float dcombined = row.sum([&](const Place& at) { return sum_of(through_others(at, -1)); });
    for (int64_t i = row.team.lane; i < singles.count; i += row.team.lanes) {
      const float earlier = task.add_to_dx ? load_element(task.dx, row.row, singles.first + i) : 0;
      store_element(task.dx, row.row, singles.first + i, earlier + dcombined * singles.slope(i));
    }
  }

  // `dout` times the wide factors but one.
  __device__ __forceinline__ Quad through_others(const Place& at, int64_t skipped) const {
    Quad quad = at.load(task.out);
    for (int64_t part = 0; task.kind == Combine::Kind::multiply && part < task.wide; ++part) {
      if (part != skipped) quad = quad * at.in_part(part, task.out.columns).load(task.x);
    }
    return quad;
  }

  Combine task;
};

// Each vector meets the sum of those before it. Unlike the usual difference of squares, nothing cancels.
struct PairSums {
  __device__ __forceinline__ void operator()(const TeamRow& row) const {
    const float total = row.sum([&](const Place& at) {
      Quad earlier{};
      float products = 0;
      for (int64_t i = 0; i < vectors; ++i) {
        const Quad z = at.in_part(i, task.dim).load(task.z);
        products = add_products(products, earlier, z);
        earlier = earlier + z;
      }
      return products;
    });
    if (row.team.lane == 0) store_element(task.out, row.row, 0, total);
  }

  FactorizationMachine task;
  int64_t vectors;
};

// A vector's slope is the sum of those before it, and of those after it.
struct PairSumGradients {
  __device__ __forceinline__ void operator()(const Place& at) const {
    const float dout = load_element(task.out, at.row, 0);
    Quad earlier{}, later{};
    for (int64_t i = 0; i < vectors; ++i) {
      at.in_part(i, task.dim).put(task.dz, scaled(dout, earlier), task.add_to_dz);
      earlier = earlier + at.in_part(i, task.dim).load(task.z);
    }
    for (int64_t i = vectors - 1; i >= 0; --i) {
      at.in_part(i, task.dim).put(task.dz, scaled(dout, later), true);
      later = later + at.in_part(i, task.dim).load(task.z);
    }
  }

  FactorizationMachine task;
  int64_t vectors;
};

}  // namespace

void CudaBackend::combine_forward(const Combine& task) {
  for_each_quad(queue().stream(), task.out.rows, task.out.columns, Combination{task});
}

void CudaBackend::combine_backward(const Combine& task) {
  for_each_row(queue().stream(), task.out.rows, task.out.columns, CombinationGradients{task});
}

void CudaBackend::fm_forward(const FactorizationMachine& task) {
  for_each_row(queue().stream(), task.z.rows, task.dim, PairSums{task, task.z.columns / task.dim});
}

void CudaBackend::fm_backward(const FactorizationMachine& task) {
  for_each_quad(queue().stream(), task.z.rows, task.dim, PairSumGradients{task, task.z.columns / task.dim});
}

}  // namespace embtrain::cuda
