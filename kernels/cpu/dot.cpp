#include "kernels/cpu/ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/dot.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embtrain::cpu::HWY_NAMESPACE {
namespace {

// One sample's vectors, each padded with zeros to whole registers.
struct Vectors {
  float* data;
  int64_t count, width;

  // A block that hangs over the end repeats the last vector, and its results are ignored.
  const float* at(int64_t index) const { return data + std::min(index, count - 1) * width; }
};

// A thread's room for one sample.
struct Workspace {
  int64_t count, width, stride;
  float* pairs;   // [count, stride]: a value for each pair i < j, with margins for overhanging blocks
  float* input;   // [count, width]
  float* output;  // likewise

  Workspace(Team& team, int thread, const DotInteraction& task)
      : count(task.z.columns / task.dim),
        width(round_up(task.dim, kLanes)),
        stride(round_up(count + std::max<int64_t>(kLanes, 4), 4)) {
    const int64_t size = 2 * count * width + (count + 4) * stride;
    input = team.scratch(thread, size);
    output = input + count * width;
    pairs = output + count * width;
    std::fill_n(input, size, 0.0f);
  }
};

void copy_vectors(float* to, int64_t to_width, const float* from, int64_t from_width, int64_t count,
                  int64_t dim) {
  if (to_width == from_width) {
    std::copy_n(from, count * dim, to);
    return;
  }
  for (int64_t i = 0; i < count; ++i) std::copy_n(from + i * from_width, dim, to + i * to_width);
}

#if HWY_TARGET == HWY_SCALAR
HWY_INLINE void store_sums(const hn::Vec<Floats> (&sums)[4], float* out) {
  for (int i = 0; i < 4; ++i) out[i] = hn::GetLane(sums[i]);
}
#else
template <typename D>
HWY_INLINE void store_folded(D d, hn::Vec<D> blocks, float* out) {
  if constexpr (hn::MaxLanes(D()) > 4) {
    const hn::Half<D> half;
    store_folded(half, hn::Add(hn::LowerHalf(half, blocks), hn::UpperHalf(half, blocks)), out);
  } else {
    hn::StoreU(blocks, d, out);
  }
}

HWY_INLINE hn::Vec<Floats> add_interleaved(hn::Vec<Floats> a, hn::Vec<Floats> b) {
  return hn::Add(hn::InterleaveLower(Floats(), a, b), hn::InterleaveUpper(Floats(), a, b));
}

// out[i] = the sum of the lanes of sums[i]. Four at once take a third of the shuffles of one at a time.
HWY_INLINE void store_sums(const hn::Vec<Floats> (&sums)[4], float* out) {
  store_folded(Floats(),
               add_interleaved(add_interleaved(sums[0], sums[2]), add_interleaved(sums[1], sums[3])), out);
}
#endif

// The products of vectors i to i + 2 with j to j + 3: twelve sums and four factors fill sixteen registers.
HWY_INLINE void multiply_block(const Vectors& z, int64_t i, int64_t j, float* out, int64_t stride) {
  const Floats d;
  const float* left[] = {z.at(i), z.at(i + 1), z.at(i + 2)};
  const float* right[] = {z.at(j), z.at(j + 1), z.at(j + 2), z.at(j + 3)};
  hn::Vec<Floats> sums[3][4];
  for (auto& row : sums) {
    for (auto& sum : row) sum = hn::Zero(d);
  }
  for (int64_t k = 0; k < z.width; k += kLanes) {
    const hn::Vec<Floats> a[] = {hn::LoadU(d, left[0] + k), hn::LoadU(d, left[1] + k),
                                 hn::LoadU(d, left[2] + k)};
    for (int c = 0; c < 4; ++c) {
      const auto b = hn::LoadU(d, right[c] + k);
      for (int r = 0; r < 3; ++r) sums[r][c] = hn::MulAdd(a[r], b, sums[r][c]);
    }
  }
  for (int r = 0; r < 3; ++r) store_sums(sums[r], out + r * stride);
}

// Calls copy(vector type, place in the list of pairs, place in `pairs`) along the upper triangle. The rows
// are short, so they are taken in whole registers as long as the list has room for the excess.
template <typename F>
HWY_INLINE void for_triangle(const Workspace& room, const F& copy) {
  const int64_t end = room.count * (room.count - 1) / 2;
  for (int64_t i = 0, at = 0, length = room.count - 1; length > 0; ++i, at += length--) {
    float* row = room.pairs + i * room.stride + i + 1;
    if (at + round_up(length, kLanes) <= end) {
      for (int64_t k = 0; k < length; k += kLanes) copy(Floats(), at + k, row + k);
    } else {
      for (int64_t k = 0; k < length; ++k) copy(hn::CappedTag<float, 1>(), at + k, row + k);
    }
  }
}

void forward(Team& team, const DotInteraction& task, Slice samples) {
  const Workspace room(team, samples.thread, task);
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    Vectors z{task.z.row(sample), room.count, room.width};
    float* out = std::copy_n(z.data, task.kept, task.out.row(sample));
    if (room.width != task.dim) {
      copy_vectors(room.input, room.width, z.data, task.dim, room.count, task.dim);
      z.data = room.input;
    }
    const float* next = task.z.row(std::min(sample + 1, samples.end - 1));
    for (int64_t i = 0; i + 1 < room.count; i += 3) {
      prefetch(next + i * task.dim, 3 * task.dim * sizeof(float));
      for (int64_t j = i + 1; j < room.count; j += 4) {
        multiply_block(z, i, j, room.pairs + i * room.stride + j, room.stride);
      }
    }
    for_triangle(room, [&](auto d, int64_t at, const float* pair)
                           HWY_ATTR { hn::StoreU(hn::LoadU(d, pair), d, out + at); });
  }
}

