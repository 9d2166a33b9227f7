#include "flags/other_engines.h"

#include <algorithm>

#include "base/error.h"
#include "flags/values.h"
#include "text/utf8.h"

namespace moat {
namespace {

using enum OtherFlag::Treatment;
constexpr bool kValue = true;
constexpr bool kSwitch = false;
constexpr std::string_view kOwnKernels = "moat picks its own kernels";
constexpr std::string_view kUseMpirun =
    "leave it out, and start every node's ranks with one command, as in 'mpirun --host node1:8,node2:8 --bind-to none "
    "moat serve DIR --tp-size 16'";
constexpr std::string_view kSlicedExperts = "leave it out, since --tp-size gives every rank a slice of each expert";

constexpr OtherFlag kFlags[] = {
    {"--model", kValue, kRenamed, "--model-path"},
    {"--tensor-parallel-size --tp -tp", kValue, kRenamed, "--tp-size"},
    {"--pipeline-parallel-size --pp -pp", kValue, kRenamed, "--pp-size"},
    {"--decode-context-parallel-size --dcp -dcp", kValue, kRenamed, "--dcp-size"},
    {"--watchdog-timeout", kValue, kRenamed, "--stall-timeout"},
    {"--max-model-len", kValue, kRenamed, "--context-length"},
    {"--max-num-seqs", kValue, kRenamed, "--max-running-requests"},
    {"--max-num-batched-tokens", kValue, kRenamed, "--chunked-prefill-size"},
    {"--gpu-memory-utilization", kValue, kRenamed, "--mem-fraction-static"},
    {"--no-enable-prefix-caching", kSwitch, kRenamed, "--disable-radix-cache"},
    {"--enforce-eager", kSwitch, kRenamed, "--disable-cuda-graph"},
    {"--speculative-algo --spec-method", kValue, kRenamed, "--speculative-algorithm"},
    {"--draft-model --speculative-draft-model --spec-model", kValue, kRenamed, "--speculative-draft-model-path"},
    {"--speculative-dspark-block-size --spec-tokens", kValue, kRenamed, "--num-speculative-tokens"},

    {"--enable-prefix-caching", kSwitch, kNegated, "--disable-radix-cache"},
    {"--no-enforce-eager", kSwitch, kNegated, "--disable-cuda-graph"},
    {"--no-disable-custom-all-reduce", kSwitch, kNegated, "--disable-custom-all-reduce"},

    {"--enable-chunked-prefill --enable-mixed-chunk --async-scheduling", kSwitch, kAlreadySo},
    {"--enable-metrics --enable-cache-report --enable-prompt-tokens-details", kSwitch, kAlreadySo},
    {"--enable-auto-tool-choice --language-model-only --trust-remote-code", kSwitch, kAlreadySo},
    {"--enable-hierarchical-cache", kSwitch, kAlreadySo},
    {"--disable-log-requests --no-enable-log-requests", kSwitch, kAlreadySo},

    {"--attention-backend --prefill-attention-backend --decode-attention-backend --attention-config", kValue, kIgnored,
     kOwnKernels},
    {"--linear-attn-backend --mamba-backend --speculative-draft-attention-backend --sampling-backend", kValue, kIgnored,
     kOwnKernels},
    {"--moe-runner-backend --moe-a2a-backend --moe-backend --all2all-backend", kValue, kIgnored, kOwnKernels},
    {"--compilation-config --cuda-graph-max-bs --max-cudagraph-capture-size", kValue, kIgnored, kOwnKernels},
    {"--enable-torch-compile --enable-symm-mem --enable-p2p-check", kSwitch, kIgnored, kOwnKernels},
    {"--enable-flashinfer-allreduce-fusion --disable-flashinfer-autotune --no-enable-flashinfer-autotune", kSwitch,
     kIgnored, kOwnKernels},
    {"--page-size --block-size", kValue, kIgnored, "a page holds 64 tokens", "64"},
    {"--mamba-full-memory-ratio --max-mamba-cache-size --mamba-scheduler-strategy --mamba-cache-mode", kValue, kIgnored,
     "moat divides memory between pages and states itself"},
    {"--hicache-write-policy", kValue, kIgnored, "a prefix is copied to RAM as soon as it is whole", "write_through"},
    {"--hicache-io-backend --hicache-mem-layout", kValue, kIgnored, "moat lays out and copies prefixes in one way"},
    {"--swap-space", kValue, kIgnored, "preempted requests go to the RAM that --prefix-cache-ram-size gives", "0"},
    {"--max-prefill-tokens", kValue, kIgnored, "--chunked-prefill-size bounds a step"},
    {"--speculative-num-steps", kValue, kIgnored, "a draft proposes its block in one pass", "1"},
    {"--model-loader-extra-config --dist-timeout --tokenizer-worker-num --api-server-count", kValue, kIgnored,
     "it tunes a part that moat does not have"},
    {"--schedule-policy --scheduling-policy", kValue, kIgnored, "requests start in order of arrival", "fcfs"},
    {"--skip-server-warmup --disable-overlap-schedule --disable-log-stats", kSwitch, kIgnored,
     "it cannot be turned off"},
    {"--disable-uvicorn-access-log", kSwitch, kIgnored, "--log-level warning leaves out the line for each request"},
    {"--mm-encoder-tp-mode --limit-mm-per-prompt", kValue, kIgnored, "moat serves text only"},

    {"--reasoning-parser --tool-call-parser", kValue, kRefused,
     "leave it out, since the parser follows from the checkpoint",
     "kimi_k3 kimi-k3 qwen3 qwen qwen25 hermes llama3 llama3_json auto"},
    {"--tokenizer-mode", kValue, kRefused, "leave it out, since the tokenizer follows from the checkpoint",
     "auto kimi_k3"},
    {"--generation-config", kValue, kRefused, "send sampling settings with each request", "vllm"},
    {"--dtype", kValue, kRefused, "leave it out, since moat computes in bfloat16", "auto bfloat16 bf16"},
    {"--quantization -q", kValue, kRefused, "leave it out, since the format follows from the checkpoint",
     "mxfp4 compressed-tensors"},
    {"--tokenizer --tokenizer-path --chat-template", kValue, kRefused,
     "the tokenizer and chat format come from the model's folder"},
    {"--ep-size --ep --expert-parallel-size", kValue, kRefused, kSlicedExperts, "1"},
    {"--enable-expert-parallel --enable-dp-attention", kSwitch, kRefused, kSlicedExperts},
    {"--nnodes", kValue, kRefused, kUseMpirun, "1"},
    {"--node-rank", kValue, kRefused, kUseMpirun, "0"},
    {"--dist-init-addr --nccl-init-addr --master-addr --master-port", kValue, kRefused, kUseMpirun},
    {"--distributed-executor-backend", kValue, kRefused, kUseMpirun, "mp"},
    {"--headless", kSwitch, kRefused, kUseMpirun},
    {"--dp-size --dp --data-parallel-size -dp", kValue, kRefused,
     "start one server for each replica, behind a load balancer", "1"},
    {"--speculative-eagle-topk", kValue, kRefused, "leave it out, since proposals form a chain", "1"},
    {"--random-seed", kValue, kRefused, "send a seed with each request"},
    {"--ssl-keyfile --ssl-certfile", kValue, kRefused, "put a proxy that ends TLS in front"},
    {"--enable-lora", kSwitch, kRefused, "merge the adapter into the checkpoint"},
    {"--cpu-offload-gb", kValue, kRefused, "experts that do not fit go to RAM with no flag", "0"},
    {"--hicache-storage-backend --hicache-storage-backend-extra-config", kValue, kRefused,
     "use --prefix-cache-dir for a tier on disk"},
    {"--kv-offloading-backend", kValue, kRefused, "leave it out, since moat keeps prefixes in RAM itself", "native"},
};

bool has_word(std::string_view words, std::string_view word) {
  return !word.empty() && word.find(' ') == std::string_view::npos &&
         fmt::format(" {} ", words).find(fmt::format(" {} ", word)) != std::string::npos;
}

}  // namespace

std::span<const OtherFlag> other_engines_flags() { return kFlags; }

std::vector<std::string> translate_flags(const std::vector<std::string>& arguments,
                                         std::vector<std::string>& warnings) {
  std::vector<std::string> translated;
  auto next = arguments.begin();
  while (next != arguments.end() && *next != "--") {
    const std::string& argument = *next++;
    if ((argument == "--prompt" || argument == "--system") && next != arguments.end()) {
      translated.insert(translated.end(), {argument, *next++});  // free text, which may look like a flag
      continue;
    }
    const size_t equals = std::min(argument.find('='), argument.size());
    std::string name = argument.substr(0, equals);
    if (name.starts_with("--")) std::ranges::replace(name, '_', '-');  // vLLM takes either

    const OtherFlag* flag =
        std::ranges::find_if(kFlags, [&](const OtherFlag& f) { return has_word(f.spellings, name); });
    if (flag == std::end(kFlags) || flag->treatment == kRenamed) {
      translated.push_back((flag == std::end(kFlags) ? name : std::string(flag->detail)) + argument.substr(equals));
      continue;
    }

    const bool has_equals = equals < argument.size();
    std::string value = has_equals ? argument.substr(equals + 1) : "";
    const bool is_off = !flag->takes_value && has_equals && !FlagValue(name, value).boolean();
    if (flag->treatment == kNegated) {
      translated.push_back(fmt::format("{}={}", flag->detail, is_off));
      continue;
    }
    if (is_off) {
      if (flag->treatment == kAlreadySo)
        warnings.push_back(fmt::format("Ignoring {}: moat has no such switch", argument));
      continue;
    }
    if (flag->takes_value && !has_equals) {
      require(next != arguments.end() && !next->starts_with("--"), "{} needs a value", name);
      value = *next++;
    }
    if (flag->treatment == kAlreadySo || has_word(flag->neutral_values, value)) continue;
    // Only a flag with neutral values has its value shown: another's may be a key.
    require(flag->treatment == kIgnored, "{}{} is not supported; {}", name,
            flag->neutral_values.empty() ? "" : " " + quoted_excerpt(value), flag->detail);
    warnings.push_back(fmt::format("Ignoring {}: {}", name, flag->detail));
  }
  translated.insert(translated.end(), next, arguments.end());
  return translated;
}

}  // namespace moat
