#include <algorithm>
#include <deque>

#include "kernels/cpu/tile_pool.h"
#include "tests/kernels/support.h"

namespace embtrain::test {
namespace {

template <typename T>
Values part_of(const std::vector<T>& values, size_t first, size_t count) {
  return {values.begin() + first, values.begin() + first + count};
}

struct Routing {
  Routing(Draws& draws, BagShape shape, uint32_t part_count, bool listed_only)
      : bags(draw_bags(draws, shape, 4000000000u)),
        input(bags),
        parts(part_count),
        rows(input.ids, 0),
        weights(bags.weights.size(), 0),
        offsets(parts * (shape.bags + size_t{1}), 12345),
        positions(listed_only ? parts * shape.bags : 0, 12345),
        counts(size_t{2} * parts, 12345) {}

  RouteTask task() const {
    return {input.offsets.data(),
            input.rows.data(),
            input.weights.data(),
            static_cast<uint32_t>(bags.count()),
            input.ids,
            parts,
            rows.data(),
            weights.data(),
            offsets.data(),
            positions.data(),
            counts.data()};
  }

  void check() const {
    Values all_rows, all_weights, all_positions, all_counts;
    const std::vector<uint32_t> actual_offsets = offsets.get();
    for (uint32_t part = 0; part < parts; ++part) {
      Values own_offsets{0};
      double ids = 0;
      for (int64_t bag = 0; bag < bags.count(); ++bag) {
        for (uint32_t id = bags.offsets[bag]; id < bags.offsets[bag + 1]; ++id) {
          const uint32_t row = bags.rows[id] / parts;
          if (bags.rows[id] % parts != part) continue;
          all_rows.push_back(row);
          if (!bags.weights.empty()) all_weights.push_back(bags.weights[id]);
          ++ids;
        }
        const bool listed = positions.data() == nullptr || ids > own_offsets.back();
        if (positions.data() != nullptr) all_positions.push_back(listed ? own_offsets.size() - 1 : kNone);
        if (listed) own_offsets.push_back(ids);
      }
      CHECK_SAME(part_of(actual_offsets, part * (bags.count() + 1), own_offsets.size()), own_offsets);
      all_counts.insert(all_counts.end(), {own_offsets.size() - 1.0, ids});
    }
    CHECK_SAME(part_of(rows.get(), 0, input.ids), all_rows);
    CHECK_SAME(doubles(weights.get()), all_weights);
    CHECK_SAME(part_of(positions.get(), 0, all_positions.size()), all_positions);
    CHECK_SAME(part_of(counts.get(), 0, all_counts.size()), all_counts);
  }

