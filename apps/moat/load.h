#pragma once

#include "backend/gpu/step_trace.h"
#include "flags/command_line.h"
#include "ops/ops.h"
#include "server/served_model.h"

namespace moat {

// The only place that names a back end.
Backend make_backend(const DeviceOptions& options);

// Records until the result is destroyed, if the command line asks for it. It must precede the back end.
std::shared_ptr<StepTrace> start_trace(const CommandLine& line);

ServedModel load_model(const CommandLine& line);

}  // namespace moat
