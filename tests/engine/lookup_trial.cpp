#include "lib/engine/lookup_trial.h"

#include <doctest/doctest.h>

#include <string>

namespace embtrain {
namespace {

// T for each step that looks up in tiles. seconds(step, in_tiles) is what it takes.
std::string ways(std::optional<TileLookup> asked, int steps, const auto& seconds) {
  LookupTrial trial(asked);
  std::string taken;
  for (int step = 0; step < steps; ++step) {
    taken += trial.in_tiles() ? 'T' : '.';
    trial.end_step(seconds(step, trial.in_tiles()));
  }
  return taken;
}

double tiles_win(int, bool in_tiles) { return in_tiles ? 1 : 2; }
double tiles_lose(int, bool in_tiles) { return in_tiles ? 2 : 1; }

TEST_CASE("the steps take turns until one way leads, and then keep it") {
  CHECK(ways({}, 20, tiles_win) == ".TT..TT..TT..TTTTTTT");
  CHECK(ways({}, 20, tiles_lose) == ".TT..TT.............");
  const auto turning = [](int step, bool in_tiles) {
    return (step < 8 ? tiles_lose : tiles_win)(step, in_tiles);
  };
  CHECK(ways({}, 40, turning).rfind('T') == 6);
}

TEST_CASE("a way that the config asks for is taken from the first step, however slow") {
  CHECK(ways(TileLookup::all, 10, tiles_lose) == "TTTTTTTTTT");
  CHECK(ways(TileLookup::none, 10, tiles_win) == "..........");
}

TEST_CASE("one stalled step does not decide") {
  for (int stalled = 0; stalled < 14; ++stalled) {
    CAPTURE(stalled);
    const auto with_stall = [&](auto usual) {
      return [=](int step, bool in_tiles) { return step == stalled ? 1000 : usual(step, in_tiles); };
    };
    CHECK(ways({}, 30, with_stall(tiles_win)).ends_with("TTTTTTTT"));
    CHECK(ways({}, 30, with_stall(tiles_lose)).ends_with("........"));
  }
}

TEST_CASE("steps that speed up, or that alternate in length, favour neither way") {
  CHECK(ways({}, 100, [](int step, bool) { return 1.0 / (step + 1); }).ends_with(".TT..TT."));
  CHECK(ways({}, 100, [](int step, bool) { return 1.0 + step % 2; }).ends_with(".TT..TT."));
}

}  // namespace
}  // namespace embtrain
