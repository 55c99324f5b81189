// A GPU's operations on matrices of bf16. Other tests hold each operation on fp32 to float64, so here it must
// give those results, rounded once.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <deque>
#include <functional>
#include <string_view>

#include "kernels/retrieval.h"
#include "kernels/self_attention.h"
#include "tests/kernels/support.h"

namespace embtrain::test {
namespace {

bool is_cpu() {
  const char* device = std::getenv("EMBTRAIN_TEST_DEVICE");
  return device == nullptr || std::string_view(device) != "cuda";
}

Values rounded(Values values) {
  for (double& value : values) value = round_to(ElementType::bf16, value);
  return values;
}

// Matrices of either type, whose values bf16 can hold and do not depend on the type.
class Matrices {
 public:
  // A bit of `types` for each matrix in turn, set for bf16.
  Matrices(uint32_t types, Placement placement) : types_(types), placement_(placement) {}

  Matrix next(int64_t rows, int64_t columns) {
    return add(rows, columns, (types_ >> views_.size() & 1) != 0);
  }

  Matrix add(int64_t rows, int64_t columns, bool is_bf16) {
    const bool aligned = placement_ == Placement::aligned;
    const int64_t stride = aligned ? round_up(columns, 8) : columns + 3, offset = aligned ? 0 : 1;
    const Elements& memory = memory_.emplace_back(is_bf16 ? ElementType::bf16 : ElementType::fp32,
                                                  rounded(draws_.reals(offset + rows * stride)));
    return views_.emplace_back(
        Matrix{static_cast<float*>(memory.data()), rows, columns, stride, is_bf16}.slice(offset, columns));
  }

  size_t count() const { return views_.size(); }
  bool is_bf16(size_t index) const { return views_[index].is_bf16; }
  // With what lies between the rows.
  Values all_of(size_t index) const { return memory_[index].get(); }
  Values values_of(size_t index) const {
    const Matrix& view = views_[index];
    const Values all = all_of(index);
    Values values;
    for (int64_t row = 0; row < view.rows; ++row) {
      const auto first = all.end() - (view.rows - row) * view.stride;
      values.insert(values.end(), first, first + view.columns);
    }
    return values;
  }

