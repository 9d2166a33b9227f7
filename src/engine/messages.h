#pragma once

#include "model/capacity.h"
#include "ops/cluster.h"
#include "sched/step_plan.h"

// What ranks tell each other, as bytes. All ranks run the same binary, so plain values are copied as they lie.
namespace moat {

// T is one of the types that messages.cpp lists. A message is never empty.
template <typename T>
Message encode(const T& value);
template <typename T>
T decode(const Message& message);
template <typename T>
bool holds(const Message& message);

}  // namespace moat
