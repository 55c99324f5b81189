#pragma once

#include <cstddef>
#include <cstdint>

// Marks what both the host and a GPU run.
#ifdef __CUDACC__
#define EMBTRAIN_SHARED __host__ __device__ __forceinline__
#else
#define EMBTRAIN_SHARED inline __attribute__((always_inline))
#endif

namespace embtrain {

enum class ElementType : uint8_t { fp32, bf16, fp16 };
enum class Precision : uint8_t { fp32, tf32, bf16 };
enum class LossType : uint8_t { bce, mse, plugin, softmax, retrieval };
enum class Activation : uint8_t { relu, gelu, silu, sigmoid, tanh, none };

// A row's slot: where it lies in a table or a shard. Offsets into the elements are always 64-bit.
using Row = uint32_t;

// No row, no position, no fault. It is the largest value, so that it sorts last and loses to any other in a
// minimum.
inline constexpr uint32_t kNone = 0xffffffff;
inline constexpr int64_t kMaxTableRows = kNone;

EMBTRAIN_SHARED constexpr size_t element_size(ElementType type) { return type == ElementType::fp32 ? 4 : 2; }
EMBTRAIN_SHARED constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
EMBTRAIN_SHARED constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

// A row-major view of a back end's memory. Only the alignment of a float is promised, and elements between
// `columns` and `stride` are someone else's. Only a GPU has matrices of bf16; its operations compute
// in fp32 and round what they store to nearest.
struct Matrix {
  float* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;    // in elements
  bool is_bf16 = false;  // `data` then leads to 16-bit elements, aligned as such

  EMBTRAIN_SHARED size_t element_bytes() const { return is_bf16 ? 2 : 4; }
  // For fp32 only.
  EMBTRAIN_SHARED float* row(int64_t index) const { return data + index * stride; }
  EMBTRAIN_SHARED void* address(int64_t row, int64_t column) const {
    return reinterpret_cast<char*>(data) + (row * stride + column) * static_cast<int64_t>(element_bytes());
  }
  EMBTRAIN_SHARED Matrix slice(int64_t first_column, int64_t count) const {
    return {static_cast<float*>(address(0, first_column)), rows, count, stride, is_bf16};
  }
  EMBTRAIN_SHARED Matrix row_range(int64_t first_row, int64_t count) const {
    return {static_cast<float*>(address(first_row, 0)), count, columns, stride, is_bf16};
  }
};

// The part of a table that one rank holds. Its element (r, c) is the table's
// (first_row + r * row_step, first_column + c).
struct Region {
  int64_t first_row = 0;
  int64_t row_step = 1;
  int64_t rows = 0;
  int64_t first_column = 0;
  int64_t columns = 0;

  // The logical id of the row in a slot, which is what random numbers are keyed by. Rows that do not lie in
  // the order of their ids come with `ids`, one for each slot.
  EMBTRAIN_SHARED uint64_t id_of(int64_t slot, const uint64_t* ids = nullptr) const {
    return ids != nullptr ? ids[slot] : first_row + slot * row_step;
  }

  bool operator==(const Region&) const = default;
};

// What every update consults, in the back end's memory so that the host need not wait for it.
struct StepControl {
  uint32_t fault = kNone;    // the lowest id of a failed check; while set, updates change nothing
  float gradient_scale = 1;  // from clipping
};

}  // namespace embtrain
