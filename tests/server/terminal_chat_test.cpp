#include "server/terminal_chat.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <sstream>

#include "scripted_generator.h"

namespace moat::test {
namespace {

class Terminal : public testing::Test {
 protected:
  std::shared_ptr<ScriptedGenerator> engine_ = std::make_shared<ScriptedGenerator>();
  ServedModel model_{.generator = engine_, .text = nano_text()};
  std::ostringstream answers_;
  std::ostringstream notes_;
  TerminalChat chat_{model_, {}, answers_, notes_};
};

TEST_F(Terminal, ShowsReasoningApartAndNoEscapes) {
  engine_->tokens = script("why\x07}think|{response|é\x1b[2J\u009b\n!}response|}message|$");
  chat_.ask("Hi");
  EXPECT_EQ(answers_.str(), "é[2J\n!\n");
  EXPECT_TRUE(notes_.str().starts_with("Thinking: why\n[")) << notes_.str();
}

TEST_F(Terminal, ATurnExtendsTheLastOneThatWorked) {
  engine_->tokens = script("why}think|{response|so}response|}message|$");
  chat_.ask("Hi");
  EXPECT_THROW(chat_.ask(std::string(kContext, 'x')), InputError);
  chat_.ask("More");
  std::vector<TokenId> history = engine_->request(0).prompt;
  history.insert(history.end(), engine_->tokens.begin(), engine_->tokens.end());
  EXPECT_EQ(std::ranges::mismatch(history, engine_->request(1).prompt).in1, history.end());
}

}  // namespace
}  // namespace moat::test
