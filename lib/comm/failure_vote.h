#pragma once

#include <mpi.h>

#include <vector>

namespace embtrain {

// Why a rank stops. The highest cause is reported, by the lowest rank that has it.
enum class StopCause : int { told, timed_out, own_error };

struct VoteResult {
  bool reports = false;
  StopCause cause = StopCause::told;  // the highest of those that were heard
  std::vector<int> silent_ranks;
};

// `notices` is a communicator used for nothing else.
bool another_rank_stopped(MPI_Comm notices);
// Sends every rank this one's cause, and gives them `seconds` to send theirs.
VoteResult vote_on_failure(MPI_Comm notices, StopCause cause, double seconds);

}  // namespace embtrain
