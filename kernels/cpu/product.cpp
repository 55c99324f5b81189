#include "kernels/cpu/product.h"

#include <omp.h>

#include <array>
#include <dnnl.hpp>
#include <map>

#include "kernels/cpu/ops.h"

namespace embtrain::cpu {
namespace {

using Type = dnnl::memory::data_type;

// A factor as oneDNN reads it. Steps count elements.
struct Operand {
  char* data = nullptr;
  int64_t row_step = 0, column_step = 0;
  Type type = Type::f32;

  Operand from(int64_t row, int64_t column) const {
    return {data + (row * row_step + column * column_step) * (type == Type::f32 ? 4 : 2), row_step,
            column_step, type};
  }
};

Operand operand_of(void* data, int64_t stride, bool transposed, Type type) {
  return {static_cast<char*>(data), transposed ? 1 : stride, transposed ? stride : 1, type};
}

// Without bf16 instructions the rounded values stay floats.
Operand prepare(Team& team, const Factor& factor, Precision precision, Scratch<float>& scratch) {
  const Matrix& stored = factor.stored;
  if (precision != Precision::bf16)
    return operand_of(stored.data, stored.stride, factor.transposed, Type::f32);
  const bool narrow = cpu_has_bf16();
  const int64_t columns = stored.columns, stride = round_up(columns, 16);
  float* rounded = scratch.reserve(stored.rows * stride / (narrow ? 2 : 1));
  team.for_rows({stored.rows, columns}, [&](Slice slice) {
    auto* spare = reinterpret_cast<uint16_t*>(team.scratch(slice.thread, columns));
    for (int64_t row = slice.begin; row < slice.end; ++row) {
      uint16_t* halves = narrow ? reinterpret_cast<uint16_t*>(rounded) + row * stride : spare;
      to_bf16(halves, stored.row(row), columns);
      if (!narrow) from_bf16(rounded + row * stride, halves, columns);
    }
  });
  return operand_of(rounded, stride, factor.transposed, narrow ? Type::bf16 : Type::f32);
}

Factor block_of(const Factor& factor, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  if (factor.transposed) return {row_range(factor.stored, column, columns).slice(row, rows), true};
  return {row_range(factor.stored, row, rows).slice(column, columns), false};
}

// One of a product's three dimensions, cut into parts.
struct Axis {
  int64_t size = 0;
  int64_t step = 0;

  int64_t parts() const { return divide_up(size, step); }
  int64_t length(int64_t part) const { return std::min(step, size - part * step); }
  void halve() { step = round_up(divide_up(step, 2), 16); }
};

struct Tiling {
  Axis rows, columns, depth;

  int64_t tiles() const { return rows.parts() * columns.parts(); }
  int64_t tasks() const { return tiles() * depth.parts(); }
};

// Every call packs its factors again, so tiles are as large and as square as keeping the threads busy allows.
// Large products can afford more of them, which lets a fast core take over from a slow one. Cutting the depth
// costs a partial result to add up, and serves the weight gradients of narrow layers.
Tiling choose_tiling(int64_t rows, int64_t columns, int64_t depth, int threads) {
  constexpr int64_t kSmallestTask = 1 << 20, kAmpleTask = 1 << 24;  // multiply-adds
  Tiling tiling{{rows, rows}, {columns, columns}, {depth, depth}};
  const auto is_worth_halving = [&] {
    const int64_t half = tiling.rows.step * tiling.columns.step * tiling.depth.step / 2;
    const int64_t tasks_each = half >= kAmpleTask ? 8 : half >= kSmallestTask ? 2 : 0;
    return threads > 1 && tiling.tasks() < tasks_each * threads;
  };
  while (is_worth_halving()) {
    Axis& longer = tiling.rows.step >= tiling.columns.step ? tiling.rows : tiling.columns;
    (tiling.depth.step > 2 * longer.step ? tiling.depth : longer).halve();
  }
  return tiling;
}

// oneDNN plans and runs for as many threads as OpenMP would give it.
class OneThread {
 public:
  OneThread() { omp_set_num_threads(1); }
  ~OneThread() { omp_set_num_threads(before_); }

 private:
  int before_ = omp_get_max_threads();
};

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

}  // namespace

// One thread's primitives, by shape.
class Products::Worker {
 public:
  void run(const Operand& a, const Operand& b, Matrix result, int64_t depth, bool add) {
    const OneThread one_thread;
    const Shape shape{result.rows,   result.columns, result.stride, depth,       a.row_step,
                      a.column_step, b.row_step,     b.column_step, add ? 1 : 0, a.type == Type::f32 ? 0 : 1};
    auto found = calls_.find(shape);
    if (found == calls_.end()) {
      if (calls_.size() >= kMostShapes) calls_.clear();
      found = calls_.emplace(shape, make_call(a, b, result, depth, add)).first;
    }
    Call& call = found->second;
    call.arguments[DNNL_ARG_SRC].set_data_handle(a.data);
    call.arguments[DNNL_ARG_WEIGHTS].set_data_handle(b.data);
    call.arguments[DNNL_ARG_DST].set_data_handle(result.data);
    call.arguments[DNNL_ARG_SCRATCHPAD].set_data_handle(scratchpad_.reserve(call.scratchpad_bytes + 1));
    call.primitive.execute(stream_, call.arguments);
    stream_.wait();
  }

