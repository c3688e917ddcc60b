#include "tests/nccl/cards.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/emulator/emulator.h"

namespace shoal::stand_in {
namespace {

bool GaveUp(const Operation& operation) {
  return operation.communicator->aborted || operation.communicator->error != ncclSuccess;
}

void Fail(const Operation& operation, const std::string& why) {
  operation.communicator->error = Refuse(ncclInvalidUsage, why);
}

void Start(Operation& operation) {
  Direction::Side& own = operation.own();
  if (operation.started) return;
  own.counts[operation.number % 2] = operation.count;
  own.types[operation.number % 2] = operation.type;
  own.running = operation.number;
  operation.started = true;
}

void Match(Operation& operation) {
  const Direction::Side& other = operation.other();
  if (operation.matched || other.running < operation.number) return;
  operation.matched = true;
  if (other.counts[operation.number % 2] != operation.count ||
      other.types[operation.number % 2] != operation.type) {
    Fail(operation, "a send and its receive differ in count or type");
  }
}

// Both sides count bytes alike, so the window is either full for the receiver or empty.
void Move(Operation& operation) {
  Direction& direction = operation.direction();
  const size_t piece = std::min(operation.bytes - operation.moved, sizeof(direction.window));
  const bool empty = direction.sender.moved == direction.receiver.moved;
  if (operation.sends == empty && piece > 0) {
    if (ShoalEmulatorCardOf(operation.data, operation.bytes) < 0) {
      return Fail(operation, "a buffer was freed before its transfer ran");
    }
    std::byte* at = operation.data + operation.moved;
    std::memcpy(operation.sends ? direction.window : at, operation.sends ? at : direction.window,
                piece);
    operation.moved += piece;
    operation.own().moved += piece;
  }
  operation.finished =
      operation.moved == operation.bytes && (!operation.sends || (empty && piece == 0));
  if (operation.finished && !operation.sends && Setting("FLIP_BITS", 0) != 0) {
    operation.data[operation.bytes / 2] ^= std::byte{4};
  }
}

void Show(Card& card, uint64_t label) {
  card.shown_label = label;
  for (const auto& communicator : card.communicators) {
    communicator->shared->ranks[communicator->rank].label = label;
  }
}

// Mitchell and Merritt's algorithm. A card that blocks takes a new, higher label; labels flow from
// the awaited to the waiting; and a card that gets its own label back is in a cycle.
void LookForDeadlock(Card& card, Operation& operation) {
  // Read first: a label means something only if the peer had not matched when it showed it.
  const uint64_t theirs = operation.communicator->peer().label;
  Match(operation);
  if (operation.matched) return;
  if (card.blocked != &operation) {
    constexpr int kIdentityBits = 28;
    const uint64_t identity = uint64_t{64} * getpid() + operation.communicator->card;
    const uint64_t height = (std::max(card.shown_label, theirs) >> kIdentityBits) + 1;
    card.blocked = &operation;
    card.own_label = height << kIdentityBits | identity;
    Show(card, card.own_label);
  } else if (theirs == card.own_label) {
    Fail(operation, "deadlock: this card waits for a kernel that waits for this card");
  } else if (theirs > card.shown_label) {
    Show(card, theirs);
  }
}

void Advance(Card& card, Kernel& kernel) {
  // A group's operations on one connection still go in order.
  std::vector<Operation*> active;
  for (Operation& operation : kernel.operations) {
    const auto same_way = [&](const Operation* other) { return &other->own() == &operation.own(); };
    if (operation.finished || GaveUp(operation) || std::ranges::any_of(active, same_way)) continue;
    Start(operation);
    active.push_back(&operation);
  }
  for (Operation* operation : active) {
    Match(*operation);
    if (operation->matched && !GaveUp(*operation)) Move(*operation);
  }
  if (!active.empty() && std::ranges::none_of(active, &Operation::matched)) {
    LookForDeadlock(card, *active.front());
  }
}

}  // namespace

Process& TheProcess() {
  static auto* const kProcess = new Process();
  return *kProcess;
}

int64_t Setting(const char* name, int64_t otherwise) {
  const char* text = std::getenv((std::string("SHOAL_NCCL_STAND_IN_") + name).c_str());
  return text != nullptr ? std::strtoll(text, nullptr, 10) : otherwise;
}

ncclResult_t Refuse(ncclResult_t result, const std::string& why) {
  std::fprintf(stderr, "the NCCL stand-in refuses: %s\n", why.c_str());
  TheProcess().last_error = why;
  return result;
}

int RunKernel(void* kernel) {
  const std::lock_guard lock(TheProcess().mutex);
  Kernel& running = *static_cast<Kernel*>(kernel);
  Card& card = TheProcess().cards[running.card];
  const bool at_front = card.kernels.front().get() == &running;
  if (at_front) Advance(card, running);
  const auto over = [](const Operation& each) { return each.finished || GaveUp(each); };
  if (!std::ranges::all_of(running.operations, over)) return 0;
  if (at_front) card.blocked = nullptr;
  std::erase_if(card.kernels, [&](const auto& each) { return each.get() == kernel; });
  return 1;
}

}  // namespace shoal::stand_in
