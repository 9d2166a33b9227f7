#include "flags/flag.h"

namespace moat {
namespace {

constexpr int32_t kMaxRunning = 4096;
constexpr int32_t kMaxThreads = 4096;
constexpr int64_t kMaxCacheTokens = int64_t{1} << 30;

}  // namespace

std::vector<Flag> model_flags(CommandLine& line) {
  EngineOptions& engine = line.engine;
  return {
      {"--model-path", "MODEL", "A folder, k3-nano, or OWNER/NAME on the Hugging Face hub, if it is not given first",
       [&](const FlagValue& value) { engine.model_path = value.text(); }},
      {"--load-format", "NAME", "auto, safetensors, or dummy for random weights",
       [&](const FlagValue& value) {
         engine.dummy_weights =
             value.one_of<bool>({{"auto", false}, {"safetensors", false}, {"fastsafetensors", false}, {"dummy", true}});
       }},
      {"--log-level", "LEVEL", "debug, info, warning or error",
       [&](const FlagValue& value) {
         using enum log::Level;
         line.log_level = value.one_of<log::Level>(
             {{"debug", kDebug}, {"info", kInfo}, {"warning", kWarning}, {"warn", kWarning}, {"error", kError}});
       }},
  };
}

std::vector<Flag> hub_flags(HubOptions& hub) {
  return {
      {"--revision", "REVISION", "The model's branch, tag or commit on the hub; main by default",
       [&](const FlagValue& value) { hub.revision = value.text(); }},
      {"--download-dir", "DIR", "Where models are cached; the Hugging Face cache by default",
       [&](const FlagValue& value) { hub.cache = value.text(); }},
  };
}

std::vector<Flag> device_flags(CommandLine& line) {
  DeviceOptions& device = line.device;
  return {
      {"--device", "NAME", "auto (the default: a GPU if there is one), cpu, cuda or hip",
       [&](const FlagValue& value) {
         using enum DeviceChoice;
         device.device = value.one_of<DeviceChoice>({{"auto", kAuto}, {"cpu", kCpu}, {"cuda", kCuda}, {"hip", kHip}});
       }},
      {"--threads", "N", "CPU threads of each rank, also for a GPU's experts in RAM; its share of the cores by default",
       [&](const FlagValue& value) { device.threads = static_cast<int32_t>(value.integer(0, kMaxThreads)); }},
      {"--kernels", "NAME", "GPU kernels: best (the default), mma or portable",
       [&](const FlagValue& value) {
         using enum KernelChoice;
         device.kernels = value.one_of<KernelChoice>({{"best", kBest}, {"mma", kMma}, {"portable", kPortable}});
       }},
      {"--tuning-file", "FILE", "The table of kernels that 'moat tune' writes, or none; the GPU's own by default",
       [&](const FlagValue& value) {
         if (value.text().empty()) value.expect("a path, or none");
         device.tuning_file = value.text() == "none" ? "" : value.text();
       }},
      {"--require-fast-kernels", nullptr, "Refuse to start if a slower GPU kernel would have to stand in",
       [&](const FlagValue&) { line.engine.require_fast_kernels = true; }},
      {"--disable-cuda-graph", nullptr, "Launch each kernel of a decode step by itself",
       [&](const FlagValue&) { line.engine.graphs = false; }},
  };
}

std::vector<Flag> memory_flags(CommandLine& line) {
  EngineOptions& engine = line.engine;
  return {
      {"--context-length", "TOKENS", "The longest prompt and reply together",
       [&](const FlagValue& value) {
         if (!value.is("auto") && !value.is("-1")) engine.max_context = value.count();
       }},
      {"--max-running-requests", "N", "Sequences that run at once; others wait",
       [&](const FlagValue& value) { engine.max_running = static_cast<int32_t>(value.count(kMaxRunning)); }},
      {"--chunked-prefill-size", "TOKENS", "The most prompt tokens in one step",
       [&](const FlagValue& value) {
         if (value.is("-1")) {
           line.warnings.emplace_back("Ignoring --chunked-prefill-size -1: prefill is always chunked");
         } else {
           engine.max_prefill_rows = value.count();
         }
       }},
      {"--max-total-tokens", "TOKENS", "The most tokens in the cache",
       [&](const FlagValue& value) { engine.max_cache_tokens = value.count(kMaxCacheTokens); }},
      {"--mem-fraction-static", "SHARE", "The share of the device's memory to use",
       [&](const FlagValue& value) { engine.memory_fraction = value.number(0.001, 1); }},
      {"--expert-cache-size", "SIZE", "The most experts in a rank's fastest tier, as in 40GiB; all that fit by default",
       [&](const FlagValue& value) { engine.expert_cache_bytes = value.bytes(); }},
      {"--expert-ram-size", "SIZE", "The most experts in a rank's RAM; the others are read from the checkpoint",
       [&](const FlagValue& value) { engine.expert_ram_bytes = value.bytes(); }},
      {"--kv-cache-dtype", "TYPE", "bf16 (the default) or fp8_e4m3",
       [&](const FlagValue& value) {
         using enum CacheType;
         engine.cache_type = value.one_of<CacheType>(
             {{"auto", kBf16}, {"bf16", kBf16}, {"bfloat16", kBf16}, {"fp8", kE4m3}, {"fp8_e4m3", kE4m3}});
       }},
      {"--disable-radix-cache", nullptr, "Turn the prefix cache off",
       [&](const FlagValue&) { engine.prefix_cache = false; }},
  };
}

}  // namespace moat
