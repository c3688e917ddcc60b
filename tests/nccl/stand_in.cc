// A libnccl.so.2 for emulated cards: sends and receives between two ranks, in any processes of one
// host. Wherever NCCL may go either way, it goes the way that finds bugs:
//
// - It buffers nothing, and a call's kernel reaches its stream only after some polling.
// - What NCCL would hang on or let pass, it fails on, and says so on stderr.
// - It has the limits of the version that it reports.
//
// Settings, each after SHOAL_NCCL_STAND_IN_: VERSION, the one to report; FLIP_BITS, 1 to damage
// all that is received.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <utility>

#include "tests/emulator/emulator.h"
#include "tests/nccl/cards.h"

struct ncclComm {  // NOLINT(readability-identifier-naming): nccl.h names it.
  std::shared_ptr<shoal::stand_in::Communicator> state;
};

namespace shoal::stand_in {
namespace {

constexpr int kPollsPerCall = 2;
constexpr std::chrono::seconds kLongestAbort(3);

struct Group {
  int depth = 0;
  std::shared_ptr<Kernel> kernel;
};
thread_local Group group;

int Version() { return static_cast<int>(Setting("VERSION", NCCL_VERSION_CODE)); }

size_t SizeOf(ncclDataType_t type) {
  if (type == ncclInt8 || type == ncclUint8) return 1;
  return type == ncclInt32 || type == ncclUint32 || type == ncclFloat32 ? 4 : 0;
}

// Shoal's own promises about a communicator are checked along with NCCL's rules.
const char* FlawOf(int ranks, int rank, const ncclConfig_t* config) {
  const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
  const char* ras = std::getenv("NCCL_RAS_ENABLE");
  if (ranks != 2 || rank < 0 || rank > 1) return "it has only communicators of two ranks";
  if (config == nullptr || config->magic != initial.magic) return "an uninitialized config";
  if (config->blocking != 0) return "a blocking communicator, which cannot be aborted safely";
  if (config->maxCTAs < 1 || config->minCTAs > config->maxCTAs) return "no cap on maxCTAs";
  if (ras == nullptr || std::strcmp(ras, "0") != 0) return "the RAS listener is on";
  if (std::getenv("NCCL_COMM_ID") != nullptr) return "NCCL_COMM_ID gives all links one id";
  return nullptr;
}

bool InProgress(const Communicator& communicator) {
  return communicator.initializing || communicator.unlaunched != nullptr;
}

// Before 2.27, NCCL has room for one call in progress in each thread.
ncclResult_t ClaimThread(Communicator& communicator) {
  communicator.caller = std::this_thread::get_id();
  if (Version() >= NCCL_VERSION(2, 27, 0)) return ncclSuccess;
  for (const auto& [ordinal, card] : TheProcess().cards) {
    for (const std::shared_ptr<Communicator>& other : card.communicators) {
      if (other->caller == communicator.caller && InProgress(*other)) {
        return Refuse(ncclInvalidUsage, "this thread has another communicator's call in progress");
      }
    }
  }
  return ncclSuccess;
}

void FinishInitializing(Communicator& communicator) {
  const Rank& peer = communicator.peer();
  if (!peer.joined) return;
  const Rank& own = communicator.shared->ranks[communicator.rank];
  communicator.initializing = false;
  if (peer.version != own.version) {
    communicator.error = Refuse(ncclInvalidUsage, "the ranks' versions differ");
  } else if (std::strcmp(peer.place, own.place) == 0) {
    communicator.error = Refuse(ncclInvalidUsage, "both ranks are on one card");
  }
}

// The kernel of the call in progress, if its time has come and its connections are made.
std::shared_ptr<Kernel> TakeLaunch(Communicator& communicator) {
  if (!InProgress(communicator) || --communicator.polls_to_go > 0) return nullptr;
  if (communicator.initializing) {
    FinishInitializing(communicator);
    return nullptr;
  }
  std::shared_ptr<Kernel> kernel = communicator.unlaunched;
  for (const Operation& operation : kernel->operations) {
    if (!operation.other().called && !operation.communicator->aborted) return nullptr;
  }
  for (const Operation& operation : kernel->operations) operation.communicator->unlaunched.reset();
  TheProcess().cards[kernel->card].kernels.push_back(kernel);
  return kernel;
}

ncclResult_t EndGroup() {
  if (group.depth > 0 || group.kernel == nullptr) return ncclSuccess;
  const std::shared_ptr<Kernel> kernel = std::exchange(group.kernel, nullptr);
  for (const Operation& operation : kernel->operations) {
    operation.own().called = true;
    operation.communicator->unlaunched = kernel;
    operation.communicator->polls_to_go = kPollsPerCall;
  }
  return ncclInProgress;
}

ncclResult_t Add(bool sends, const void* data, size_t count, ncclDataType_t type, int peer,
                 ncclComm_t handle, cudaStream_t stream) {
  const std::lock_guard lock(TheProcess().mutex);
  if (handle == nullptr) return Refuse(ncclInvalidArgument, "no communicator");
  Communicator& communicator = *handle->state;
  const size_t bytes = count * SizeOf(type);
  if (communicator.error != ncclSuccess) return communicator.error;
  if (InProgress(communicator)) {
    return Refuse(ncclInvalidArgument, "a call while the last is still in progress");
  }
  if (ClaimThread(communicator) != ncclSuccess) return ncclInvalidUsage;
  if (peer != 1 - communicator.rank) return Refuse(ncclInvalidArgument, "no such peer");
  if (bytes == 0 || ShoalEmulatorCardOf(data, bytes) != communicator.card) {
    return Refuse(ncclInvalidArgument, "a buffer that is not in the communicator's card");
  }
  if (group.kernel == nullptr) {
    group.kernel = std::make_shared<Kernel>(Kernel{communicator.card, stream});
  } else if (group.kernel->stream != stream) {
    return Refuse(ncclInvalidUsage, "it has only groups on one stream");
  }
  group.kernel->operations.push_back(
      {handle->state, sends, static_cast<std::byte*>(const_cast<void*>(data)), count, type, bytes,
       sends ? ++communicator.sends : ++communicator.receives});
  return EndGroup();
}

// Freeing a communicator's memory waits for every kernel on its card.
ncclResult_t AwaitKernels(int card) {
  const auto deadline = std::chrono::steady_clock::now() + kLongestAbort;
  while (true) {
    std::vector<cudaStream_t> streams;
    {
      const std::lock_guard lock(TheProcess().mutex);
      for (const auto& kernel : TheProcess().cards[card].kernels) streams.push_back(kernel->stream);
      if (streams.empty()) return ncclSuccess;
      if (std::chrono::steady_clock::now() > deadline) {
        return Refuse(ncclInvalidUsage,
                      "deadlock: an abort waits for another communicator's kernel");
      }
    }
    for (cudaStream_t stream : streams) {
      const cudaError_t state = cudaStreamQuery(stream);
      if (state != cudaSuccess && state != cudaErrorNotReady) return ncclUnhandledCudaError;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

}  // namespace
}  // namespace shoal::stand_in

namespace stand_in = shoal::stand_in;
using stand_in::Refuse;
using stand_in::TheProcess;

// NOLINTBEGIN(readability-identifier-naming): the parameters are named as in nccl.h.

ncclResult_t ncclGetVersion(int* version) {
  *version = stand_in::Version();
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  return stand_in::CreateRendezvous(*uniqueId) ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config) {
  int card = 0;
  char bus[32];
  if (cudaGetDevice(&card) != cudaSuccess ||
      cudaDeviceGetPCIBusId(bus, sizeof(bus), card) != cudaSuccess) {
    return ncclUnhandledCudaError;
  }
  const std::lock_guard lock(TheProcess().mutex);
  if (const char* flaw = stand_in::FlawOf(nranks, rank, config)) {
    return Refuse(ncclInvalidArgument, flaw);
  }
  auto state = std::make_shared<stand_in::Communicator>(
      stand_in::Communicator{card, rank, stand_in::OpenRendezvous(commId, /*owns=*/rank == 0)});
  if (state->shared == nullptr) return ncclRemoteError;
  if (stand_in::ClaimThread(*state) != ncclSuccess) return ncclInvalidUsage;
  stand_in::Rank& own = state->shared->ranks[rank];
  if (own.joined) return Refuse(ncclInvalidUsage, "an id was used twice");
  const char* host = std::getenv("NCCL_HOSTID");
  std::snprintf(own.place, sizeof(own.place), "%s %s", bus, host != nullptr ? host : "");
  own.version = stand_in::Version();
  own.joined = true;
  state->polls_to_go = stand_in::kPollsPerCall;
  TheProcess().cards[card].communicators.push_back(state);
  *comm = new ncclComm{std::move(state)};
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  std::shared_ptr<stand_in::Kernel> kernel;
  {
    const std::lock_guard lock(TheProcess().mutex);
    stand_in::Communicator& state = *comm->state;
    kernel = stand_in::TakeLaunch(state);
    const bool waits = state.error == ncclSuccess && stand_in::InProgress(state);
    *asyncError = waits ? ncclInProgress : state.error;
  }
  if (kernel != nullptr &&
      ShoalEmulatorEnqueue(kernel->stream, stand_in::RunKernel, kernel.get()) != cudaSuccess) {
    *asyncError = ncclUnhandledCudaError;
  }
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  const std::unique_ptr<ncclComm> owned(comm);
  {
    const std::lock_guard lock(TheProcess().mutex);
    if (stand_in::Version() < NCCL_VERSION(2, 19, 0) && stand_in::InProgress(*comm->state) &&
        comm->state->caller != std::this_thread::get_id()) {
      Refuse(ncclInvalidUsage, "an abort of another thread's call");
    }
    comm->state->aborted = true;
    comm->state->unlaunched.reset();
    std::erase(TheProcess().cards[comm->state->card].communicators, comm->state);
  }
  return stand_in::AwaitKernels(comm->state->card);
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return stand_in::Add(/*sends=*/true, sendbuff, count, datatype, peer, comm, stream);
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return stand_in::Add(/*sends=*/false, recvbuff, count, datatype, peer, comm, stream);
}

// NOLINTEND(readability-identifier-naming)

ncclResult_t ncclGroupStart() {
  ++stand_in::group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const std::lock_guard lock(TheProcess().mutex);
  if (stand_in::group.depth == 0) return Refuse(ncclInvalidUsage, "a group that never began");
  --stand_in::group.depth;
  return stand_in::EndGroup();
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclSuccess ? "no error" : "an error of the stand-in";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  thread_local std::string copy;
  const std::lock_guard lock(TheProcess().mutex);
  copy = TheProcess().last_error;
  return copy.c_str();
}