  Bags bags;
  DeviceBags input;
  uint32_t parts;
  Array<Row> rows;
  Array<float> weights;
  Array<uint32_t> offsets, positions, counts;
};

TEST_CASE("route_ids splits bags by the owner of each row") {
  Draws draws(1);
  std::deque<Routing> routings;
  std::vector<RouteTask> tasks;
  for (const BagShape shape : {BagShape{0, 3}, BagShape{1, 0}, BagShape{37, 0, true}, BagShape{300, 5},
                               BagShape{20, 200, true, 0.5}}) {
    for (const uint32_t parts : {1, 3, 40}) {
      for (const bool listed_only : {false, true}) {
        tasks.push_back(routings.emplace_back(draws, shape, parts, listed_only).task());
      }
    }
  }
  backend().route_ids({}, Stream::input);
  backend().route_ids(tasks, Stream::input);
  for (size_t task = 0; task < tasks.size(); ++task) {
    CAPTURE(task);
    routings[task].check();
  }
}

Values pooled(const Values& table, int64_t width, const Bags& bags) {
  Values sums(bags.count() * width);
  for (int64_t bag = 0; bag < bags.count(); ++bag) {
    for (uint32_t id = bags.offsets[bag]; id < bags.offsets[bag + 1]; ++id) {
      for (int64_t c = 0; c < width; ++c)
        sums[bag * width + c] += bags.weight(id) * table[bags.rows[id] * width + c];
    }
  }
  return sums;
}

TEST_CASE("pool sums the weighted rows of every width and type in one call") {
  constexpr int64_t kRows = 23;
  Draws draws(2);
  std::deque<Elements> tables;
  std::deque<DeviceBags> inputs;
  std::deque<TestMatrix> outputs;
  std::vector<TableShard> shards;
  std::vector<BagList> lists;
  std::vector<Values> expected;
  for (const ElementType type : kTypes) {
    for (const int64_t width : {1, 3, 10, 16, 64, 127, 1028}) {
      Values table = draws.reals(kRows * width);
      table[0] = 1e-6;  // subnormal in fp16
      for (double& value : table) value = round_to(type, value);
      shards.push_back({.weights = tables.emplace_back(type, table).data(),
                        .type = type,
                        .region = {.rows = kRows, .columns = width},
                        .dim = width});
      for (const BagShape shape :
           {BagShape{0, 2}, BagShape{9, 0}, BagShape{5, 0, true}, BagShape{13, 3}, BagShape{4, 70, true}}) {
        const Bags bags = draw_bags(draws, shape, kRows);
        const TestMatrix& output = outputs.emplace_back(shape.bags, width, kPlacements[lists.size() % 2]);
        lists.push_back(inputs.emplace_back(bags).list(shards.size() - 1, output.view()));
        expected.push_back(pooled(table, width, bags));
      }
    }
  }
  backend().pool(shards, {});
  backend().pool(shards, lists);
  for (size_t list = 0; list < lists.size(); ++list) {
    CAPTURE(list);
    CHECK_CLOSE(outputs[list].get(), expected[list], 3e-6);
  }
}

TEST_CASE("a CPU pools tiles of every width and type to the same bits, and writes no other bags") {
  if (!backend().is_host()) return;
  constexpr int64_t kRows = 23, kBags = 90, kFirst = 2, kEnd = 87;
  Draws draws(3);
  std::deque<Elements> tables;
  std::deque<DeviceBags> inputs;
  std::deque<TestMatrix> whole, tiled;
  std::vector<TableShard> shards;
  std::vector<BagList> whole_lists, tiled_lists;
  std::vector<Values> expected;
  for (const BagShape shape :
       {BagShape{kBags, 0}, BagShape{kBags, 0, true}, BagShape{kBags, 2}, BagShape{kBags, 70, true}}) {
    for (const ElementType type : kTypes) {
      for (const int64_t width : {1, 3, 16, 32, 64, 128, 260}) {
        Values table = draws.reals(kRows * width);
        for (double& value : table) value = round_to(type, value);
        shards.push_back({.weights = tables.emplace_back(type, table).data(),
                          .type = type,
                          .region = {.rows = kRows, .columns = width},
                          .dim = width});
        const Bags bags = draw_bags(draws, shape, kRows);
        const DeviceBags& input = inputs.emplace_back(bags);
        const Placement placement = kPlacements[shards.size() % 2];
        whole_lists.push_back(
            input.list(shards.size() - 1, whole.emplace_back(kBags, width, placement).view()));
        tiled_lists.push_back(
            input.list(shards.size() - 1, tiled.emplace_back(kBags, width, draws, placement).view()));
        expected.push_back(pooled(table, width, bags));
      }
    }
  }
  backend().pool(shards, whole_lists);
  cpu::TilePool tiles;
  tiles.set_lists(shards, tiled_lists);
  tiles.pool(kFirst + 1, kEnd - kFirst - 1);  // more rows than are listed at once
  tiles.pool(kFirst, 1);
  tiles.pool(kEnd, 0);
  for (size_t list = 0; list < shards.size(); ++list) {
    CAPTURE(list);
    const Values sums = whole[list].get();
    CHECK_CLOSE(sums, expected[list], 3e-6);
    Values wanted = tiled[list].initial();
    const int64_t width = shards[list].dim;
    std::copy(sums.begin() + kFirst * width, sums.begin() + kEnd * width, wanted.begin() + kFirst * width);
    CHECK_SAME(tiled[list].get(), wanted);
  }
}

TEST_CASE("bags that are all empty pool to zeros, even on a shard without rows") {
  const DeviceBags empty(Bags{.offsets = {0, 0, 0, 0}});
  const TestMatrix output(3, 10, Placement::unaligned);
  const TableShard shards[] = {{.region = {.rows = 0, .columns = 10}, .dim = 10}};
  const BagList lists[] = {empty.list(0, output.view())};
  backend().pool(shards, lists);
  CHECK_SAME(output.get(), Values(30));
}

// A piece on the host and the device. `keep` of every three rows have a place in it, in reverse order.
struct TestPiece {
  TestPiece(Draws& draws, int64_t rows, int64_t width, int keep)
      : positions(places(rows, keep)),
        values(draws.reals((rows - std::count(positions.begin(), positions.end(), kNone)) * width)),
        device_positions(keep == 3 ? std::vector<uint32_t>() : positions),
        device_values(floats(values)) {}

  static std::vector<uint32_t> places(int64_t rows, int keep) {
    std::vector<uint32_t> result(rows, kNone);
    uint32_t next = 0;
    for (int64_t row = rows - 1; row >= 0; --row) {
      if (row % 3 < keep) result[row] = keep == 3 ? row : next++;
    }
    return result;
  }

  std::vector<uint32_t> positions;
  Values values;
  Array<uint32_t> device_positions;
  Array<float> device_values;
};

TEST_CASE("assemble joins pieces into wholes, and distribute copies wholes into pieces") {
  Draws draws(3);
  std::deque<TestMatrix> wholes;
  std::deque<TestPiece> own_pieces;
  std::vector<Assembly> assemblies;
  std::vector<Piece> pieces;
  for (const int64_t width : kWidths) {
    for (const std::vector<int>& keeps : {std::vector<int>{}, {3}, {1, 2}, {2, 0, 3}}) {
      const int64_t rows = width == 3 && keeps.size() == 1 ? 0 : 14;
      assemblies.push_back({wholes.emplace_back(rows, width, kPlacements[keeps.size() % 2]).view(),
                            static_cast<uint32_t>(pieces.size()), static_cast<uint32_t>(keeps.size())});
      for (const int keep : keeps) {
        const TestPiece& piece = own_pieces.emplace_back(draws, rows, width, keep);
        pieces.push_back({piece.device_values.data(), piece.device_positions.data()});
      }
    }
  }
  backend().assemble(assemblies, pieces);
  backend().distribute(assemblies, pieces);

  for (size_t index = 0; index < assemblies.size(); ++index) {
    CAPTURE(index);
    const auto& [whole, first_piece, count] = assemblies[index];
    const Values actual = wholes[index].get();
    Values sums(actual.size());
    for (uint32_t p = first_piece; p < first_piece + count; ++p) {
      const TestPiece& piece = own_pieces[p];
      Values copies(piece.values.size());
      for (int64_t i = 0; i < std::ssize(sums); ++i) {
        const uint32_t position = piece.positions[i / whole.columns];
        if (position == kNone) continue;
        sums[i] += piece.values[position * whole.columns + i % whole.columns];
        copies[position * whole.columns + i % whole.columns] = actual[i];
      }
      CHECK_SAME(doubles(piece.device_values.get()), copies);
    }
    CHECK_CLOSE(actual, sums, 3e-7);
  }
}

}  // namespace
}  // namespace embtrain::test
