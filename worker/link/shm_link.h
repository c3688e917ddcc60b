#ifndef SHOAL_WORKER_LINK_SHM_LINK_H_
#define SHOAL_WORKER_LINK_SHM_LINK_H_

#include <cstddef>
#include <memory>

#include "worker/link/doorbell.h"
#include "worker/link/link.h"
#include "worker/link/shared_segment.h"

namespace shoal {

// The size of a segment for two rings of `ring_bytes`. Larger frames stream through.
size_t ShmLinkBytes(size_t ring_bytes);

// A link over two rings in `rings`; the ends differ in `dialled`. Memory cannot tell that a peer
// has died, so the link fails when `lifeline` does.
std::unique_ptr<Link> MakeShmLink(SharedSegment rings, bool dialled, Doorbell peer_bell,
                                  std::unique_ptr<Link> lifeline);

}  // namespace shoal

#endif  // SHOAL_WORKER_LINK_SHM_LINK_H_
