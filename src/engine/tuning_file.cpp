#include "engine/tuning_file.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <charconv>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/json_fields.h"

namespace moat {
namespace {

namespace fs = std::filesystem;

constexpr int32_t kFormat = 1;

// Of "3584x384". Empty if it is anything else.
std::vector<int32_t> parse_sizes(std::string_view text) {
  std::vector<int32_t> sizes;
  for (const char* next = text.data();; ++next) {
    const auto [end, error] = std::from_chars(next, text.data() + text.size(), sizes.emplace_back());
    if (error != std::errc{} || sizes.back() < 0) return {};
    if (end == text.data() + text.size()) return sizes;
    if (*end != 'x') return {};
    next = end;
  }
}

KernelTable parse_ops(const JsonFields& ops) {
  KernelTable table;
  for (const std::string& op : ops.keys()) {
    const JsonFields shapes = ops.object(op);
    for (const std::string& shape : shapes.keys()) {
      const std::vector<int32_t> widths = parse_sizes(shape);
      if (widths.empty()) shapes.refuse(shape, "named by its widths, as in 3584x384");
      const JsonFields kernels = shapes.object(shape);
      for (const std::string& count : kernels.keys()) {
        const std::vector<int32_t> rows = parse_sizes(count);
        if (rows.size() != 1) kernels.refuse(count, "named by a count of rows");
        table.set({op, widths, rows[0]}, kernels.text(count));
      }
    }
  }
  return table;
}

fs::path path_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

KernelTable parse_tuning(std::string_view text, const std::string& file_name, const std::string& gpu) try {
  const JsonFields root = JsonFields::parse(text, file_name);
  if (root.count("moat_tuning_format") != kFormat) {
    root.refuse("moat_tuning_format", fmt::format("{} for this version of moat", kFormat));
  }
  if (root.text("gpu") != gpu) root.refuse("gpu", fmt::format("\"{}\", which is the GPU in use", gpu));
  return parse_ops(root.object("ops"));
} catch (const InputError& error) {
  throw InputError("{}. Without that file the built-in choices serve, and `moat tune` writes a new one", error.what());
}

void write_tuning_file(const fs::path& file, const KernelTable& table, const std::string& gpu) {
  using Json = nlohmann::ordered_json;
  Json root = {{"moat_tuning_format", kFormat}, {"gpu", gpu}, {"ops", Json::object()}};
  for (const auto& [shape, kernel] : table.entries()) {
    root["ops"][shape.op][fmt::format("{}", fmt::join(shape.widths, "x"))][std::to_string(shape.rows)] = kernel;
  }
  std::error_code error;
  fs::create_directories(file.parent_path(), error);  // a failure shows below
  const fs::path part = fmt::format("{}.{}.part", file.string(), getpid());
  std::ofstream stream(part);
  stream << root.dump(2) << '\n';
  stream.close();
  error = std::error_code(stream.good() ? 0 : errno, std::generic_category());
  if (stream.good()) fs::rename(part, file, error);
  if (stream.good() && !error) return;
  const std::string cause = error.message();
  fs::remove(part, error);
  throw InputError("cannot write {}: {}; choose another place with --tuning-file", file.string(), cause);
}

fs::path usual_tuning_file(const std::string& gpu) {
  fs::path caches = path_variable("XDG_CACHE_HOME");
  if (caches.empty() && path_variable("HOME").empty()) return {};
  if (caches.empty()) caches = path_variable("HOME") / ".cache";
  std::string name = gpu;
  for (char& letter : name) letter = std::isalnum(static_cast<unsigned char>(letter)) != 0 ? letter : '-';
  return caches / "moat" / "tuning" / (name + ".json");
}

}  // namespace moat
