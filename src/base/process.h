#pragma once

namespace moat {

// The usual soft limit of 1,024 open files is less than the connections of a busy server or client.
void raise_file_limit();

}  // namespace moat
