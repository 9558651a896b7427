//===- Ranks.cpp - The processes of a data-parallel run -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Ranks.h"

#include "sparse-opt/Runtime/Error.h"

#include <algorithm>
#include <cstdlib>

#ifdef SPARSE_OPT_HAS_MPI
#include <mpi.h>
#endif

using namespace sparse_opt;

/// Starting MPI takes time and a daemon, which a lone process does without.
static bool hasOtherRanks() {
  return std::ranges::any_of(
      std::initializer_list<const char *>{"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"},
      [](const char *name) {
        const char *size = std::getenv(name);
        return size && std::string_view(size) != "1";
      });
}

std::span<const int64_t>
Ranks::getShare(std::span<const int64_t> samples) const {
  size_t begin = samples.size() * index / count;
  return samples.subspan(begin, samples.size() * (index + 1) / count - begin);
}

#ifdef SPARSE_OPT_HAS_MPI

// MPI's default error handler ends the whole run, so no result needs a check.

Ranks::Ranks(bool mayJoin) {
  if (!mayJoin || !hasOtherRanks())
    return;
  int provided;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &index);
  MPI_Comm_size(MPI_COMM_WORLD, &count);
}

void Ranks::sum(std::span<float> values) const {
  // MPI counts in `int`.
  constexpr size_t kMaxMessage = 1 << 28;
  for (size_t first = 0; count > 1 && first < values.size();
       first += kMaxMessage)
    MPI_Allreduce(MPI_IN_PLACE, &values[first],
                  int(std::min(kMaxMessage, values.size() - first)), MPI_FLOAT,
                  MPI_SUM, MPI_COMM_WORLD);
}

bool Ranks::agree(int64_t value) const {
  int64_t bounds[] = {value, ~value};
  if (count > 1)
    MPI_Allreduce(MPI_IN_PLACE, bounds, 2, MPI_INT64_T, MPI_MAX,
                  MPI_COMM_WORLD);
  return bounds[0] == ~bounds[1];
}

void Ranks::leave() const {
  if (count > 1)
    MPI_Finalize();
}

#else

Ranks::Ranks(bool mayJoin) {
  if (mayJoin && hasOtherRanks())
    throw Error("this build has no MPI; install Open MPI and build again");
}

void Ranks::sum(std::span<float>) const {}
bool Ranks::agree(int64_t) const { return true; }
void Ranks::leave() const {}

#endif // SPARSE_OPT_HAS_MPI
