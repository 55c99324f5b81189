// Sums and products of a row's parts.
#include "kernels/math/combine.h"

#include "kernels/cpu/ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/combine.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embtrain::cpu::HWY_NAMESPACE {
namespace {

// to *= by
HWY_INLINE void multiply(float* to, const float* by, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] *= by[i];
}

void combine_row(const Combine& task, int64_t row, float* /*scratch*/) {
  const int64_t width = task.out.columns;
  float* out = task.out.row(row);
  std::fill_n(out, width, SingleColumns(task, task.x.row(row)).combined());
  for (int64_t part = 0; part < task.wide; ++part) {
    const float* x = task.x.row(row) + part * width;
    task.kind == Combine::Kind::add ? add_scaled(out, 1, x, width) : multiply(out, x, width);
  }
}

// `dout` times the wide factors but one.
HWY_INLINE const float* through_others(const Combine& task, int64_t row, int64_t skipped, float* scratch) {
  const int64_t width = task.out.columns;
  if (task.kind != Combine::Kind::multiply) return task.out.row(row);
  std::copy_n(task.out.row(row), width, scratch);
  for (int64_t part = 0; part < task.wide; ++part) {
    if (part != skipped) multiply(scratch, task.x.row(row) + part * width, width);
  }
  return scratch;
}

void combine_row_backward(const Combine& task, int64_t row, float* scratch) {
  const int64_t width = task.out.columns;
  const SingleColumns singles(task, task.x.row(row));
  const float factor = task.kind == Combine::Kind::multiply ? singles.combined() : 1;
  float* dx = task.dx.row(row);
  for (int64_t part = 0; part < task.wide; ++part, dx += width)
    put_scaled(dx, factor, through_others(task, row, part, scratch), width, task.add_to_dx);
  if (singles.count == 0) return;
  const float dcombined = sum_of(through_others(task, row, -1, scratch), width);
  for (int64_t i = 0; i < singles.count; ++i)
    dx[i] = (task.add_to_dx ? dx[i] : 0) + dcombined * singles.slope(i);
}

// Each vector meets the sum of those before it. Unlike the usual difference of squares, nothing cancels.
void fm_row(const FactorizationMachine& task, int64_t row, float* /*scratch*/) {
  float total = 0;
  for_column_blocks(task.dim, [&]<typename Block>(Block block) HWY_ATTR {
    const typename Block::Tag d;
    for (int64_t column = block.first; column < block.first + Block::kColumns; column += Block::kStep) {
      auto earlier = hn::Zero(d), products = hn::Zero(d);
      for (int64_t at = column; at < task.z.columns; at += task.dim) {
        const auto z = hn::LoadU(d, task.z.row(row) + at);
        products = hn::MulAdd(earlier, z, products);
        earlier = hn::Add(earlier, z);
      }
      total += hn::GetLane(hn::SumOfLanes(d, products));
    }
  });
  *task.out.row(row) = total;
}

// A vector's slope is the sum of those before it, and of those after it.
void fm_row_backward(const FactorizationMachine& task, int64_t row, float* /*scratch*/) {
  const float* z = task.z.row(row);
  float* dz = task.dz.row(row);
  const int64_t dim = task.dim, width = task.z.columns;
  const bool adds = task.add_to_dz;
  for_column_blocks(dim, [&]<typename Block>(Block block) HWY_ATTR {
    const typename Block::Tag d;
    const auto dout = hn::Set(d, *task.out.row(row));
    for (int64_t column = block.first; column < block.first + Block::kColumns; column += Block::kStep) {
      auto earlier = hn::Zero(d), later = hn::Zero(d);
      for (int64_t at = column; at < width; at += dim) {
        hn::StoreU(hn::MulAdd(dout, earlier, adds ? hn::LoadU(d, dz + at) : hn::Zero(d)), d, dz + at);
        earlier = hn::Add(earlier, hn::LoadU(d, z + at));
      }
      for (int64_t at = width - dim + column; at >= 0; at -= dim) {
        hn::StoreU(hn::MulAdd(dout, later, hn::LoadU(d, dz + at)), d, dz + at);
        later = hn::Add(later, hn::LoadU(d, z + at));
      }
    }
  });
}

}  // namespace
}  // namespace embtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embtrain::cpu {

HWY_EXPORT(combine_row);
HWY_EXPORT(combine_row_backward);
HWY_EXPORT(fm_row);
HWY_EXPORT(fm_row_backward);

void combine_forward(Team& team, const Combine& task) {
  for_each_row(team, task.x, HWY_DYNAMIC_DISPATCH(combine_row), task);
}

void combine_backward(Team& team, const Combine& task) {
  for_each_row(team, task.x, HWY_DYNAMIC_DISPATCH(combine_row_backward), task);
}

void fm_forward(Team& team, const FactorizationMachine& task) {
  for_each_row(team, task.z, HWY_DYNAMIC_DISPATCH(fm_row), task);
}

void fm_backward(Team& team, const FactorizationMachine& task) {
  for_each_row(team, task.z, HWY_DYNAMIC_DISPATCH(fm_row_backward), task);
}

}  // namespace embtrain::cpu
#endif
