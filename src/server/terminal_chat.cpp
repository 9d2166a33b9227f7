#include "server/terminal_chat.h"

#include <future>
#include <ostream>

namespace moat {
namespace {

using Clock = JobRunner::Clock;

// A model's text must not be able to drive the terminal.
std::string without_escapes(std::string text) {
  std::erase_if(text, [](unsigned char byte) { return (byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7f; });
  for (size_t at = text.find('\xc2'); at != std::string::npos; at = text.find('\xc2', at)) {
    const bool is_c1_control = static_cast<unsigned char>(text[at + 1]) < 0xa0;
    if (is_c1_control) {
      text.erase(at, 2);
    } else {
      ++at;
    }
  }
  return text;
}

class Printer final : public ReplySink {
 public:
  Printer(std::ostream& answers, std::ostream& notes, bool has_colour)
      : answers_(answers), notes_(notes), has_colour_(has_colour) {}

  std::future<Reply> reply() { return promise_.get_future(); }

  void add(int32_t /*choice*/, const ChoiceDelta& delta, const Usage& /*so_far*/) override {
    if (!first_token_time_) first_token_time_ = Clock::now();
    is_cut_off_ = delta.finish == Finish::kLength;
    for (const ReplyEvent& event : delta.events) {
      reply_.add(event);
      const bool is_reasoning = event.kind == ReplyEvent::Kind::kReasoning;
      std::ostream& stream = is_reasoning ? notes_ : answers_;
      if (open_line_ != &stream) {
        end_line();
        if (is_reasoning) note("Thinking: ");
        open_line_ = &stream;
      }
      if (is_reasoning) {
        note(without_escapes(event.text));
      } else {
        answers_ << without_escapes(event.text) << std::flush;
      }
    }
  }

  void finish(const Usage& usage) override {
    using Seconds = std::chrono::duration<double>;
    end_line();
    const double decode_seconds = Seconds(Clock::now() - *first_token_time_).count();
    note(fmt::format("[{} prompt tokens ({} cached) in {:.2f} s; {} tokens at {:.1f} tokens/s{}]\n",
                     usage.prompt_tokens, usage.cached_tokens, Seconds(*first_token_time_ - start_time_).count(),
                     usage.completion_tokens, (usage.completion_tokens - 1) / std::max(decode_seconds, 1e-9),
                     is_cut_off_ ? "; cut off at the token limit" : ""));
    promise_.set_value(std::move(reply_));
  }

  void fail(const ApiError& error) override {
    end_line();
    promise_.set_exception(std::make_exception_ptr(error));
  }

 private:
  void note(std::string_view text) {
    notes_ << (has_colour_ ? "\x1b[2m" : "") << text << (has_colour_ ? "\x1b[0m" : "") << std::flush;
  }

  void end_line() {
    if (open_line_ != nullptr) *open_line_ << '\n' << std::flush;
    open_line_ = nullptr;
  }

  std::ostream& answers_;
  std::ostream& notes_;
  const bool has_colour_;
  const Clock::time_point start_time_ = Clock::now();
  std::optional<Clock::time_point> first_token_time_;
  std::ostream* open_line_ = nullptr;
  bool is_cut_off_ = false;
  Reply reply_;
  std::promise<Reply> promise_;
};

}  // namespace

TerminalChat::TerminalChat(const ServedModel& model, TerminalOptions options, std::ostream& answers,
                           std::ostream& notes)
    : model_(model), options_(std::move(options)), answers_(answers), notes_(notes), history_(options_.opening) {}

void TerminalChat::ask(const std::string& question) {
  require(model_.text.chat_format != nullptr, "cannot chat: {}", model_.text.why_no_chat_format);
  Conversation conversation = history_;
  conversation.messages.push_back({.role = Role::kUser, .content = {question}});
  Job job = options_.sampling;
  job.prompts = {model_.text.chat_format->render(conversation)};
  job.conversation = conversation;
  job.max_tool_calls = 0;

  const Reply reply = run(std::move(job));
  conversation.messages.push_back({.role = Role::kAssistant, .content = {reply.content}, .reasoning = reply.reasoning});
  history_ = std::move(conversation);
}

void TerminalChat::complete(const std::string& text) {
  require(model_.text.tokenizer != nullptr, "cannot read a prompt: {}", model_.text.why_no_tokenizer);
  Job job = options_.sampling;
  job.prompts = {model_.text.tokenizer->encode_prompt(text)};
  run(std::move(job));
}

Reply TerminalChat::run(Job job) {
  check_job(job, model_, {.prompt = "the prompt"});
  auto printer = std::make_unique<Printer>(answers_, notes_, options_.has_colour);
  std::future<Reply> reply = printer->reply();
  runner_.start(std::make_shared<const Job>(std::move(job)), [&] { return std::move(printer); }, Clock::now());
  return reply.get();
}

}  // namespace moat
