#pragma once

#include <filesystem>
#include <string>

#include "ops/kernel_table.h"

// A KernelTable as JSON. It holds for one `gpu`, which is the name of the card and of anything else that changes its
// kernels. Each function throws an InputError that names the file and the cause.
namespace moat {

KernelTable parse_tuning(std::string_view text, const std::string& file_name, const std::string& gpu);

// Makes the folder if need be. A reader finds the whole of the old file or of the new one.
void write_tuning_file(const std::filesystem::path& file, const KernelTable& table, const std::string& gpu);

// Under the user's caches. Empty if the environment names no such folder.
std::filesystem::path usual_tuning_file(const std::string& gpu);

}  // namespace moat
