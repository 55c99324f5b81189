#include "lib/comm/failure_vote.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "lib/base/stopwatch.h"

namespace embtrain {

bool another_rank_stopped(MPI_Comm notices) {
  int found = 0;
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, notices, &found, MPI_STATUS_IGNORE);
  return found != 0;
}

VoteResult vote_on_failure(MPI_Comm notices, StopCause cause, double seconds) {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(notices, &rank);
  MPI_Comm_size(notices, &size);

  // The cause travels as the tag of an empty message, so no buffer has to outlive a send.
  std::vector<MPI_Request> sends(size, MPI_REQUEST_NULL);
  for (int peer = 0; peer < size; ++peer) {
    MPI_Isend(nullptr, 0, MPI_BYTE, peer, static_cast<int>(cause), notices, &sends[peer]);
  }
  std::vector<int> causes(size, -1);
  const Stopwatch watch;
  for (int heard = 0, sent = 0; (heard < size || sent == 0) && watch.seconds() < seconds;) {
    MPI_Testall(size, sends.data(), &sent, MPI_STATUSES_IGNORE);
    MPI_Status status;
    int found = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, notices, &found, &status);
    if (found == 0) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      continue;
    }
    MPI_Recv(nullptr, 0, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, notices, MPI_STATUS_IGNORE);
    causes[status.MPI_SOURCE] = status.MPI_TAG;
    ++heard;
  }

  const int own = static_cast<int>(cause);
  VoteResult result{.reports = cause != StopCause::told,
                    .cause = static_cast<StopCause>(std::max(own, std::ranges::max(causes)))};
  for (int peer = 0; peer < size; ++peer) {
    if (causes[peer] < 0) result.silent_ranks.push_back(peer);
    if (causes[peer] > own || (causes[peer] == own && peer < rank)) result.reports = false;
  }
  return result;
}

}  // namespace embtrain
