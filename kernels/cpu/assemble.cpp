#include <cstring>

#include "kernels/cpu/ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/assemble.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embtrain::cpu::HWY_NAMESPACE {
namespace {

// Cache lines of a whole that are kept on their way: the processor does not foresee its long stride.
constexpr int64_t kWholeLines = 64;

// Rows are short, so a call to memcpy would cost more than the copy.
HWY_INLINE void copy_row(float* to, const float* from, int64_t count, bool add) {
  add ? add_scaled(to, 1, from, count) : set_scaled(to, 1, from, count);
}

void copy_rows(Matrix to, Matrix from, bool add) {
  for (int64_t row = 0; row < to.rows; ++row) {
    copy_row(to.row(row), from.row(row), to.columns, add);
  }
}

// The piece's vector for a row of the whole, or null.
HWY_INLINE float* vector_in(const Piece& piece, int64_t row, int64_t columns) {
  const int64_t position = piece.positions != nullptr ? piece.positions[row] : row;
  return position == kNone ? nullptr : piece.data + position * columns;
}

template <typename F>
HWY_INLINE void for_rows_of(Matrix whole, int64_t begin, int64_t end, const F& body) {
  const int64_t bytes = whole.columns * sizeof(float), ahead = rows_ahead(kWholeLines, bytes);
  for (int64_t row = begin - ahead; row < end; ++row) {
    if (row + ahead < end) prefetch(whole.row(row + ahead), bytes);
    if (row >= begin) body(row);
  }
}

void assemble_rows(Matrix whole, std::span<const Piece> pieces, int64_t begin, int64_t end) {
  for_rows_of(whole, begin, end, [&](int64_t row) HWY_ATTR {
    bool started = false;
    for (const Piece& piece : pieces) {
      const float* vector = vector_in(piece, row, whole.columns);
      if (vector == nullptr) continue;
      copy_row(whole.row(row), vector, whole.columns, std::exchange(started, true));
    }
    if (!started) std::fill_n(whole.row(row), whole.columns, 0.0f);
  });
}

void distribute_rows(Matrix whole, std::span<const Piece> pieces, int64_t begin, int64_t end) {
  for_rows_of(whole, begin, end, [&](int64_t row) HWY_ATTR {
    for (const Piece& piece : pieces) {
      float* vector = vector_in(piece, row, whole.columns);
      if (vector != nullptr) copy_row(vector, whole.row(row), whole.columns, false);
    }
  });
}

}  // namespace
}  // namespace embtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embtrain::cpu {

HWY_EXPORT(copy_rows);
HWY_EXPORT(assemble_rows);
HWY_EXPORT(distribute_rows);

namespace {

void for_assemblies(Team& team, std::span<const Assembly> assemblies, std::span<const Piece> pieces,
                    void (*body)(Matrix, std::span<const Piece>, int64_t, int64_t)) {
  const auto rows_of = [&](size_t item) {
    const Assembly& assembly = assemblies[item];
    return Extent{assembly.whole.rows, assembly.whole.columns * (1 + assembly.pieces)};
  };
  team.for_items(assemblies.size(), rows_of, [&](Slice slice) {
    const auto& [whole, first_piece, count] = assemblies[slice.item];
    body(whole, pieces.subspan(first_piece, count), slice.begin, slice.end);
  });
}

}  // namespace

void copy_many(Team& team, std::span<const Copy> copies) {
  const auto words_of = [&](size_t item) { return Extent{static_cast<int64_t>(copies[item].words)}; };
  team.for_items(copies.size(), words_of, [&](Slice slice) {
    const Copy& copy = copies[slice.item];
    std::memcpy(static_cast<char*>(copy.to) + 4 * slice.begin,
                static_cast<const char*>(copy.from) + 4 * slice.begin, 4 * (slice.end - slice.begin));
  });
}

void copy_matrix(Matrix to, Matrix from, bool add) { HWY_DYNAMIC_DISPATCH(copy_rows)(to, from, add); }

void assemble(Team& team, std::span<const Assembly> assemblies, std::span<const Piece> pieces) {
  for_assemblies(team, assemblies, pieces, HWY_DYNAMIC_DISPATCH(assemble_rows));
}

void distribute(Team& team, std::span<const Assembly> assemblies, std::span<const Piece> pieces) {
  for_assemblies(team, assemblies, pieces, HWY_DYNAMIC_DISPATCH(distribute_rows));
}

}  // namespace embtrain::cpu
#endif
