#pragma once

#include <filesystem>
#include <iosfwd>

#include "hub/listing.h"

namespace moat::hub {

// Checks that a model's folder is whole, and compares each file that moat reads with its checksum: that in `listing`
// if there is one, and otherwise any that huggingface_hub or moat recorded. Prints a line for each file, and returns
// whether all is well.
bool verify_folder(const std::filesystem::path& folder, const Listing* listing, bool draws_bar, std::ostream& out);

}  // namespace moat::hub
