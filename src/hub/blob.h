#pragma once

#include "hub/cache.h"
#include "hub/client.h"
#include "hub/progress.h"

namespace moat::hub {

struct BlobSource {
  const Client& client;
  const std::string& commit;
  const std::string& path;
  const File& file;
};

// How much of the file is in the cache already, whole or in part.
int64_t held_bytes(const Cache& cache, const File& file);

// Puts the file among the cache's blobs, going on from any part that is there, or waits for the process that does. A
// blob gets its name only once its checksum is right. `progress` has counted `counted_bytes` of it.
void fetch_blob(const BlobSource& source, const Cache& cache, int64_t counted_bytes, Progress& progress,
                const std::stop_token& stop);

}  // namespace moat::hub