 private:
  uint32_t types_;
  Placement placement_;
  Draws draws_{7};
  std::deque<Elements> memory_;
  std::vector<Matrix> views_;
};

void check_rounds_once(const std::function<void(Matrices&, int64_t)>& operation,
                       const std::vector<int64_t>& widths = {3, 16, 132}) {
  for (const int64_t width : widths) {
    for (const Placement placement : kPlacements) {
      Matrices wide(0, placement);
      operation(wide, width);
      for (const uint32_t types : {~0u, 0x55555555u, 0xaaaaaaaau}) {
        Matrices mixed(types, placement);
        operation(mixed, width);
        for (size_t i = 0; i < mixed.count(); ++i) {
          INFO("width ", width, ", types ", types, ", matrix ", i);
          CHECK_SAME(mixed.all_of(i), mixed.is_bf16(i) ? rounded(wide.all_of(i)) : wide.all_of(i));
        }
      }
    }
  }
}

constexpr int64_t kRows = 5;

TEST_CASE("element-wise operations round once to bf16" * doctest::skip(is_cpu())) {
  check_rounds_once([](Matrices& make, int64_t width) {
    const Matrix x = make.next(kRows, width), y = make.next(kRows, width), dx = make.next(kRows, width);
    const Matrix out = make.next(kRows, width), dropped = make.next(kRows, width),
                 sum = make.next(kRows, width);
    backend().activate_forward({Activation::gelu, x, out});
    backend().activate_backward({Activation::tanh, x, y, dx, true});
    backend().dropout({.x = x, .y = dropped, .rate = 0.3f, .key = 5, .step = 2});
    backend().copy_matrix(sum, y, true);
    backend().clear_matrix(make.next(kRows, width));
  });
}

TEST_CASE("norms round once to bf16" * doctest::skip(is_cpu())) {
  check_rounds_once([](Matrices& make, int64_t width) {
    const Matrix x = make.next(kRows, width), dy = make.next(kRows, width), dx = make.next(kRows, width);
    const Matrix y = make.next(kRows, width), terms = make.add(kRows, 2 * width, false);
    const Matrix parameters = make.add(2, width, false);
    backend().normalize_forward({.x = x, .y = y});
    backend().normalize_backward(
        {parameters.row(0), parameters.row(1), Activation::silu, x, dy, dx, true, terms});
  });
}

TEST_CASE("interactions round once to bf16" * doctest::skip(is_cpu())) {
  check_rounds_once([](Matrices& make, int64_t dim) {
    const Matrix z = make.next(kRows, 5 * dim), out = make.next(kRows, dim + 10), sum = make.next(kRows, 1);
    const Matrix consumed = make.next(kRows, 5 * dim), dout = make.next(kRows, dim + 10);
    backend().dot_forward({z, dim, dim, out});
    backend().dot_backward({consumed, dim, dim, dout});
    backend().fm_forward({z, dim, sum});
  });
}

TEST_CASE("copies of sequences round once to bf16" * doctest::skip(is_cpu())) {
  const Array<uint32_t> offsets({0, 3, 3, 4, 6, 9});
  check_rounds_once([&](Matrices& make, int64_t dim) {
    using Kind = SequenceCopy::Kind;
    std::vector<SequenceCopy> tasks;
    for (const Kind kind : {Kind::pad, Kind::unpad, Kind::mean, Kind::spread, Kind::last}) {
      const Matrix sequence = make.next(9, dim);
      tasks.push_back(
          {kind, offsets.data(), sequence, make.next(kRows, kind <= Kind::unpad ? 3 * dim : dim)});
    }
    backend().copy_sequences(tasks);
  });
}

TEST_CASE("sums, products and mixtures round once to bf16" * doctest::skip(is_cpu())) {
  check_rounds_once([](Matrices& make, int64_t width) {
    using Kind = Combine::Kind;
    for (const Kind kind : {Kind::add, Kind::multiply, Kind::joint_logit}) {
      const int64_t wide = kind == Kind::joint_logit ? 0 : 2, columns = wide > 0 ? width : 1;
      const Matrix x = make.next(kRows, wide * columns + 3), out = make.next(kRows, columns);
      const Matrix dout = make.next(kRows, columns), dx = make.next(kRows, x.columns);
      backend().combine_forward({kind, wide, x, out});
      backend().combine_backward({kind, wide, x, dout, dx, true});
    }
    const Matrix experts = make.next(kRows, 3 * width), gates = make.add(kRows, 3, false);
    const Matrix out = make.next(kRows, width), dout = make.next(kRows, width);
    backend().mixture_forward({experts, gates, out});
    backend().mixture_backward({experts, gates, dout, make.next(kRows, 3 * width), true});
  });
}

TEST_CASE("attention to a query rounds once to bf16" * doctest::skip(is_cpu())) {
  const Array<uint32_t> offsets({0, 3, 3, 4, 6, 40});
  check_rounds_once([&](Matrices& make, int64_t dim) {
    for (const bool is_scored : {false, true}) {
      const Attention forward{offsets.data(), make.next(40, dim), make.next(kRows, dim),
                              make.next(kRows, dim), make.add(1, 40, false).data};
      Attention backward = forward;
      backward.out = make.next(kRows, dim);
      if (!is_scored) {
        backend().attention_forward({&forward, 1});
        backend().attention_backward({&backward, 1});
        continue;
      }
      using Part = ScoredAttention::Part;
      backend().scored_attention({Part::pair, forward, make.next(40, 4 * dim)});
      backend().scored_attention({Part::pool, forward});
      backend().scored_attention({Part::pool_backward, backward, {}, make.add(1, 40, false).data});
      backend().scored_attention({Part::pair_backward, backward, make.next(40, 4 * dim)});
    }
  });
}

TEST_CASE("self-attention rounds once to bf16, however many tiles it sums" * doctest::skip(is_cpu())) {
  constexpr int64_t kIds = 69, kHeads = 2;
  const Array<uint32_t> offsets({0, 0, 3, kIds});
  using Kind = SelfAttention::Kind;
  for (const Kind kind : {Kind::softmax, Kind::causal, Kind::hstu}) {
    const auto operation = [&](Matrices& make, int64_t head_width) {
      const auto next = [&] { return make.next(kIds, kHeads * head_width); };
      const Buffer<float> running(backend(), "running sums", kIds * 3 * kHeads * head_width);
      SelfAttention task{kind,
                         {offsets.data(), 3},
                         kHeads,
                         0.25f,
                         next(),
                         next(),
                         next(),
                         next(),
                         make.add(kIds, kHeads, false),
                         make.add(1, kIds, false).data};
      task.running_sums = {running.data(), kIds, 3 * task.q.columns, 3 * task.q.columns};
      backend().self_attention_forward(task);
      for (Matrix* matrix : {&task.out, &task.dout, &task.dq, &task.dk, &task.dv}) *matrix = next();
      task.dposition = make.add(kIds, kHeads, false);
      backend().self_attention_backward(task);
      backend().host_wait_all();
    };
    check_rounds_once(operation, {kind == Kind::causal ? 36 : 3});
  }
}

TEST_CASE("positions and retrieval round once to bf16" * doctest::skip(is_cpu())) {
  const std::vector<uint32_t> bounds{0, 3, 3, 4, 6, 9};
  const Array<uint32_t> offsets(bounds), fewer({0, 1, 3, 3, 4, kRows});
  const Array<uint64_t> targets({1, 2, 3, 4, 5});
  const Subtree all{0, 3};
  check_rounds_once([&](Matrices& make, int64_t dim) {
    const Segments samples{offsets.data(), kRows};
    const Matrix x = make.next(9, dim), weight = make.add(3, dim, false);
    backend().add_position({samples, x, weight, make.next(9, dim)});
    backend().sum_positions(
        {x, {make.add(1, 3 * dim, false).data, 3, dim, dim}, {2, samples, bounds.data(), {&all, 1}}});
    backend().align_ends({make.next(kRows, dim), x, {fewer.data(), kRows}, samples});

    const Matrix states = make.add(kRows, RunningSoftmax::kFloats, false),
                 by_target = make.add(2, kRows, false);
    SampledSoftmax task{.targets = targets.data(),
                        .corrections = by_target.row(0),
                        .queries = make.next(kRows, dim),
                        .candidates = make.next(kRows, dim),
                        .states = states,
                        .losses = by_target.row(1),
                        .dqueries = make.next(kRows, dim),
                        .dcandidates = make.next(kRows, dim),
                        .products = make.add(kRows, kRows, false),
                        .negatives = targets.data()};
    using Part = SampledSoftmax::Part;
    for (const Part part : {Part::begin, Part::add_tile, Part::finish, Part::begin_backward}) {
      task.part = part;
      backend().sampled_softmax(task);
    }
  });
}

TEST_CASE("lookups, their assembly and their gradients round once to bf16" * doctest::skip(is_cpu())) {
  Draws draws(3);
  const DeviceBags bags(draw_bags(draws, {.bags = 70, .longest = 4, .weighted = true, .hot_share = 0.5}, 9));
  const Array<uint32_t> last(std::vector<uint32_t>{4, 3}), previous({kNone, 0, kNone, 2, 1});
  check_rounds_once([&](Matrices& make, int64_t dim) {
    const Matrix table = make.add(1, 9 * dim, false), sums = make.add(1, 9 * dim, false);
    const TableShard shard{.weights = table.data, .region = {.rows = 9, .columns = dim}, .dim = dim};
    const BagList lookup = bags.list(0, make.next(70, dim)), gradient = bags.list(0, make.next(70, dim));
    backend().pool({&shard, 1}, {&lookup, 1});
    const auto groups = backend().make_row_groups();
    backend().group_rows(*groups, {&shard, 1}, {&gradient, 1}, Stream::compute);
    const ShardUpdate update{.shard = shard,
                             .gradients = {.values = sums.data, .slots = 9, .table_shaped = true}};
    backend().fused_backward(*groups, {&update, 1}, 1, nullptr);

    for (const bool forward : {true, false}) {
      const Assembly assembly{make.next(kRows, dim), 0, 1};
      const Matrix part = make.next(1, kRows * dim);
      const Piece piece{.data = part.data, .is_bf16 = part.is_bf16};
      forward ? backend().assemble({&assembly, 1}, {&piece, 1})
              : backend().distribute({&assembly, 1}, {&piece, 1});
      const Repeats repeats{make.next(2, dim), make.next(kRows, dim), last.data(), previous.data(),
                            table.data};
      forward ? backend().expand_repeats({&repeats, 1}) : backend().sum_repeats({&repeats, 1});
    }
    backend().host_wait_all();
  });
}

TEST_CASE("a check finds NaN among bf16" * doctest::skip(is_cpu())) {
  for (const int64_t place : {0, 5, 6}) {
    std::vector<uint16_t> bits(7, 0x3f80);
    bits[place] = 0x7fc0;
    const Array<uint16_t> values(bits);
    const Array<StepControl> control(1, StepControl{});
    const FiniteCheck check{{reinterpret_cast<float*>(values.data()), 1, 6, 6, true}, 3};
    backend().check_finite({&check, 1}, control.data());
    CHECK(control.get()[0].fault == (place < 6 ? 3 : kNone));
  }
}

// result[i, j] = the sum over k of a(i, k) * b(j, k)
template <typename A, typename B>
Values product(int64_t rows, int64_t columns, int64_t depth, const A& a, const B& b) {
  Values result(rows * columns);
  for (int64_t i = 0; i < rows * columns; ++i) {
    for (int64_t k = 0; k < depth; ++k) result[i] += a(i / columns, k) * b(i % columns, k);
  }
  return result;
}

// Without the library's epilogue a result is rounded before the bias too, so each rounding may be off by half
// a unit of the larger of the two.
void check_stored(const Values& actual, const Values& product, const Values& expected, bool is_bf16) {
  for (size_t i = 0; i < actual.size(); ++i) {
    const double unit = spacing(ElementType::bf16, std::max(std::fabs(product[i]), std::fabs(expected[i])));
    CHECK(std::fabs(actual[i] - expected[i]) <= 1e-5 + (is_bf16 ? unit : 0));
  }
}

void check_linear(int64_t out, uint32_t types, Placement placement) {
  constexpr int64_t kSamples = 21, kIn = 24;
  INFO(out, " outputs, types ", types);
  Matrices make(types, placement);
  const Matrix x = make.next(kSamples, kIn), weight = make.next(out, kIn), y = make.next(kSamples, out);
  const Matrix dy = make.next(kSamples, out), dx = make.next(kSamples, kIn),
               addend = make.next(kSamples, kIn);
  const Matrix bias = make.add(1, out, false), dweight = make.add(out, kIn, false),
               dbias = make.add(1, out, false);
  const Values xs = make.values_of(0), weights = make.values_of(1), biases = make.values_of(6);
  Values masked = make.values_of(3);
  const Elements bf16_bias(ElementType::bf16, biases);
  const Subtree blocks{0, placement == Placement::aligned ? 1 : 3};
  backend().linear_forward(
      {x, weight, bias.data, y, true, Precision::bf16, static_cast<const uint16_t*>(bf16_bias.data()), true});
  backend().linear_backward({x,
                             weight,
                             y,
                             1,
                             dy,
                             dweight,
                             dbias.data,
                             dx,
                             addend,
                             Precision::bf16,
                             {kSamples / blocks.count, {nullptr, kSamples}, nullptr, {&blocks, 1}}});

  const auto in_x = [&](int64_t i, int64_t k) { return xs[i * kIn + k]; };
  const Values mapped =
      product(kSamples, out, kIn, in_x, [&](auto j, auto k) { return weights[j * kIn + k]; });
  const Values ys = make.values_of(2);
  Values expected_y = mapped, expected_dbias(out);
  for (size_t i = 0; i < mapped.size(); ++i) {
    expected_y[i] = std::max(mapped[i] + biases[i % out], 0.0);
    if (ys[i] == 0) masked[i] = 0;
    expected_dbias[i % out] += masked[i];
  }
  check_stored(ys, mapped, expected_y, y.is_bf16);
  CHECK_CLOSE(make.values_of(8), expected_dbias, 1e-6);
  CHECK_CLOSE(make.values_of(7),
              product(
                  out, kIn, kSamples, [&](auto i, auto k) { return masked[k * out + i]; },
                  [&](auto j, auto k) { return in_x(k, j); }),
              1e-6);
  Values expected_dx = product(
      kSamples, kIn, out, [&](auto i, auto k) { return masked[i * out + k]; },
      [&](auto j, auto k) { return weights[k * kIn + j]; });
  std::ranges::transform(expected_dx, make.values_of(5), expected_dx.begin(), std::plus());
  check_stored(make.values_of(4), expected_dx, expected_dx, dx.is_bf16);
}

TEST_CASE("linear maps take any mix of fp32 and bf16" * doctest::skip(is_cpu())) {
  for (const int64_t out : {1, 5, 16}) {
    for (const Placement placement : kPlacements) {
      for (const uint32_t types : {63u, 21u, 42u, 14u, 49u}) check_linear(out, types, placement);
    }
  }
}

}  // namespace
}  // namespace embtrain::test
