#pragma once

#include "model/arena.h"
#include "model/capacity.h"
#include "model/pass.h"

namespace moat {

// A batch as one stripe of the MLA cache sees it. It is made once a pass, for all the layers.
class Striping {
 public:
  Striping(Shard stripe, const Capacity& capacity, Arena& workspace);

  void begin(const Pass& pass) const;

  const StripeBatchArgs& view() const { return view_; }
  int32_t local_page_count() const { return view_.spill_page + 1; }

 private:
  StripeBatchArgs view_;
};

}  // namespace moat
