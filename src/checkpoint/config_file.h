#pragma once

#include "base/types.h"
#include "checkpoint/json_fields.h"

namespace moat {

struct KimiConfig;

JsonFields read_config_file(const std::filesystem::path& folder);

bool is_kimi_architecture(const std::string& name);
// What read_kimi_config gives, without the end tokens, which may be in another file.
KimiConfig parse_kimi_config(const JsonFields& root);

// The first of its `architectures`, or its `model_type` if it lists none.
std::string architecture_of(const JsonFields& config);

// Each refuses a field that is present with another value.
void expect_absent(const JsonFields& fields, const std::string& key);
void expect_count(const JsonFields& fields, const std::string& key, int32_t value);
void expect_flag(const JsonFields& fields, const std::string& key, bool value);
void expect_text(const JsonFields& fields, const std::string& key, const std::string& value);

float positive_number(const JsonFields& fields, const std::string& key, std::optional<float> fallback = {});

int32_t read_layer_count(const JsonFields& fields);

// Those that any of `sources` or FOLDER/generation_config.json names.
std::vector<TokenId> read_eos_tokens(const std::filesystem::path& folder, std::vector<JsonFields> sources,
                                     int32_t vocab_size);

}  // namespace moat
