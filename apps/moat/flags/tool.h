#pragma once

#include "flags/flag.h"

namespace moat {

// A command that loads no model. Its flags and `run` share options, which `run` keeps alive.
struct Tool {
  struct Group {
    const char* title;
    std::vector<Flag> flags;
  };

  const char* name;
  const char* summary;
  const char* examples;
  const char* words_name;  // for the help, of the arguments that are not flags
  std::vector<Group> groups;
  std::function<int(const std::vector<std::string>& words)> run;  // returns the exit status
};

Tool download_tool();
Tool compare_tool();
Tool plan_tool();
Tool bench_tool();

}  // namespace moat
