#include "lib/engine/lookup_trial.h"

namespace embtrain {
namespace {

// The tiles can lose more than they can win, so they need the clearer lead.
constexpr int kWinningLead = 6, kLosingLead = -3;

}  // namespace

// Each way goes first in every other pair, so that a drift, or work on every other step, favours neither.
bool LookupTrial::in_tiles() const {
  return chosen_ ? *chosen_ == TileLookup::all : steps_ % 4 == 1 || steps_ % 4 == 2;
}

// The first pair only warms up.
void LookupTrial::end_step(double seconds) {
  if (chosen_) return;
  if (steps_ % 2 == 1 && steps_ > 1)
    lead_ += (in_tiles() ? seconds < last_seconds_ : last_seconds_ < seconds) ? 1 : -1;
  last_seconds_ = seconds;
  ++steps_;
  if (lead_ == kWinningLead) chosen_ = TileLookup::all;
  if (lead_ == kLosingLead) chosen_ = TileLookup::none;
}

}  // namespace embtrain
