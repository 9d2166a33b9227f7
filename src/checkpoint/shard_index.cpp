#include "checkpoint/shard_index.h"

#include <set>

#include "base/error.h"
#include "checkpoint/json_fields.h"

namespace moat {

std::vector<std::string> read_shard_names(const std::filesystem::path& index) {
  const JsonFields weight_map = JsonFields::read(index).object("weight_map");
  std::set<std::string> names;
  for (const std::string& tensor : weight_map.keys()) names.insert(weight_map.text(tensor));
  for (const std::string& name : names) {
    const bool is_file_name =
        !name.empty() && name != "." && name != ".." && name.find_first_of(std::string{'/', '\0'}) == std::string::npos;
    require(is_file_name, "{} names the shard {}, which is outside its folder", index.string(), name.c_str());
  }
  return {names.begin(), names.end()};
}

}  // namespace moat
