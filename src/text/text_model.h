#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "text/chat_format.h"
#include "text/tokenizer.h"

namespace moat {

// What a model folder offers for text. A part that it lacks is null, with a reason that names the remedy and no path.
struct TextModel {
  std::shared_ptr<const Tokenizer> tokenizer;
  std::shared_ptr<const ChatFormat> chat_format;
  std::string why_no_tokenizer;
  std::string why_no_chat_format;
};

// A folder with no tokenizer files is not an error, since prompts can be token ids. Broken files throw an InputError.
TextModel load_text_model(const std::filesystem::path& folder);

}  // namespace moat
