#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/cuda/threads.cuh"
#include "kernels/math/rounding.h"

// Threads take rows four columns at a time. Where address and width allow, that is one instruction; elsewhere
// the same thread takes the same columns one by one, so results never depend on alignment.
namespace embtrain::cuda {

template <typename T, int kSize>
struct alignas(sizeof(T) * kSize < 16 ? sizeof(T) * kSize : 16) Pack {
  __device__ __forceinline__ T& operator[](int index) { return at[index]; }
  __device__ __forceinline__ const T& operator[](int index) const { return at[index]; }

  T at[kSize];
};

using Quad = Pack<float, 4>;

EMBTRAIN_SHARED int64_t quads_in(int64_t columns) { return (columns + 3) >> 2; }

EMBTRAIN_SHARED bool is_aligned(const void* address, size_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// True if every row is whole quads at aligned addresses.
inline bool is_packed(const Matrix& matrix) {
  return is_aligned(matrix.data, 4 * matrix.element_bytes()) && matrix.columns % 4 == 0 &&
         matrix.stride % 4 == 0;
}

template <int kSize, typename T>
__device__ __forceinline__ Pack<T, kSize> load_pack(const T* from) {
  return *reinterpret_cast<const Pack<T, kSize>*>(from);
}

// Like store_quad, it is for global memory only.
template <typename T, int kSize>
__device__ __forceinline__ void store_pack(T* to, const Pack<T, kSize>& pack) {
  if constexpr (sizeof pack < sizeof(uint2)) {
    *reinterpret_cast<Pack<T, kSize>*>(to) = pack;
  } else {
    using Words = std::conditional_t<sizeof pack == sizeof(uint2), uint2, uint4>;
    Words words[sizeof pack / sizeof(Words)];
    memcpy(words, &pack, sizeof pack);
    for (size_t i = 0; i < sizeof pack / sizeof(Words); ++i)
      store_global(reinterpret_cast<Words*>(to) + i, words[i]);
  }
}

// The first four of the `left` elements that remain of a row, filled up with zeros.
template <typename T>
__device__ __forceinline__ Pack<T, 4> load_quad(const T* from, int64_t left) {
  if (left >= 4 && is_aligned(from, sizeof(Pack<T, 4>))) return load_pack<4>(from);
  Pack<T, 4> quad{};
  for (int i = 0; i < 4; ++i) {
    if (i < left) quad[i] = from[i];
  }
  return quad;
}

template <typename T>
__device__ __forceinline__ void store_quad(T* to, int64_t left, const Pack<T, 4>& quad) {
  if (left >= 4 && is_aligned(to, sizeof(Pack<T, 4>))) return store_pack(to, quad);
  for (int i = 0; i < 4; ++i) {
    if (i < left) to[i] = quad[i];
  }
}

__device__ __forceinline__ Quad operator+(const Quad& a, const Quad& b) {
  return {a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]};
}

__device__ __forceinline__ Quad operator*(const Quad& a, const Quad& b) {
  return {a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]};
}

// sum + factor * quad
__device__ __forceinline__ Quad add_scaled(Quad sum, float factor, const Quad& quad) {
  for (int i = 0; i < 4; ++i) sum[i] = fmaf(factor, quad[i], sum[i]);
  return sum;
}

__device__ __forceinline__ Quad scaled(float factor, const Quad& quad) {
  return {factor * quad[0], factor * quad[1], factor * quad[2], factor * quad[3]};
}

__device__ __forceinline__ float sum_of(const Quad& quad) {
  return (quad[0] + quad[1]) + (quad[2] + quad[3]);
}

// sum + <a, b>
__device__ __forceinline__ float add_products(float sum, const Quad& a, const Quad& b) {
  for (int i = 0; i < 4; ++i) sum = fmaf(a[i], b[i], sum);
  return sum;
}

__device__ __forceinline__ Pack<uint16_t, 4> nearest_bf16(const Quad& quad) {
  return {bf16_nearest(quad[0]), bf16_nearest(quad[1]), bf16_nearest(quad[2]), bf16_nearest(quad[3])};
}

__device__ __forceinline__ Quad rounded_to_bf16(Quad quad) {
  for (int i = 0; i < 4; ++i) quad[i] = bf16_to_float(bf16_nearest(quad[i]));
  return quad;
}

// Four values of bf16, two in each word.
using Halves = Pack<uint32_t, 2>;

__device__ __forceinline__ Halves load_halves(const uint16_t* from, int64_t left) {
  if (left >= 4 && is_aligned(from, sizeof(Halves))) return *reinterpret_cast<const Halves*>(from);
  Halves halves{};
  for (int i = 0; i < 4; ++i) {
    if (i < left) halves[i / 2] |= uint32_t{from[i]} << (i % 2 * 16);
  }
  return halves;
}

__device__ __forceinline__ Quad widened(const Quad& quad) { return quad; }

