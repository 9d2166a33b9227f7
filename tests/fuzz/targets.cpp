#include "fuzz/targets.h"

#include <cstdint>
#include <cstdlib>

#include "base/error.h"

namespace moat::fuzz {
namespace {

const Target& chosen_target() {
  const char* name = std::getenv("MOAT_FUZZ_TARGET");
  for (const std::span<const Target> targets : {file_targets(), text_targets()}) {
    for (const Target& target : targets) {
      if (name != nullptr && target.name == name) return target;
    }
  }
  throw InternalError("set MOAT_FUZZ_TARGET to the name of a folder in tests/fuzz/seeds");
}

}  // namespace
}  // namespace moat::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const moat::fuzz::Target target = moat::fuzz::chosen_target();
  try {
    target.run({reinterpret_cast<const char*>(data), size});
  } catch (const moat::InputError&) {
    return 0;
  }
  return 0;
}
