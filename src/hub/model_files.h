#pragma once

#include <array>

// All that moat reads in a model's folder, besides the shards that the index names.
namespace moat::hub {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr std::array kSmallFiles = {kConfigFile,      "generation_config.json",
                                           "tokenizer.json", "tokenizer_config.json",
                                           "tiktoken.model", "chat_template.jinja"};

}  // namespace moat::hub