__device__ __forceinline__ Quad widened(const Halves& halves) {
  return {float_of(halves[0] << 16), float_of(halves[0] & 0xffff0000), float_of(halves[1] << 16),
          float_of(halves[1] & 0xffff0000)};
}

// A quad as its matrix holds it. Widening waits for the load, so a kernel that wants several in flight first
// fetches them all.
struct Fetched {
  __device__ __forceinline__ Quad values(const Matrix& matrix) const {
    return matrix.is_bf16 ? widened(Halves{bits_of(words[0]), bits_of(words[1])}) : words;
  }

  Quad words;
};

__device__ __forceinline__ float load_element(const Matrix& matrix, int64_t row, int64_t column) {
  const void* const at = matrix.address(row, column);
  return matrix.is_bf16 ? bf16_to_float(*static_cast<const uint16_t*>(at)) : *static_cast<const float*>(at);
}

__device__ __forceinline__ void store_element(const Matrix& matrix, int64_t row, int64_t column,
                                              float value) {
  void* const at = matrix.address(row, column);
  if (matrix.is_bf16) {
    *static_cast<uint16_t*>(at) = bf16_nearest(value);
  } else {
    *static_cast<float*>(at) = value;
  }
}

// A quad's place in matrices of one shape.
struct Place {
  __device__ __forceinline__ Fetched fetch(const Matrix& matrix) const {
    const void* const at = matrix.address(row, column);
    if (!matrix.is_bf16) return {load_quad(static_cast<const float*>(at), left)};
    const Halves halves = load_halves(static_cast<const uint16_t*>(at), left);
    return {Quad{float_of(halves[0]), float_of(halves[1]), 0, 0}};
  }
  __device__ __forceinline__ Quad load(const Matrix& matrix) const { return fetch(matrix).values(matrix); }
  __device__ __forceinline__ void store(const Matrix& matrix, const Quad& quad) const {
    void* const at = matrix.address(row, column);
    matrix.is_bf16 ? store_quad(static_cast<uint16_t*>(at), left, nearest_bf16(quad))
                   : store_quad(static_cast<float*>(at), left, quad);
  }
  __device__ __forceinline__ void put(const Matrix& matrix, const Quad& quad, bool add) const {
    store(matrix, add ? load(matrix) + quad : quad);
  }
  __device__ __forceinline__ Place in_row(int64_t other) const { return {other, column, left}; }
  // The same place in a later one of the parts that lie side by side.
  __device__ __forceinline__ Place in_part(int64_t part, int64_t width) const {
    return {row, part * width + column, left};
  }

  int64_t row, column, left;
};

// Quads are numbered row after row.
__device__ __forceinline__ Place place_of(int64_t quad, int64_t columns) {
  const int64_t row = quad / quads_in(columns);
  const int64_t column = (quad - row * quads_in(columns)) * 4;
  return {row, column, columns - column};
}

inline uint32_t blocks_for_quads(const Matrix& matrix) {
  return blocks_for(matrix.rows * quads_in(matrix.columns));
}

template <typename Operation>
struct AtPlace {
  __device__ __forceinline__ void operator()(int64_t quad) const { operation(place_of(quad, columns)); }

  int64_t columns;
  Operation operation;
};

// Calls operation(place) for each quad of a matrix of the given shape, with a thread each.
template <typename Operation>
void for_each_quad(cudaStream_t stream, int64_t rows, int64_t columns, const Operation& operation) {
  for_each_item(stream, rows * quads_in(columns), AtPlace<Operation>{columns, operation});
}

// A row that a team shares out: lane i takes the quads i, i + lanes, ...
struct TeamRow {
  template <typename Body>
  __device__ __forceinline__ void for_each(const Body& body) const {
    for (int64_t column = 4 * team.lane; column < columns; column += 4 * team.lanes)
      body(Place{row, column, columns - column});
  }
  // Of term(place), for every lane.
  template <typename Term>
  __device__ __forceinline__ float sum(const Term& term) const {
    float total = 0;
    for_each([&](const Place& at) { total += term(at); });
    return team.sum(total);
  }

  Team team;
  int64_t row, columns;
};

template <typename Operation>
__global__ void __launch_bounds__(kBlock)
    row_kernel(int64_t rows, int64_t columns, uint32_t lanes, Operation operation) {
  const Team team(lanes);
  const int64_t row = team.index(blockIdx.x);
  if (row < rows) operation(TeamRow{team, row, columns});
}

// Calls operation(row) for each row of a matrix of the given shape, with a team each.
template <typename Operation>
void for_each_row(cudaStream_t stream, int64_t rows, int64_t columns, const Operation& operation) {
  const uint32_t lanes = lanes_for(quads_in(columns));
  launch(row_kernel<Operation>, blocks_for(rows * lanes), kBlock, 0, stream, rows, columns, lanes, operation);
}

}  // namespace embtrain::cuda
