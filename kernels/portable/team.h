#ifndef SHOAL_KERNELS_PORTABLE_TEAM_H_
#define SHOAL_KERNELS_PORTABLE_TEAM_H_

#include "common/inline.h"

// A portable operation is a struct of its operands, with an Extent() and a Run(team, row, part).
// Rows and parts are independent. A team is one CPU thread, or a block of a card's:
//   team.ForEach(count, f)  calls f(i) for each i. The same member gets the same i in every call.
//   team.Dot(count, f)      gives every member the striped sum of the products of f(i)'s Factors.
//   team.Sync()             waits for the other members.
#ifdef __CUDACC__
#define SHOAL_BY_TEAM __device__ __forceinline__
#else
#define SHOAL_BY_TEAM SHOAL_INLINE
#endif

namespace shoal {

struct OpExtent {
  int rows;
  int parts;
  int values;  // In a part.
};

struct Factors {
  float a;
  float b;
};

}  // namespace shoal

#endif  // SHOAL_KERNELS_PORTABLE_TEAM_H_
