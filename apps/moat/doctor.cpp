#include "engine/doctor.h"

#include <iostream>

#include "commands.h"
#include "load.h"

namespace moat {

int doctor(const CommandLine& line) { return run_doctor(line.engine, make_backend(line.device), std::cout) ? 0 : 1; }

}  // namespace moat
