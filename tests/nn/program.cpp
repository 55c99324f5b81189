#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "lib/nn/arena.h"
#include "tests/nn/support.h"

namespace embtrain {
namespace {

constexpr const char* kTables = "dim: 64, tables: {u: {}, v: {}, w: {}, x: {}}, ";

// The columns that operations without arithmetic write, which are the copies.
int64_t copied_columns(const Program& program) {
  int64_t columns = 0;
  for (const Operation& operation : program.operations) {
    const Work& work = operation.work;
    if (work.products + work.flops == 0 && work.floats > 0) columns += operation.views[0].columns;
  }
  return columns;
}

TEST_CASE("the usual networks copy no embeddings, and their gradients replace them") {
  const auto copied = [](const std::string& network) {
    return copied_columns(Program(build_graph(model_of(kTables + network))));
  };
  CHECK(copied("interaction: concat, dense: [], top_mlp: [32]") == 0);
  CHECK(copied("interaction: dot, top_mlp: [32]") == 64);  // the bottom vector, which its ReLU still needs
  CHECK(
      copied(
          R"(layers: {left: {type: mlp, inputs: [u, v], widths: [8]}, right: {type: mlp, inputs: [w, x], widths: [8]},
      y: {type: dot, inputs: [left, right]}})") == 16);  // the towers' outputs, for the same reason
}

TEST_CASE("a dot layer counts a multiplication and an addition for each column of each pair") {
  const Program program(build_graph(model_of(kTables + std::string("dense: []"))));
  CHECK(program.of(Phase::forward_top)[0].work.flops == 6 * 64 * 2);
}

TEST_CASE("sequences that do not depend on each other share their stages") {
  const auto stages = [](int count) {
    std::string tables;
    for (int i = 0; i < count; ++i) {
      tables += fmt::format(
          "t{0}: {{features: [q{0}, {{name: h, pooling: attention, query: q{0}}}, "
          "{{name: l, pooling: none, max_length: 2}}]}},",
          i);
    }
    return Program(build_graph(model_of("tables: {" + tables + "}"))).operations.back().stage;
  };
  CHECK(stages(1) == stages(5));
}

TEST_CASE("layers without embeddings run first and last, wherever they are written") {
  const Graph graph =
      build_graph(model_of(R"(tables: {u: {}}, layers: {early: {type: mlp, inputs: u, widths: [4]},
      late: {type: mlp, inputs: a, widths: [4]}, y: {type: linear, inputs: [early, late], width: 1}})"));
  const Program program(graph);
  for (const Phase phase : {Phase::forward_bottom, Phase::backward_bottom}) {
    REQUIRE(program.of(phase).size() == 1);
    CHECK(graph.nodes[program.of(phase)[0].node].name == "late");
  }
}

TEST_CASE("a GPU keeps activations in bf16, but for running sums and the heads' outputs") {
  const auto fp32_widths = [](const std::string& model, ProgramTarget target = {true, Precision::bf16}) {
    std::vector<int64_t> widths;
    const Program program(build_graph(model_of(model)), target);
    for (const ProgramBuffer& buffer : program.buffers) {
      if (!buffer.is_bf16 && buffer.columns >= 16 && buffer.first_use >= 0) widths.push_back(buffer.columns);
    }
    return widths;
  };
  for (const char* network : {"interaction: dot, top_mlp: [32]", "interaction: cross, top_mlp: [32, 16]",
                              "interaction: dot, top_mlp: [32], experts: 2"}) {
    const std::string model = kTables + std::string(network);
    CHECK(fp32_widths(model).empty());
    CHECK(!fp32_widths(model, {true, Precision::tf32}).empty());
    CHECK(!fp32_widths(model, {false, Precision::bf16}).empty());
  }
  const auto after = [](const std::string& layer) {
    return "dim: 64, tables: {u: {}, h: {pooling: none, max_length: 50}}, layers: {x: {inputs: [h, u], " +
           layer + "}, p: {type: pool, inputs: x, mode: sum}, y: {type: linear, inputs: p, width: 1}}";
  };
  for (const char* layer : {"type: add", "type: multiply", "type: position", "type: mixture, gate: u"})
    CHECK(fp32_widths(after(layer)).empty());
  CHECK(fp32_widths(after("type: hstu")) == std::vector<int64_t>{128, 3 * 128});
}

TEST_CASE("the gradients of a deep network share the memory that its outputs leave") {
  const Program program(build_graph(
      model_of(kTables + std::string("interaction: concat, dense: [], top_mlp: [64, 64, 64, 64, 64, 64]"))));
  CHECK(plan_arena(program.buffers, 64, {}).floats ==
        64 * (8 * 64 + 2));  // six outputs, two gradients, a head
}

TEST_CASE("buffers that are in use at the same time never overlap") {
  std::mt19937 random(1);
  for (int round = 0; round < 50; ++round) {
    std::vector<ProgramBuffer> buffers(40);
    for (ProgramBuffer& buffer : buffers) {
      buffer.sequence = random() % 3 == 0 ? 0 : kVector;
      buffer.columns = buffer.stride = 1 + random() % 90;
      buffer.first_use = random() % 30;
      buffer.last_use = buffer.first_use + random() % 8;
    }
    const int64_t samples = 5, ids[] = {round};
    const Arena arena = plan_arena(buffers, samples, ids);
    const auto end_of = [&](size_t i) {
      return arena.offsets[i] + buffers[i].stride * (buffers[i].sequence == kVector ? samples : ids[0]);
    };
    int clashes = 0;
    for (size_t i = 0; i < buffers.size(); ++i) {
      CHECK(end_of(i) <= arena.floats);
      for (size_t j = 0; j < i; ++j) {
        const bool at_once =
            buffers[i].first_use <= buffers[j].last_use && buffers[j].first_use <= buffers[i].last_use;
        clashes +=
            at_once && std::max(arena.offsets[i], arena.offsets[j]) < std::min(end_of(i), end_of(j)) ? 1 : 0;
      }
    }
    CHECK(clashes == 0);
  }
}

}  // namespace
}  // namespace embtrain