 private:
  static constexpr size_t kMostShapes = 1024;
  using Shape = std::array<int64_t, 10>;

  struct Call {
    dnnl::matmul primitive;
    std::unordered_map<int, dnnl::memory> arguments;
    size_t scratchpad_bytes = 0;
  };

  static Call make_call(const Operand& a, const Operand& b, Matrix result, int64_t depth, bool add) {
    using Layout = dnnl::memory::desc;
    using Steps = dnnl::memory::dims;
    const Layout left({result.rows, depth}, a.type, Steps{a.row_step, a.column_step});
    const Layout right({depth, result.columns}, b.type, Steps{b.row_step, b.column_step});
    const Layout out({result.rows, result.columns}, Type::f32, Steps{result.stride, 1});
    dnnl::post_ops after;
    if (add) after.append_sum();
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(after);
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc plan(engine(), left, right, out, attributes);
#else
    const dnnl::matmul::primitive_desc plan(dnnl::matmul::desc(left, right, out), attributes, engine());
#endif
    const auto unbound = [](const Layout& layout) {
      return dnnl::memory(layout, engine(), DNNL_MEMORY_NONE);
    };
    return {dnnl::matmul(plan),
            {{DNNL_ARG_SRC, unbound(left)},
             {DNNL_ARG_WEIGHTS, unbound(right)},
             {DNNL_ARG_DST, unbound(out)},
             {DNNL_ARG_SCRATCHPAD, unbound(plan.scratchpad_desc())}},
            plan.scratchpad_desc().get_size()};
  }

  dnnl::stream stream_{engine()};
  std::map<Shape, Call> calls_;
  Scratch<char> scratchpad_;
};

Products::Products(int threads) {
  for (int thread = 0; thread < threads; ++thread) workers_.push_back(std::make_unique<Worker>());
}

Products::~Products() = default;

void Products::multiply(Team& team, const Product& product, Finish finish) {
  const Matrix& result = product.result;
  const int64_t depth = product.a.columns();
  if (result.rows == 0 || result.columns == 0) return;
  if (depth == 0) {
    for (int64_t row = 0; row < result.rows && !product.add; ++row)
      std::fill_n(result.row(row), result.columns, 0.0f);
    return finish(result, 0);
  }
  const Operand a = prepare(team, product.a, product.precision, rounded_a_);
  const Operand b = prepare(team, product.b, product.precision, rounded_b_);
  const bool own = product.precision != Precision::bf16 && prefers_own_gemm();
  const Tiling tiling = choose_tiling(result.rows, result.columns, depth, team.threads());
  const int64_t layers = tiling.depth.parts(), stride = round_up(result.columns, 16);
  float* partial = partials((layers - 1) * result.rows * stride);
  // The first part of the depth goes to the result, and the others to partial results.
  const auto layer_of = [&](int64_t layer) {
    return layer == 0
               ? result
               : Matrix{partial + (layer - 1) * result.rows * stride, result.rows, result.columns, stride};
  };

  run_tasks(team.threads(), tiling.tasks(), 2 * kTaskWork, [&](int64_t task, int thread) {
    const int64_t layer = task / tiling.tiles(), down = task % tiling.tiles() / tiling.columns.parts();
    const int64_t across = task % tiling.columns.parts();
    const int64_t row = down * tiling.rows.step, column = across * tiling.columns.step,
                  first = layer * tiling.depth.step;
    const Matrix tile = row_range(layer_of(layer), row, tiling.rows.length(down))
                            .slice(column, tiling.columns.length(across));
    const int64_t length = tiling.depth.length(layer);
    const bool add = product.add && layer == 0;
    const auto finish_part = [&](Matrix part, int64_t offset) {
      if (layers == 1) finish(part, column + offset);
    };
    if (own) {
      return gemm(team, thread, block_of(product.a, row, tile.rows, first, length),
                  block_of(product.b, first, length, column, tile.columns), tile, add, finish_part);
    }
    workers_[thread]->run(a.from(row, first), b.from(first, column), tile, length, add);
    finish_part(tile, 0);
  });
  if (layers == 1) return;
  team.for_rows({result.rows, layers * result.columns}, [&](Slice slice) {
    const Matrix tile = row_range(result, slice.begin, slice.end - slice.begin);
    for (int64_t layer = 1; layer < layers; ++layer)
      copy_matrix(tile, row_range(layer_of(layer), slice.begin, tile.rows), true);
    finish(tile, 0);
  });
}

std::string onednn_version() {
  const dnnl::version_t* version = dnnl::version();
  return std::to_string(version->major) + "." + std::to_string(version->minor) + "." +
         std::to_string(version->patch);
}

}  // namespace embtrain::cpu

// Each of oneDNN's instruction sets has the bits of those it extends.
bool embtrain::cpu_has_bf16() {
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}
