#pragma once

#include "flags/command_line.h"

// Each returns the exit status.
namespace moat {

int serve(const CommandLine& line);
int run(const CommandLine& line);
int doctor(const CommandLine& line);

}  // namespace moat
