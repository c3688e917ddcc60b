#ifndef SHOAL_TESTS_NCCL_CARDS_H_
#define SHOAL_TESTS_NCCL_CARDS_H_

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "tests/nccl/rendezvous.h"

// The device's side of the stand-in. A card runs NCCL's kernels one at a time, in the order of
// their launches, whatever their streams and communicators. Real cards may do no better.
namespace shoal::stand_in {

struct Kernel;

struct Communicator {
  int card = 0;
  int rank = 0;
  std::shared_ptr<Rendezvous> shared;
  bool initializing = true;
  bool aborted = false;
  ncclResult_t error = ncclSuccess;
  int polls_to_go = 0;                 // Before the call in progress can end.
  std::shared_ptr<Kernel> unlaunched;  // That call's.
  std::thread::id caller;              // Of the last call.
  uint64_t sends = 0;
  uint64_t receives = 0;

  Rank& peer() const { return shared->ranks[1 - rank]; }
};

struct Operation {
  std::shared_ptr<Communicator> communicator;
  bool sends;
  std::byte* data;
  size_t count;
  ncclDataType_t type;
  size_t bytes;
  uint64_t number;

  bool started = false;
  bool matched = false;
  bool finished = false;
  size_t moved = 0;

  Direction& direction() const {
    return communicator->shared->from[sends ? communicator->rank : 1 - communicator->rank];
  }
  Direction::Side& own() const { return sends ? direction().sender : direction().receiver; }
  Direction::Side& other() const { return sends ? direction().receiver : direction().sender; }
};

// One group's operations, which progress together.
struct Kernel {
  int card = 0;
  cudaStream_t stream = nullptr;
  std::vector<Operation> operations;
};

struct Card {
  std::vector<std::shared_ptr<Communicator>> communicators;
  std::deque<std::shared_ptr<Kernel>> kernels;
  const Operation* blocked = nullptr;
  uint64_t own_label = 0;
  uint64_t shown_label = 0;
};

// The emulator calls RunKernel under its own lock, so make no CUDA call under this one.
struct Process {
  std::mutex mutex;
  std::map<int, Card> cards;
  std::string last_error;
};

Process& TheProcess();
// SHOAL_NCCL_STAND_IN_<name>, as a number.
int64_t Setting(const char* name, int64_t otherwise);

// Logs a broken rule, and returns `result`. Needs the lock.
ncclResult_t Refuse(ncclResult_t result, const std::string& why);

// For ShoalEmulatorEnqueue, with a launched Kernel.
int RunKernel(void* kernel);

}  // namespace shoal::stand_in

#endif  // SHOAL_TESTS_NCCL_CARDS_H_