// sums[r] += factors[r * row_step + j * step] * z[j], for j from `begin` to `end`.
template <int kRows, int kVectors>
HWY_INLINE void add_products(hn::Vec<Floats> (&sums)[kRows][kVectors], const float* factors, int64_t row_step,
                             int64_t step, const float* z, int64_t width, int64_t begin, int64_t end) {
  const Floats d;
  for (int64_t j = begin; j < end; ++j) {
    hn::Vec<Floats> factor[kRows];
    for (int r = 0; r < kRows; ++r) factor[r] = hn::Set(d, factors[r * row_step + j * step]);
    for (int c = 0; c < kVectors; ++c) {
      const auto values = hn::Load(d, z + j * width + c * kLanes);
      for (int r = 0; r < kRows; ++r) sums[r][c] = hn::MulAdd(factor[r], values, sums[r][c]);
    }
  }
}

// kVectors registers of columns of out = (pairs + its transpose) z, kRows rows at a time. `pairs` is zero on
// and below its diagonal.
template <int kRows, int kVectors>
HWY_INLINE void combine_columns(const Workspace& room, int64_t column, float* out, const float* next) {
  const Floats d;
  const float* z = room.input + column;
  for (int64_t i = 0; i < room.count; i += kRows) {
    hn::Vec<Floats> sums[kRows][kVectors];
    for (auto& row : sums) {
      for (auto& sum : row) sum = hn::Zero(d);
    }
    add_products(sums, room.pairs + i, 1, room.stride, z, room.width, 0, std::min(i + kRows, room.count) - 1);
    add_products(sums, room.pairs + i * room.stride, room.stride, 1, z, room.width, i + 1, room.count);
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      if (i + r >= room.count) continue;
      const int64_t first = (i + r) * room.width + column;
      prefetch(next + first, kVectors * kLanes * sizeof(float));
      for (int c = 0; c < kVectors; ++c) hn::StoreU(sums[r][c], d, out + first + c * kLanes);
    }
  }
}

void backward(Team& team, const DotInteraction& task, Slice samples) {
  const Workspace room(team, samples.thread, task);
  const bool padded = room.width != task.dim;
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    float* z = task.z.row(sample);
    copy_vectors(room.input, room.width, z, task.dim, room.count, task.dim);
    const float* gradient = task.out.row(sample) + task.kept;
    for_triangle(room, [&](auto d, int64_t at, float* pair)
                           HWY_ATTR { hn::StoreU(hn::LoadU(d, gradient + at), d, pair); });
    float* out = padded ? room.output : z;
    const float* next = padded ? out : task.z.row(std::min(sample + 1, samples.end - 1));
    int64_t column = 0;
    for (; column + 4 * kLanes <= room.width; column += 4 * kLanes)
      combine_columns<3, 4>(room, column, out, next);
    for (; column + 2 * kLanes <= room.width; column += 2 * kLanes)
      combine_columns<4, 2>(room, column, out, next);
    if (column < room.width) combine_columns<4, 1>(room, column, out, next);
    if (padded) copy_vectors(z, task.dim, out, room.width, room.count, task.dim);
    add_scaled(z, 1, task.out.row(sample), task.kept);
  }
}

}  // namespace
}  // namespace embtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embtrain::cpu {

HWY_EXPORT(forward);
HWY_EXPORT(backward);

void dot_forward(Team& team, const DotInteraction& task) {
  team.for_rows({task.z.rows, task.z.columns},
                [&](Slice slice) { HWY_DYNAMIC_DISPATCH(forward)(team, task, slice); });
}

void dot_backward(Team& team, const DotInteraction& task) {
  team.for_rows({task.z.rows, task.z.columns},
                [&](Slice slice) { HWY_DYNAMIC_DISPATCH(backward)(team, task, slice); });
}

}  // namespace embtrain::cpu
#endif
