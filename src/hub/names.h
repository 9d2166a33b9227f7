#pragma once

#include <string_view>

// Each of these ends up in a path, so none is used before it has been checked.
namespace moat::hub {

// As in "owner/name".
bool is_model_name(std::string_view text);
// Relative, and never leading out of the folder that it starts in.
bool is_inner_path(std::string_view text);
bool is_sha1(std::string_view text);
bool is_sha256(std::string_view text);

}  // namespace moat::hub
